//! `report`: a stored run as a page or as CSV.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use super::failure::{Exit, Failure};
use super::inspect::open_run;
use super::options::{Context, Layers};
use super::progress::say;
use super::{attach, show, summary};
use crate::driver::Clock;
use crate::history::{History, Outcomes};
use crate::placement::RunId;
use crate::report::{self, Digest, Table};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Html,
    Csv,
}

#[derive(clap::Args)]
pub struct Form {
    /// A page, or the attempts and the power series
    #[arg(long, ignore_case = true, conflicts_with = "json")]
    format: Option<Format>,
    /// CSV with only this kind of row
    #[arg(long, ignore_case = true, conflicts_with = "json")]
    only: Option<Table>,
}

impl Form {
    /// What was asked for, outright or by the name of the file.
    pub fn format(&self, path: Option<&Path>) -> Option<Format> {
        let named_csv = path.and_then(Path::extension).is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
        self.format.or((named_csv || self.only.is_some()).then_some(Format::Csv))
    }

    pub fn write(
        &self,
        format: Format,
        title: &str,
        history: &History<'_>,
        path: Option<&Path>,
    ) -> Result<(), Failure> {
        match format {
            Format::Html => {
                let page = report::run_page(title, &Digest::of(history)?);
                save(path, |out| out.write_all(page.as_bytes()))
            }
            Format::Csv => save(path, |out| report::write_csv(out, history, self.only)),
        }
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

pub fn report(context: &Context, number: Option<RunId>, form: Form, output: Option<PathBuf>) -> Result<Exit, Failure> {
    let (store, run) = open_run(context, number)?;
    let workload = store.workload(run.id)?;
    let engine = attach::restore(&store, &run, &workload, &Layers::of(&run)?, Clock::start())?;
    let history = summary::stored_history(&store, &run, &workload, Outcomes::of(&engine, run.id))?;
    if context.json {
        return Err(Failure::usage("a report is HTML or CSV: for JSON, use `wattpack status --json`"));
    }
    let format = form.format(output.as_deref()).unwrap_or(Format::Html);
    let unreadable = format == Format::Html && io::stdout().is_terminal();
    let output = output.or_else(|| unreadable.then(|| format!("wattpack-run-{}.html", run.id).into()));
    let title = format!("Run {} of {} on {}", run.id, run.file, show::place(&run.cluster));
    form.write(format, &title, &history, output.as_deref())?;
    Ok(Exit::Success)
}
