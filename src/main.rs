fn main() -> std::process::ExitCode {
    wattpack::cluster::local::keeper::serve_if_asked();
    wattpack::cli::main()
}
