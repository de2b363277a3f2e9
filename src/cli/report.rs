//! `report`: a stored run as a page or as CSV.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use reqwest::Method;

use super::failure::{Exit, Failure};
use super::inspect::run_path;
use super::options::Context;
use super::progress::say;
use super::show;
use crate::placement::RunId;
use crate::report::{Format, Table};
use crate::service::RunView;

#[derive(clap::Args)]
pub struct Form {
    /// A page, or the attempts and the power series
    #[arg(long, ignore_case = true, conflicts_with = "json")]
    format: Option<Format>,
    /// CSV with only this kind of row
    #[arg(long, ignore_case = true, conflicts_with = "json")]
    pub only: Option<Table>,
}

impl Form {
    /// What was asked for, outright or by the name of the file.
    pub fn format(&self, path: Option<&Path>) -> Option<Format> {
        let named_csv = path.and_then(Path::extension).is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
        self.format.or((named_csv || self.only.is_some()).then_some(Format::Csv))
    }
}

/// To a file or, given none, to stdout.
pub fn save(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let Some(path) = path else { return show::print(write) };
    let saved =
        File::create(path).map(BufWriter::new).and_then(|mut file| write(&mut file).and_then(|()| file.flush()));
    saved.map_err(|error| Failure::unusable(format!("{} cannot be written: {error}", path.display())))?;
    say(format_args!("Wrote {}", path.display()));
    Ok(())
}

pub async fn report(
    context: &Context,
    number: Option<RunId>,
    form: Form,
    output: Option<PathBuf>,
) -> Result<Exit, Failure> {
    if context.json {
        return Err(Failure::usage("a report is HTML or CSV: for JSON, use `wattpack status --json`"));
    }
    let (client, format) = (context.client()?, form.format(output.as_deref()).unwrap_or(Format::Html));
    let RunView { run, .. } = client.get(&run_path(number), &()).await?;
    let request = client
        .request(Method::GET, &format!("runs/{run}/report"))
        .query(&[("format", format)])
        .query(&[("only", form.only)]);
    let (_, report) = client.send(request).await?;
    let unreadable = format == Format::Html && io::stdout().is_terminal();
    let output = output.or_else(|| unreadable.then(|| format!("wattpack-run-{run}.html").into()));
    save(output.as_deref(), |out| out.write_all(&report)).map(|()| Exit::Success)
}
