//! `init`: a workload to start from.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::failure::{Exit, Failure};
use super::show;

pub fn init(path: &Path) -> Result<Exit, Failure> {
    let written =
        File::create_new(path).and_then(|mut file| file.write_all(include_bytes!("../../examples/quickstart.json")));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Failure::usage(format!("{} is there already: give another name", path.display())),
        _ => Failure::usage(format!("{} cannot be written: {error}", path.display())),
    })?;
    let file = show::shell_word(&path.to_string_lossy());
    show::print(|out| writeln!(out, "Wrote {file}. To run it: wattpack run {file} --power-budget 100W"))
        .map(|()| Exit::Success)
}
