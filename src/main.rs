/// With the system's allocator, page faults and its free lists took a third of a large round or simulation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    wattpack::runtime::supervise_if_asked();
    wattpack::cli::main()
}
