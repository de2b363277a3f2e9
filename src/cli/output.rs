//! Printing attempts' output as it is read, plain or as JSON.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Write};

use encoding_rs::{Decoder, UTF_8};
use reqwest::Method;
use reqwest::header::HeaderMap;
use serde::Serialize;
use serde_json::json;

use super::stderr::say;
use crate::cluster::Stream;
use crate::engine::{AttemptId, AttemptState};
use crate::error::{Error, Result};
use crate::service::{AttemptView, Client, OFFSET_HEADER, SIZE_HEADER};
use crate::text::{printable, quoted};
use crate::workload::Params;

pub(super) fn number_in(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// What `--json` says of an attempt, before its output.
#[derive(Serialize)]
struct AttemptHeading<'a> {
    task: &'a str,
    instance: u32,
    params: &'a Params,
    attempt: u32,
    host: &'a str,
    state: AttemptState,
}

/// A piece of an attempt's output, for `--json` with `--follow`.
#[derive(Serialize)]
struct Piece<'a> {
    #[serde(flatten)]
    heading: &'a AttemptHeading<'a>,
    stdout: &'a str,
    stderr: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Plain,
    /// One object, which is written as the output is read.
    Json,
    JsonLines,
}

impl Form {
    pub(super) fn of(json: bool, follow: bool) -> Self {
        match (json, follow) {
            (false, _) => Self::Plain,
            (true, false) => Self::Json,
            (true, true) => Self::JsonLines,
        }
    }
}

/// How far a stream has been read. A piece may end within a character.
struct Cursor {
    offset: u64,
    decoder: Decoder,
}

impl Cursor {
    fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        let mut text = String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        text
    }
}

pub(super) struct OutputReader<'a> {
    client: &'a Client,
    form: Form,
    /// Whether each attempt is named before its output.
    pub headings: bool,
    names_tasks: bool,
    cursors: HashMap<(AttemptId, Stream), Cursor>,
    last_heading: Option<AttemptId>,
    /// The reader of our output has stopped.
    pub closed: bool,
}

impl<'a> OutputReader<'a> {
    pub(super) fn new(client: &'a Client, form: Form, names_tasks: bool) -> Self {
        Self { client, form, headings: false, names_tasks, cursors: HashMap::new(), last_heading: None, closed: false }
    }

    /// A part of the one object of [`Form::Json`].
    pub(super) fn write_json(&mut self, part: impl Display) {
        self.closed |= self.form == Form::Json && write!(io::stdout(), "{part}").is_err();
    }

    fn place_of(&self, attempt: &AttemptView<'_>) -> String {
        let task = if self.names_tasks { format!("{} ", quoted(&attempt.task)) } else { String::new() };
        let params = attempt.params.in_brackets();
        format!(
            "{task}instance {}{params}, attempt {}, on {}",
            attempt.instance,
            attempt.attempt,
            printable(&attempt.host)
        )
    }

    /// Prints what is new of an attempt's output.
    pub(super) async fn read(&mut self, attempt: &AttemptView<'static>) -> Result<()> {
        let heading = AttemptHeading {
            task: &attempt.task,
            params: &attempt.params,
            instance: attempt.instance,
            attempt: attempt.attempt,
            host: &attempt.host,
            state: attempt.state,
        };
        self.write_json(json!(heading).to_string().trim_end_matches('}'));
        let mut outcome = Ok(());
        for stream in Stream::BOTH {
            self.write_json(format_args!(r#","{}":""#, stream.name()));
            if outcome.is_ok() {
                outcome = self.read_stream(attempt, &heading, stream).await;
            }
            self.write_json('"');
        }
        self.write_json('}');
        if !attempt.output_files.is_empty() && self.form == Form::Plain && attempt.end_s.is_some() {
            say(format_args!(
                "{}: its output is in {}",
                self.place_of(attempt),
                printable(&attempt.output_files.join(" and "))
            ));
        }
        outcome
    }

    async fn read_stream(
        &mut self,
        attempt: &AttemptView<'_>,
        heading: &AttemptHeading<'_>,
        stream: Stream,
    ) -> Result<()> {
        let place = self.place_of(attempt);
        let start = || Cursor { offset: 0, decoder: UTF_8.new_decoder_without_bom_handling() };
        let mut cursor = self.cursors.remove(&(attempt.id, stream)).unwrap_or_else(start);
        let mut end = None;
        // A task may write faster than we read, so stop at the size that it had at first.
        while end.is_none_or(|end| cursor.offset < end) && !self.closed {
            let path = format!("attempts/{}/output?stream={}&offset={}", attempt.id, stream.name(), cursor.offset);
            let chunk = self.client.send(self.client.request(Method::GET, &path)).await;
            let (headers, data) = chunk.map_err(|error| Error::from(error).context(&place))?;
            if let Some(offset) = number_in(&headers, OFFSET_HEADER).filter(|&offset| offset > cursor.offset) {
                say(format_args!(
                    "{place}: the agent cannot be asked, so this is only the end of its {}",
                    stream.name()
                ));
                cursor.offset = offset;
            }
            if data.is_empty() {
                break;
            }
            cursor.offset += data.len() as u64;
            end = end.or(number_in(&headers, SIZE_HEADER));
            if self.form != Form::Plain {
                self.write_text(&cursor.decode(&data, false), heading, stream);
                continue;
            }
            if self.headings && self.last_heading.replace(attempt.id) != Some(attempt.id) {
                say(format_args!("==> {place} <=="));
            }
            self.closed = match stream {
                Stream::Stdout => io::stdout().write_all(&data).and_then(|()| io::stdout().flush()),
                Stream::Stderr => io::stderr().write_all(&data),
            }
            .is_err();
        }
        if attempt.end_s.is_some() {
            self.write_text(&cursor.decode(&[], true), heading, stream);
        } else {
            self.cursors.insert((attempt.id, stream), cursor);
        }
        Ok(())
    }

    fn write_text(&mut self, text: &str, heading: &AttemptHeading<'_>, stream: Stream) {
        if self.form == Form::JsonLines && !text.is_empty() {
            let (stdout, stderr) = if stream == Stream::Stdout { (text, "") } else { ("", text) };
            self.closed |= writeln!(io::stdout(), "{}", json!(Piece { heading, stdout, stderr })).is_err();
        } else {
            let in_quotes = json!(text).to_string();
            self.write_json(&in_quotes[1..in_quotes.len() - 1]);
        }
    }
}
