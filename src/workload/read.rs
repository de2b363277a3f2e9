//! From a file's text to a checked workload.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::draft::{Draft, default_name};
use super::files::{FILES_KEY, Files};
use super::limits::MAX_ALL_PARAMETERS;
use super::{
    MAX_DEPENDENCIES, MAX_INSTANCES, MAX_NAME_BYTES, MAX_TASKS, Project, Selector, Share, Task, Workload, dependencies,
    gangs, names, projects,
};
use crate::input::{Document, Fault, InputError, Node, Source};
use crate::text::quoted;
use crate::units::Span;

type Objection<'a> = &'a dyn Fn(&Task, &super::Actual) -> Option<String>;

impl Workload {
    /// Reads a workload file. An error names the line at fault.
    pub fn parse(source: &Source) -> Result<Self, InputError> {
        Self::parse_for(source, |_| None)
    }

    /// Also refuses any task that the cluster has an `objection` to.
    pub fn parse_for(source: &Source, objection: impl Fn(&Task) -> Option<String>) -> Result<Self, InputError> {
        workload(source, &|task, _| objection(task))
    }

    /// Also refuses any task whose true runtime is not given.
    pub fn parse_for_simulation(source: &Source) -> Result<Self, InputError> {
        Self::parse_with_default_runtime(source, None)
    }

    /// The same, unless there is a `default`. That counts as declared.
    pub(crate) fn parse_with_default_runtime(source: &Source, default: Option<Span>) -> Result<Self, InputError> {
        const ADVICE: &str = "a simulation needs to know how long it takes: add `runtime`, such as \"runtime\": \"10m\", \
            here or in `defaults`, or \"actual\": {\"runtime\": \"10m\"} to keep that from the scheduler, or pass --default-runtime";
        let mut parsed = workload(source, &|task, actual| match actual.runtime.or(task.runtime).or(default) {
            None => Some(ADVICE.into()),
            _ => (!task.after_runs.is_empty()).then(|| "`after` names a run, and a simulation has no others".into()),
        })?;
        for (task, _) in parsed.tasks.iter_mut().zip(&parsed.actual).filter(|(_, actual)| actual.runtime.is_none()) {
            Arc::make_mut(task).runtime = task.runtime.or(default);
        }
        Ok(parsed)
    }
}

fn workload(source: &Source, objection: Objection<'_>) -> Result<Workload, InputError> {
    Document::new(source).read(|top| {
        let Sections { defaults, shares, list } = sections(top)?;
        let nodes = list.items(MAX_TASKS).map_err(|fault| fault.within("the tasks"))?;
        if nodes.is_empty() {
            return Err(list.fault("the list of tasks is empty"));
        }
        let mut drafts = drafts(&defaults, &nodes, objection)?;
        names::resolve(&mut drafts, &nodes).map_err(|(position, fault)| in_task(nodes[position], position, fault))?;
        let fault_at =
            |(position, cause): (usize, String)| in_task(nodes[position], position, nodes[position].fault(cause));
        gangs::form(&mut drafts).map_err(fault_at)?;
        check_arrivals(&drafts).map_err(fault_at)?;
        check_output_files(&drafts).map_err(fault_at)?;
        let actual = drafts.iter().map(|draft| draft.actual.clone()).collect();
        // `collect` would reuse the drafts' list, and so keep memory that is many times too large.
        let mut tasks = Vec::with_capacity(drafts.len());
        tasks.extend(drafts.into_iter().map(|draft| Arc::new(draft.task)));
        projects::check(&tasks, &shares).map_err(fault_at)?;
        match dependencies::find_cycle(&tasks) {
            Some(cycle) => Err(fault_at((cycle[0], describe_cycle(&tasks, &cycle)))),
            None => Ok(Workload { tasks, shares, actual }),
        }
    })
}

/// A task of a file, checked apart from the others.
pub(crate) struct CheckedTask {
    /// `None` if it gives none that can be used.
    pub name: Option<String>,
    pub task: Result<UnlinkedTask, String>,
}

/// A task whose `after` is still a list of names.
pub(crate) struct UnlinkedTask {
    pub task: Task,
    pub after: Vec<String>,
    pub gang: Option<Arc<str>>,
}

/// Where [`Workload::parse`] stops at the first bad task, this judges each. It does not check how they fit together.
pub(crate) fn check_each(
    source: &Source,
    objection: impl Fn(&Task) -> Option<String>,
) -> Result<Vec<CheckedTask>, InputError> {
    Document::new(source).read(|top| {
        let Sections { defaults, list, .. } = sections(top)?;
        let check_each = |node: Node<'_>| {
            let name = node.peek("name").and_then(|name| name.text().ok());
            let task = defaults.overlaid(node).map_err(Fault::into_cause).and_then(|mut draft| {
                draft.complete(0)?;
                let after = draft.after.iter().map(|(name, _)| name.clone()).collect();
                objection(&draft.task).map_or(Ok(UnlinkedTask { task: draft.task, after, gang: draft.gang }), Err)
            });
            CheckedTask { name: name.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())), task }
        };
        Ok(list.items(MAX_TASKS)?.into_iter().map(check_each).collect())
    })
}

struct Sections<'a> {
    defaults: Draft<'a>,
    shares: BTreeMap<Project, Share>,
    list: Node<'a>,
}

fn sections(top: Node<'_>) -> Result<Sections<'_>, Fault> {
    const SHAPE: &str = "expected a list of tasks in [ ], or an object with such a list under `tasks`";
    let mut defaults = Draft::blank(Files::in_section(top)?.unwrap_or_default());
    let mut shares = BTreeMap::new();
    if top.is_array() {
        return Ok(Sections { defaults, shares, list: top });
    }
    let list = top.peek("tasks").ok_or_else(|| top.fault(SHAPE))?;
    top.fields(&["tasks", "defaults", "projects", FILES_KEY], |key, value| {
        if key == "projects" {
            shares = projects::shares(value).map_err(|fault| fault.within("`projects`"))?;
        } else if key == "defaults" {
            defaults = defaults.overlaid(value).map_err(|fault| fault.within("`defaults`"))?;
            if !defaults.task.name.is_empty() {
                return Err(value.fault("`defaults` cannot give a `name`, because names are unique"));
            }
        }
        Ok(())
    })?;
    Ok(Sections { defaults, shares, list })
}

fn drafts<'a>(defaults: &Draft<'a>, nodes: &[Node<'a>], objection: Objection<'_>) -> Result<Vec<Draft<'a>>, Fault> {
    let mut selectors: HashSet<Arc<Selector>> = HashSet::from([defaults.task.selector.clone()]);
    let mut instances = 0;
    let mut dependencies = 0;
    let mut parameters = 0;
    let mut read = |position, node: Node<'a>| {
        let mut draft = defaults.overlaid(node)?;
        draft.complete(position).map_err(|cause| node.fault(cause))?;
        if let Some(cause) = objection(&draft.task, &draft.actual) {
            return Err(node.fault(cause));
        }
        instances += draft.task.instances;
        if instances > MAX_INSTANCES {
            return Err(node.fault(format!("its instances take the file past the limit of {MAX_INSTANCES} instances")));
        }
        dependencies += draft.after.len() + draft.task.after_runs.len();
        if dependencies > MAX_DEPENDENCIES {
            return Err(node.fault(format!("`after` takes the file past the limit of {MAX_DEPENDENCIES} names")));
        }
        parameters += draft.task.sweep.as_ref().map_or(0, |sweep| sweep.names().count());
        if parameters > MAX_ALL_PARAMETERS {
            return Err(node.fault(format!("`each` takes the file past the limit of {MAX_ALL_PARAMETERS} parameters")));
        }
        // Equal selectors become one, so that placement can tell them apart by address.
        if !Arc::ptr_eq(&draft.task.selector, &defaults.task.selector) {
            match selectors.get(&draft.task.selector) {
                Some(known) => draft.task.selector = known.clone(),
                None => drop(selectors.insert(draft.task.selector.clone())),
            }
        }
        Ok(draft)
    };
    let mut drafts = Vec::new();
    // Growing would copy it many times. If so much cannot be had at once, a fault in the file can still be reported.
    let _ = drafts.try_reserve_exact(nodes.len());
    for (position, &node) in nodes.iter().enumerate() {
        drafts.push(read(position, node).map_err(|fault| in_task(node, position, fault))?);
    }
    Ok(drafts)
}

/// Tasks that are submitted apart are in different runs, which neither `after` nor a gang can tie.
fn check_arrivals(drafts: &[Draft<'_>]) -> Result<(), (usize, String)> {
    for (position, Draft { task, actual, .. }) in drafts.iter().enumerate() {
        let tied = task.after.iter().chain(task.gang.iter().map(|gang| &gang.tasks[0]));
        if let Some(other) = tied.map(|&at| &drafts[at as usize]).find(|other| other.actual.arrival != actual.arrival) {
            let other = quoted(&other.task.name);
            return Err((
                position,
                format!("it is tied to {other} by `after` or `gang`, and so must have its `arrival`"),
            ));
        }
    }
    Ok(())
}

/// Nothing else would show that one instance's output has replaced another's. Of large sweeps, only the start is compared.
fn check_output_files(drafts: &[Draft<'_>]) -> Result<(), (usize, String)> {
    const MAX_COMPARED: usize = 10_000;
    let writers: Vec<_> =
        drafts.iter().enumerate().filter(|(_, draft)| draft.task.program.output_files().next().is_some()).collect();
    let mut written = HashMap::new();
    for &(position, Draft { task, .. }) in &writers {
        let instances = (0..task.instances).take(MAX_COMPARED.div_ceil(writers.len()));
        for path in instances.flat_map(|instance| task.output_files_of(instance, 1)) {
            let cause = match written.insert(path.clone(), &task.name) {
                None => continue,
                Some(other) if *other == task.name => {
                    format!("two instances write {}: put {{instance}} in its name", quoted(&path))
                }
                Some(other) => {
                    format!("{} writes the same file, {}: put {{task}} in its name", quoted(other), quoted(&path))
                }
            };
            return Err((position, cause));
        }
    }
    Ok(())
}

fn in_task(task: Node<'_>, position: usize, fault: Fault) -> Fault {
    let name = task.peek("name").and_then(|name| name.text().ok()).filter(|name| !name.is_empty());
    fault.within(format_args!("task {}", quoted(&name.unwrap_or_else(|| default_name(position)))))
}

fn describe_cycle(tasks: &[Arc<Task>], cycle: &[usize]) -> String {
    const SHOWN: usize = 8;
    let mut names: Vec<_> = cycle.iter().take(SHOWN).map(|&position| quoted(&tasks[position].name)).collect();
    if cycle.len() > SHOWN {
        names.push(format!("{} more", cycle.len() - SHOWN));
    }
    let through_gang = cycle.iter().any(|&position| tasks[position].gang.is_some());
    let note = if through_gang { " (a gang waits for all that any of its tasks does)" } else { "" };
    format!("`after` goes round in a circle: {} after {}{note}", names.join(" after "), names[0])
}
