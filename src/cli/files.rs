//! `files`: listing and downloading what a task has left in its sandboxes on Mesos.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use reqwest::{Method, StatusCode};
use serde::Serialize;

use super::exit::Exit;
use super::inspect::run_path;
use super::invocation::Invocation;
use super::logs::{AttemptFlags, only_task};
use super::output::number_in;
use super::show;
use super::stderr::say;
use super::table::table;
use crate::cluster::SandboxEntry;
use crate::engine::AttemptId;
use crate::error::{Error, Result, unusable, usage};
use crate::service::{ApiResult, AttemptView, Client, FileList, SIZE_HEADER, Why};
use crate::text::{counted, printable, quoted};
use crate::workload::RunId;

/// A link may lead back to a folder above it.
const MAX_DEPTH: usize = 32;

#[derive(clap::Args)]
pub(super) struct FileFlags {
    /// The task's name [default: the run's only task]
    task: Option<String>,
    /// A file or a folder in the sandbox [default: all of it]
    path: Option<String>,
    /// Download it to DIR/INSTANCE, or with - to stdout
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    attempts: AttemptFlags,
}

#[derive(Serialize)]
struct SandboxFile {
    instance: u32,
    attempt: u32,
    /// From the top of the sandbox.
    path: String,
    size: u64,
}

pub(super) async fn files(invocation: &Invocation, number: Option<RunId>, flags: FileFlags) -> Result<Exit> {
    let client = invocation.config.client()?;
    let task = match flags.task.clone() {
        Some(task) => task,
        None => only_task(&client, number).await?.ok_or_else(|| usage!("the run has several tasks: name one"))?,
    };
    let why: Why = client.get(&format!("{}/why", run_path(number)), &[("task", &task)]).await?;
    let attempts = flags.attempts.pick(why.attempts, |attempt| attempt, |_| 0, false);
    if attempts.is_empty() {
        return Err(flags.attempts.none_found(&quoted(&task), why.run));
    }
    let (mut all, mut exit) = (Vec::new(), Exit::Success);
    for attempt in &attempts {
        let found = async {
            let files = find(&client, attempt, flags.path.as_deref().unwrap_or_default()).await?;
            let Some(output) = &flags.output else { return Ok(files) };
            let only = files.first().filter(|_| files.len() == 1).map(|file| file.path.clone());
            let is_one_file = |path: &str| only.as_deref() == Some(path);
            let mut written = Vec::new();
            for file in files {
                if download(&client, attempt.id, &file, output).await? {
                    written.push(file);
                }
            }
            match flags.path.as_deref().filter(|path| is_one_file(path) && written.is_empty()) {
                Some(path) => Err(usage!("the agent does not give {}", quoted(path))),
                None => Ok(written),
            }
        };
        match found.await {
            Ok(files) => all.extend(files),
            Err(error) if attempts.len() == 1 => return Err(error),
            Err(error) => exit = Exit::after(error.context(format_args!("instance {}", attempt.instance))),
        }
    }
    let row = |file: &SandboxFile| [file.instance.to_string(), file.size.to_string(), printable(&file.path)];
    match &flags.output {
        Some(output) if output.as_os_str() == "-" => {}
        Some(output) if !invocation.json => {
            say(format_args!("Wrote {} to {}", counted(all.len(), "file"), output.display()))
        }
        _ => {
            let listing =
                |out: &mut dyn Write| writeln!(out, "{}", table(["INSTANCE", "BYTES", "FILE"], all.iter().map(row)));
            show::result(invocation, &serde_json::json!({"files": all}), listing)?;
        }
    }
    Ok(exit)
}

/// Passes over, with a word, what the agent has listed and will not give.
fn unless_withheld<T>(path: &str, answer: ApiResult<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.status == StatusCode::NOT_FOUND => {
            say(format_args!("Left out {}: it is gone, or is a link that leads out of the sandbox", quoted(path)));
            Ok(None)
        }
        answer => Ok(Some(answer?)),
    }
}

async fn list(client: &Client, attempt: AttemptId, folder: &str, is_listed: bool) -> Result<Vec<SandboxEntry>> {
    let answer = client.get::<FileList>(&format!("attempts/{attempt}/files"), &[("path", folder)]).await;
    let listing = if is_listed { unless_withheld(folder, answer)? } else { Some(answer?) };
    let files = listing.map(|listing| listing.files).unwrap_or_default();
    // Names come from the agent, and become paths here.
    match files.iter().find(|entry| ["", ".", ".."].contains(&&*entry.name) || entry.name.contains('/')) {
        Some(entry) => Err(unusable!("the agent lists {}, which is no file's name", quoted(&entry.name))),
        None => Ok(files),
    }
}

/// The file at `path`, or all that are below it.
async fn find(client: &Client, attempt: &AttemptView<'_>, path: &str) -> Result<Vec<SandboxFile>> {
    let mut parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    let name = parts.pop();
    let mut folders = vec![(parts.iter().map(|part| format!("{part}/")).collect::<String>(), name, 0)];
    let mut files = Vec::new();
    while let Some((folder, only, depth)) = folders.pop() {
        let mut entries = list(client, attempt.id, &folder, depth > 0).await?;
        entries.retain(|entry| only.is_none_or(|name| name == entry.name));
        if only.is_some() && entries.is_empty() {
            return Err(usage!("its sandbox has no {}", quoted(path)));
        } else if depth > MAX_DEPTH {
            return Err(unusable!("{} is nested deeper than {MAX_DEPTH} folders", quoted(&folder)));
        }
        for SandboxEntry { name, size, is_folder } in entries {
            match is_folder {
                true => folders.push((format!("{folder}{name}/"), None, depth + 1)),
                false => files.push(SandboxFile {
                    instance: attempt.instance,
                    attempt: attempt.attempt,
                    path: format!("{folder}{name}"),
                    size,
                }),
            }
        }
    }
    Ok(files)
}

/// Says whether the agent gave the file.
async fn download(client: &Client, attempt: AttemptId, file: &SandboxFile, output: &Path) -> Result<bool> {
    let read_from = |offset: u64| {
        let request = client.request(Method::GET, &format!("attempts/{attempt}/file"));
        client.send(request.query(&[("path", &file.path)]).query(&[("offset", offset)]))
    };
    let Some((mut headers, mut data)) = unless_withheld(&file.path, read_from(0).await)? else { return Ok(false) };
    let path = output.join(file.instance.to_string()).join(&file.path);
    let unwritable =
        |error: io::Error| Error::unusable(error).context(format_args!("{} cannot be written", path.display()));
    let mut out: Box<dyn Write> = match output.as_os_str() == "-" {
        true => Box::new(io::stdout()),
        false => Box::new(
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path)).map_err(unwritable)?,
        ),
    };
    let mut offset = 0;
    while !data.is_empty() {
        out.write_all(&data).map_err(unwritable)?;
        offset += data.len() as u64;
        // A task that still runs may cut its file short, or add to it for ever.
        if offset >= file.size.min(number_in(&headers, SIZE_HEADER).unwrap_or(0)) {
            break;
        }
        (headers, data) = read_from(offset).await?;
    }
    out.flush().map_err(unwritable)?;
    Ok(true)
}
