//! Projects, between which the cluster is shared.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MAX_NAME_BYTES, Project, Task};
use crate::input::{Fault, Node};
use crate::text::{folded, quoted, suggestion};

/// That of tasks which name none.
pub(crate) const DEFAULT_PROJECT: &str = "default";
const MAX_PROJECTS: usize = 10_000;

/// A project's weight against the others. With 0 it is a backup, and gets only what they leave idle.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "f64")]
pub struct Share(f64);

impl Share {
    /// As the user gave it.
    pub fn weight(self) -> f64 {
        self.0
    }

    /// Whether it is 0.
    pub fn is_backup(self) -> bool {
        self.0 == 0.0
    }
}

impl Default for Share {
    fn default() -> Self {
        Self(100.0)
    }
}

impl TryFrom<f64> for Share {
    type Error = &'static str;
    fn try_from(weight: f64) -> Result<Self, Self::Error> {
        let is_valid = weight == 0.0 || (1e-3..=1e9).contains(&weight);
        is_valid.then_some(Self(weight)).ok_or("a share is 0, or a number from 0.001 to a billion")
    }
}

pub(super) fn name(value: Node<'_>) -> Result<Project, Fault> {
    match value.text()?.trim() {
        "" => Ok(DEFAULT_PROJECT.into()),
        name if name.len() > MAX_NAME_BYTES => Err(value.fault(format!("is longer than {MAX_NAME_BYTES} bytes"))),
        name => Ok(name.into()),
    }
}

/// Reads a file's `projects`.
pub(super) fn shares(table: Node<'_>) -> Result<BTreeMap<Project, Share>, Fault> {
    let shares = table.map(|project| {
        let mut share = Share::default();
        project.fields(&["share"], |_, value| {
            let weight = value.text()?.trim().parse().unwrap_or(f64::NAN);
            share = Share::try_from(weight).map_err(|rule| value.refuse(format_args!("is refused: {rule}")))?;
            Ok(())
        })?;
        Ok(share)
    })?;
    if shares.len() > MAX_PROJECTS {
        return Err(table.fault(format!("has more than the limit of {MAX_PROJECTS} projects")));
    }
    Ok(shares.into_iter().map(|(name, share)| (name.trim().into(), share)).collect())
}

/// Catches misspelt project names. A project need not be listed, but an unlisted name is refused if it resembles a
/// listed project that has no tasks, or is nearly the same as another project's name.
pub(super) fn check(tasks: &[Arc<Task>], listed: &BTreeMap<Project, Share>) -> Result<(), (usize, String)> {
    let mut used = HashSet::new();
    let firsts: Vec<_> = tasks.iter().enumerate().filter(|(_, task)| used.insert(&*task.project)).collect();
    if let Some((position, _)) = firsts.get(MAX_PROJECTS) {
        return Err((*position, format!("`project` takes the file past the limit of {MAX_PROJECTS} projects")));
    }
    let unused: Vec<_> = listed.keys().map(|name| &**name).filter(|name| !used.contains(name)).take(100).collect();
    let unlisted = |task: &Task| *task.project != *DEFAULT_PROJECT && !listed.contains_key(&task.project);
    let mut spellings: HashMap<_, _> = listed.keys().map(|name| (folded(name), name)).collect();
    for (position, task) in firsts.into_iter().filter(|(_, task)| unlisted(task)) {
        if let Some(other) = spellings.insert(folded(&task.project), &task.project) {
            let advice = "spell them alike or, if they are two projects, list both in `projects`";
            return Err((
                position,
                format!("`project`: {} is nearly {}: {advice}", quoted(&task.project), quoted(other)),
            ));
        }
        let advice = suggestion(&task.project, unused.iter().copied());
        if !advice.is_empty() {
            return Err((position, format!("`project`: {} is not in `projects`{advice}", quoted(&task.project))));
        }
    }
    Ok(())
}
