//! From what a server sent to a workload that keeps to its project's terms.

use std::collections::{HashMap, HashSet};

use super::{Kind, Outcome, TaskResult, Terms};
use crate::input::{Document, InputError, Node, Source};
use crate::text::{abridged, quoted};
use crate::units::Span;
use crate::workload::{Editable, Keys, Lone, Task, Vetted, Workload, vet};

pub const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_TASKS: usize = 100_000;
const DEFERRAL: (Span, Span) = (Span::whole(1), Span::whole(24 * 3600));
/// Of `constraints` and `avoid`, which are held against every host again and again.
const MOST_HOST_VALUES: usize = 1000;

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
    /// What was passed over, and cannot be reported.
    pub complaint: Option<String>,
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
            let tasks =
                list.map(|list| list.items(MAX_REPLY_TASKS).map_err(|fault| fault.within("the tasks"))).transpose()?;
            // Each task gets a copy of these.
            let copied = ["after", "avoid", "constraints"].map(|key| given("defaults")?.peek(key).map(Node::size));
            if copied.into_iter().flatten().sum::<usize>() * tasks.map_or(0, |tasks| tasks.len()) > MAX_REPLY_BYTES / 4
            {
                return Err(
                    top.fault("`after`, `avoid` and `constraints` in `defaults` are too large for so many tasks")
                );
            }
            let wait = given("retry_after_s").map_or(Ok(Span::ZERO), Node::quantity)?;
            Ok(if wait > Span::ZERO { wait.clamp(DEFERRAL.0, DEFERRAL.1) } else { wait })
        })?;
        let mut file = Editable::read(&sent)?;
        file.sections.keep_only("defaults");
        if !terms.new_work && !file.tasks.is_empty() {
            return Ok(Self {
                complaint: Some("it sent tasks, which are not taken while `new_work` is off".into()),
                ..Self::default()
            });
        }
        let objection = |task: &Task| breach(task, terms).or_else(|| objection(task));
        let vetted = vet(&Source { text: file.text(), ..sent }, objection)?;

        let complaint = vetted
            .iter()
            .any(|vetted| vetted.name.is_none())
            .then(|| "it sent a task with no `name`, which is not taken".into());
        let (mut items, mut names) = (Vec::new(), HashSet::new());
        for (Vetted { name, task }, keys) in vetted.into_iter().zip(std::mem::take(&mut file.tasks)) {
            if let Some(name) = name.filter(|name| seen(name).is_none() && names.insert(name.clone())) {
                items.push(Item { name, keys, task });
            }
        }
        for item in &mut items {
            item.settle_earlier(&names, &mut seen);
        }
        spread_refusals(&mut items);

        let mut work = assemble(&items, file.clone(), project, terms);
        // Tasks that are sound one by one can still be at odds, as in a circle of `after`.
        for suspect in [Item::is_linked, |_: &Item| true] {
            let Err(error) = &work else { break };
            items
                .iter_mut()
                .filter(|item| item.task.is_ok() && suspect(item))
                .for_each(|item| item.task = Err(error.cause.clone()));
            work = assemble(&items, file.clone(), project, terms);
        }
        let refusal = |Item { name, task, .. }| {
            task.err().map(|cause| TaskResult { name, state: Outcome::NotRun, message: Some(abridged(&cause, 500)) })
        };
        Ok(Self { work: work?, refused: items.into_iter().filter_map(refusal).collect(), retry_after, complaint })
    }
}

/// `file` with the items that are not refused, if there are any.
fn assemble(
    items: &[Item],
    mut file: Editable,
    project: &str,
    terms: &Terms,
) -> Result<Option<(Source, Workload)>, InputError> {
    let taken = items
        .iter()
        .filter_map(|item| Some(on_terms(item.keys.clone(), &item.task.as_ref().ok()?.task, project, terms)));
    file.tasks = taken.collect();
    if terms.max_priority <= 0 {
        file.remove_everywhere("deadline");
    }
    let source = Source { name: format!("{project}'s server"), text: file.text() };
    (!file.tasks.is_empty()).then(|| Workload::parse(&source).map(|workload| (source, workload))).transpose()
}

fn breach(task: &Task, terms: &Terms) -> Option<String> {
    let is_remote = |uri: &String| {
        let scheme = uri.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase());
        scheme.is_some_and(|scheme| ["http", "https", "ftp", "ftps", "hdfs", "s3", "s3a", "s3n"].contains(&&*scheme))
    };
    if !terms.host_paths && (!task.program.volumes.is_empty() || !task.program.uris.iter().all(is_remote)) {
        return Some("`volumes` and `uris` cannot name a path of the host unless the project has `host_paths`".into());
    }
    if terms.images_only && (task.program.image.is_none() || task.program.network.as_deref() == Some("host")) {
        return Some(
            "the project has `images_only`, so a task needs an `image` and cannot use the host's network".into(),
        );
    }
    if task.selector.constraints.values().chain(task.selector.avoid.values()).map(|values| values.len()).sum::<usize>()
        > MOST_HOST_VALUES
    {
        return Some(format!("`constraints` and `avoid` have more than the limit of {MOST_HOST_VALUES} values"));
    }
    (task.need.gpus > 0 && !terms.gpus).then(|| "the project is excluded from GPUs".into())
}

impl Item {
    fn is_linked(&self) -> bool {
        self.task.as_ref().is_ok_and(|lone| !lone.after.is_empty() || lone.gang.is_some())
    }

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
    // A task that could not be read is known by its own key.
    let written =
        |item: &Item| serde_json::from_str::<String>(item.keys.get("gang")?.get()).ok().map(|gang| gang.trim().into());
    let gang_of = |item: &Item| item.task.as_ref().map_or_else(|_| written(item), |lone| lone.gang.clone());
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

fn on_terms(mut keys: Keys, task: &Task, project: &str, terms: &Terms) -> Keys {
    keys.set("project", project);
    if task.priority > terms.max_priority {
        keys.set("priority", terms.max_priority);
    }

    if terms.images_only && task.program.network.is_none() {
        // Otherwise a gang's members would get the host's.
        keys.set("network", "bridge");
    }
    let selector = terms.narrow((*task.selector).clone(), Kind::of(&task.need));
    if selector != *task.selector {
        keys.set("avoid", selector.avoid);
    }
    keys
}
