//! From what a server sent to a workload that keeps to its project's terms.

use std::collections::{HashMap, HashSet};

use super::{Kind, Outcome, TaskResult, Terms};
use crate::input::{Document, InputError, Source};
use crate::text::{abridged, quoted};
use crate::units::Span;
use crate::workload::{Editable, Keys, Lone, Task, Vetted, Workload, vet};

pub const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_TASKS: usize = 100_000;
const LONGEST_DEFERRAL: Span = Span::whole(24 * 3600);

/// What has become of a name that a project has sent before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Finished,
    Unfinished,
}

#[derive(Debug, Default)]
pub struct Reply {
    /// The tasks that are new and may run, as a file of their own.
    pub work: Option<(Source, Workload)>,
    /// New tasks that may not.
    pub refused: Vec<TaskResult>,
    pub retry_after: Span,
}

struct Item {
    name: String,
    keys: Keys,
    task: Result<Lone, String>,
}

impl Reply {
    /// A bad task is refused alone, with those that depend on it. An error is of the reply as a whole.
    pub fn read(
        body: &[u8],
        (project, terms): (&str, &Terms),
        objection: impl Fn(&Task) -> Option<String>,
        mut seen: impl FnMut(&str) -> Option<Seen>,
    ) -> Result<Self, InputError> {
        let sent = Source::decode("the reply".into(), if body.trim_ascii().is_empty() { b"{}" } else { body })?;
        let retry_after = Document::new(&sent).read(|top| {
            let given = |key| top.peek(key).filter(|value| !value.is_null());
            let list = if top.is_array() { Some(top) } else { given("tasks") };
            list.map(|list| list.items(MAX_REPLY_TASKS).map_err(|fault| fault.within("the tasks"))).transpose()?;
            given("retry_after_s").map_or(Ok(Span::ZERO), |wait| wait.quantity())
        })?;
        let mut file = Editable::read(&sent)?;
        file.sections.keep_only("defaults");
        let objection = |task: &Task| breach(task, terms).or_else(|| objection(task));
        let vetted = vet(&Source { text: file.text(), ..sent }, objection)?;

        let (mut items, mut names) = (Vec::new(), HashSet::new());
        for (Vetted { name, task }, keys) in vetted.into_iter().zip(std::mem::take(&mut file.tasks)) {
            let cause = "a task has no usable `name`, by which its result would be reported".into();
            let name = name.ok_or(InputError { file: "the reply".into(), line: None, cause })?;
            if seen(&name).is_none() && names.insert(name.clone()) {
                items.push(Item { name, keys, task });
            }
        }
        for item in &mut items {
            item.settle_earlier(&names, &mut seen);
        }
        spread_refusals(&mut items);

        let mut refused = Vec::new();
        for Item { name, keys, task } in items {
            match task {
                Ok(lone) => file.tasks.push(on_terms(keys, lone, project, terms)),
                Err(cause) => {
                    refused.push(TaskResult { name, state: Outcome::NotRun, message: Some(abridged(&cause, 500)) })
                }
            }
        }
        if terms.max_priority <= 0 {
            file.remove_everywhere("deadline");
        }
        let source = Source { name: format!("fetched from {project}"), text: file.text() };
        let workload = (!file.tasks.is_empty()).then(|| Workload::parse(&source)).transpose()?;
        Ok(Self {
            work: workload.map(|workload| (source, workload)),
            refused,
            retry_after: retry_after.min(LONGEST_DEFERRAL),
        })
    }
}

fn breach(task: &Task, terms: &Terms) -> Option<String> {
    let is_remote = |uri: &String| {
        let scheme = uri.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase());
        scheme.is_some_and(|scheme| ["http", "https", "ftp", "ftps", "hdfs", "s3", "s3a", "s3n"].contains(&&*scheme))
    };
    if !terms.host_paths && (!task.program.volumes.is_empty() || !task.program.uris.iter().all(is_remote)) {
        return Some("`volumes` and `uris` cannot name a path of the host unless the project has `host_paths`".into());
    }
    (task.need.gpus > 0 && !terms.gpus).then(|| "the project is excluded from GPUs".into())
}

impl Item {
    /// Each reply is a run of its own, so a task can come after one of an earlier reply only once that has finished.
    fn settle_earlier(&mut self, names: &HashSet<String>, seen: &mut impl FnMut(&str) -> Option<Seen>) {
        let Ok(Lone { after, .. }) = &mut self.task else { return };
        let earlier = after.extract_if(.., |name| !names.contains(name)).collect::<Vec<_>>();
        if let Some(name) = earlier.iter().find(|name| seen(name) != Some(Seen::Finished)) {
            self.task = Err(format!("`after`: {} is not in this reply, and has not finished", quoted(name)));
        } else if !earlier.is_empty() {
            self.keys.set("after", &*after);
        }
    }
}

/// Refuses what comes after a refused task, or is in its gang.
fn spread_refusals(items: &mut [Item]) {
    let (mut dependents, mut gangs) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    let gang_of = |item: &Item| item.keys.get("gang").map(|gang| gang.get().to_owned());
    for (at, item) in items.iter().enumerate() {
        let after = item.task.iter().flat_map(|lone| &lone.after);
        after.for_each(|name| dependents.entry(name.clone()).or_default().push(at));
        gangs.entry(gang_of(item)).or_default().push(at);
    }
    gangs.remove(&None);
    let mut refused: Vec<_> = (0..items.len()).filter(|&at| items[at].task.is_err()).collect();
    while let Some(at) = refused.pop() {
        let cause = format!("it needs {}, which was refused", quoted(&items[at].name));
        for other in dependents.remove(&items[at].name).into_iter().chain(gangs.remove(&gang_of(&items[at]))).flatten()
        {
            if items[other].task.is_ok() {
                items[other].task = Err(cause.clone());
                refused.push(other);
            }
        }
    }
}

fn on_terms(mut keys: Keys, Lone { task, .. }: Lone, project: &str, terms: &Terms) -> Keys {
    keys.set("project", project);
    if task.priority > terms.max_priority {
        keys.set("priority", terms.max_priority);
    }

    let selector = terms.narrow((*task.selector).clone(), Kind::of(&task.need));
    if selector != *task.selector {
        keys.set("avoid", selector.avoid);
    }
    keys
}
