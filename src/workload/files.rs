//! What a workload takes from the files around it.
//!
//! Lists are read once, on the user's machine, and go into the workload's text as its section `files`. Parsing reads
//! nothing else. So a stored run keeps its instances, and no workload that is sent to us can read our files.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use super::{MAX_TASKS, is_commands};
use crate::input::{Document, Fault, InputError, Node, Source, is_stream};
use crate::text::quoted;

pub(super) const FILES_KEY: &str = "files";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Files {
    /// The workload file's, for a relative `cwd`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<PathBuf>,
    /// These three are by the pattern or path as it is written.
    glob: BTreeMap<String, Arc<[String]>>,
    lines: BTreeMap<String, Arc<[String]>>,
    csv: BTreeMap<String, ParameterTable>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ParameterTable {
    pub names: Arc<[String]>,
    /// Row after row.
    pub cells: Arc<[String]>,
}

/// What becomes of the lists that an earlier run of the same file had.
#[derive(Debug, Clone, Copy)]
pub(crate) enum EarlierLists<'a> {
    None,
    /// They stand, so that the instances are the same.
    Kept(&'a Files),
    /// They are read again. A glob's earlier matches stay in front, so that they keep their numbers.
    Renewed(&'a Files),
}

fn not_read(name: &str) -> String {
    format!("{} is read only by a wattpack command on the machine that has it: list the values here", quoted(name))
}

impl Files {
    pub(super) fn matches(&self, pattern: &str) -> Result<Arc<[String]>, String> {
        self.glob.get(pattern).cloned().ok_or_else(|| not_read(pattern))
    }

    pub(super) fn lines(&self, path: &str) -> Result<Arc<[String]>, String> {
        self.lines.get(path).cloned().ok_or_else(|| not_read(path))
    }

    pub(super) fn table(&self, path: &str) -> Result<&ParameterTable, String> {
        let is_whole = |table: &&ParameterTable| table.cells.len().checked_rem(table.names.len()) == Some(0);
        self.csv.get(path).filter(is_whole).ok_or_else(|| not_read(path))
    }

    pub(super) fn in_section(top: Node<'_>) -> Result<Option<Self>, Fault> {
        top.peek(FILES_KEY).map(|section| section.decode("`files` as wattpack writes it")).transpose()
    }

    /// Those that a stored workload has.
    pub(crate) fn of(source: &Source) -> Result<Self, InputError> {
        Document::new(source).read(|top| Ok(Self::in_section(top)?.unwrap_or_default()))
    }

    fn read_for(&mut self, each: Node<'_>, folder: &Path, earlier: EarlierLists<'_>) -> Result<(), Fault> {
        let none = Self::default();
        let (kept, renewed) = match earlier {
            EarlierLists::None => (&none, &none),
            EarlierLists::Kept(files) => (files, &none),
            EarlierLists::Renewed(files) => (&none, files),
        };
        if !each.is_object() && !each.is_array() {
            return add(&mut self.csv, &kept.csv, each, |path| table(&folder.join(path)));
        }
        for (_, list) in each.members().unwrap_or_default() {
            if let Some(path) = list.peek("lines") {
                add(&mut self.lines, &kept.lines, path, |path| lines(&folder.join(path)))?;
            }
            if let Some(pattern) = list.peek("glob") {
                add(&mut self.glob, &kept.glob, pattern, |pattern| {
                    matches(pattern, folder, renewed.glob.get(pattern).map_or(&[], |earlier| earlier))
                })?;
            }
        }
        Ok(())
    }
}

fn add<T: Clone>(
    lists: &mut BTreeMap<String, T>,
    kept: &BTreeMap<String, T>,
    written: Node<'_>,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<(), Fault> {
    if let Entry::Vacant(place) = lists.entry(written.text()?) {
        let list = kept.get(place.key()).cloned().map_or_else(|| read(place.key()), Ok);
        place.insert(list.map_err(|cause| written.fault(cause))?);
    }
    Ok(())
}

impl Source {
    /// A workload with the lists in it that its `each` keys take from files. Paths are relative to the file.
    pub fn with_lists(&self) -> Result<Self, InputError> {
        self.with_files(EarlierLists::None, None)
    }

    /// A relative `cwd` is stored from `base` on, where it lies in that, so that the two can be moved together.
    pub(crate) fn with_files(&self, earlier: EarlierLists<'_>, base: Option<&Path>) -> Result<Self, InputError> {
        // Most workloads need not be parsed twice.
        let lower = self.text.to_ascii_lowercase();
        if !lower.contains("each") && !lower.contains("cwd") {
            return Ok(self.clone());
        }
        let folder = self.folder();
        let mut files = Files::default();
        let document = Document::new(self);
        let (start, is_list) = document.read(|top| {
            let list = if top.is_array() { Some(top) } else { top.peek("tasks") };
            let tasks = list.filter(|_| top.peek(FILES_KEY).is_none()).and_then(|list| list.items(MAX_TASKS).ok());
            for task in tasks.into_iter().flat_map(|tasks| tasks.into_iter().chain(top.peek("defaults"))) {
                for (key, value) in task.members().unwrap_or_default().into_iter().filter(|(_, value)| !value.is_null())
                {
                    if key.trim().eq_ignore_ascii_case("each") {
                        files.read_for(value, &folder, earlier).map_err(|fault| fault.within("`each`"))?;
                    } else if key.trim().eq_ignore_ascii_case("cwd") && files.folder.is_none() {
                        let within = base.and_then(|base| folder.strip_prefix(base).ok());
                        files.folder = Some(within.unwrap_or(&folder).into());
                    }
                }
            }
            Ok((document.offset_of(top), top.is_array()))
        })?;
        if files == Files::default() {
            return Ok(self.clone());
        }
        let section = serde_json::to_string(&files).map_err(|error| self.error_at(0, error.to_string()))?;
        // Every line keeps its number, for errors.
        let (before, top) = self.text.split_at(start);
        let text = match is_list {
            true => format!("{before}{{\"{FILES_KEY}\": {section}, \"tasks\": {top}\n}}"),
            false => format!("{before}{{\"{FILES_KEY}\": {section},{}", &top[1..]),
        };
        Self::decode(self.name.clone(), text.as_bytes())
    }

    /// The current one, for a workload that is in no file.
    fn folder(&self) -> PathBuf {
        let path = Path::new(&self.name);
        let has_folder = !is_stream(path) && !is_commands(&self.name);
        let folder = Path::new(".").join(path.parent().filter(|_| has_folder).unwrap_or(Path::new("")));
        std::path::absolute(&folder).unwrap_or(folder)
    }
}

/// By name, after those that matched `earlier`. As in a shell, a wildcard matches no hidden file.
fn matches(pattern: &str, folder: &Path, earlier: &[String]) -> Result<Arc<[String]>, String> {
    let relative = pattern.trim_start_matches("./");
    let base = if pattern.starts_with('/') { String::new() } else { format!("{}/", folder.display()) };
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let paths = glob::glob_with(&(Pattern::escape(&base) + relative), options)
        .map_err(|error| format!("{} is not a pattern: {}", quoted(pattern), error.msg))?;
    let mut found = Vec::new();
    for path in paths {
        let path = path.map_err(|error| error.to_string())?;
        let within = path.strip_prefix(&base).unwrap_or(&path);
        let name = within.to_str().ok_or_else(|| format!("the name of {path:?} is not UTF-8: rename it"))?;
        let slash = if pattern.ends_with('/') { "/" } else { "" };
        found.push(format!("{}{name}{slash}", &pattern[..pattern.len() - relative.len()]));
    }
    if found.is_empty() {
        return Err(format!("no file in {} matches {}", folder.display(), quoted(pattern)));
    }
    let places: HashMap<_, _> = earlier.iter().zip(0..).collect();
    found.sort_by_key(|name| places.get(name).copied().unwrap_or(usize::MAX));
    Ok(found.into())
}

fn lines(path: &Path) -> Result<Arc<[String]>, String> {
    Ok(Source::read(path).map_err(|error| error.to_string())?.filled_lines().map(String::from).collect())
}

fn table(path: &Path) -> Result<ParameterTable, String> {
    let Source { name, text } = Source::read(path).map_err(|error| error.to_string())?;
    let at_fault = |line, cause: String| InputError { file: name.clone(), line, cause }.to_string();
    let head = text.split(['\r', '\n']).find(|line| !line.trim().is_empty()).unwrap_or_default();
    let is_outside_quotes = |mark: &u8| head.split('"').step_by(2).any(|part| part.contains(char::from(*mark)));
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(b"\t;".iter().copied().find(is_outside_quotes).unwrap_or(b','));
    let mut reader = builder.has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
    let (mut names, mut cells) = (Vec::<String>::new(), Vec::new());
    for row in reader.records() {
        let row = row.map_err(|error| at_fault(None, error.to_string()))?;
        // A spreadsheet pads rows with empty cells.
        let filled = (0..row.len()).rfind(|&at| !row[at].is_empty()).map_or(0, |last| last + 1);
        if names.is_empty() {
            names = row.iter().take(filled).map(String::from).collect();
        } else if filled > names.len() || filled > 0 && row.len() < names.len() {
            let cause =
                format!("it has {} cells, and the header, which must be the first row, has {}", row.len(), names.len());
            return Err(at_fault(row.position().map(|position| position.line() as usize), cause));
        } else if filled > 0 {
            cells.extend(row.iter().take(names.len()).map(String::from));
        }
    }
    match cells.is_empty() {
        true => Err(at_fault(None, "it needs a header with the parameters' names, and a row for each instance".into())),
        false => Ok(ParameterTable { names: names.into(), cells: cells.into() }),
    }
}
