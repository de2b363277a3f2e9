//! `init`: a workload to start from.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::exit::Exit;
use super::show;
use crate::error::{Result, usage};
use crate::text::shell_word;

pub(super) fn init(path: &Path) -> Result<Exit> {
    let written =
        File::create_new(path).and_then(|mut file| file.write_all(include_bytes!("../../examples/quickstart.json")));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => usage!("{} is there already: give another name", path.display()),
        _ => usage!("{} cannot be written: {error}", path.display()),
    })?;
    let file = shell_word(&path.to_string_lossy());
    show::print(|out| writeln!(out, "Wrote {file}. To run it: wattpack run {file} --power-budget 100W"))
        .map(|()| Exit::Success)
}
