//! Why a task that is ready does not start.

use std::cell::OnceCell;
use std::collections::HashMap;

use std::sync::Arc;

use super::Engine;
use crate::placement::{Entry, Explainer, Limits, Parts, Reason, RunId, gang};
use crate::resources::Resources;
use crate::text::printable;
use crate::workload::Gang;

/// Explains many tasks against one moment.
pub(super) struct Explanations<'e> {
    engine: &'e Engine,
    explainer: Explainer<'e>,
    /// By a gang's run and first task.
    gangs: HashMap<(RunId, u32), Reason>,
    /// The next task of the project that goes first, and each waiting project's parts of the use and the shares.
    contest: OnceCell<(Option<&'e Entry>, Parts)>,
}

impl<'e> Explanations<'e> {
    pub fn new(engine: &'e Engine) -> Self {
        Self { engine, explainer: Explainer::new(engine.free_sites()), gangs: HashMap::new(), contest: OnceCell::new() }
    }

    pub fn why_not_now(&mut self, entry: &Entry) -> Reason {
        let engine = self.engine;
        if let Some(cause) = engine.pause() {
            return Reason::Paused(cause);
        }
        let unkept = engine.limits().unkept();
        let reason = match &entry.task.gang {
            None => self.explainer.now(entry, engine.load(), unkept),
            Some(gang) => self
                .gangs
                .entry((entry.key.run, gang.tasks[0]))
                .or_insert_with(|| of_gang(engine, entry, gang.clone(), unkept))
                .clone(),
        };
        let could_start = matches!(reason, Reason::NextOffer { .. } | Reason::GangGathers(_));
        let lacks_room = matches!(reason, Reason::NoRoom(_) | Reason::Budget { .. } | Reason::GangHasNoRoom { .. });
        let outranked = (could_start || lacks_room).then(|| self.by_shares(entry)).flatten();
        could_start.then(|| self.earmarked(entry)).flatten().or(outranked).unwrap_or(reason)
    }

    fn earmarked(&self, entry: &Entry) -> Option<Reason> {
        let engine = self.engine;
        let earmark = engine.limits().for_entry(entry, &engine.queue).earmark?;
        let first = printable(&engine.fleet.members.get(earmark.keep.rooms.keys().next()?)?.host.name);
        let hosts = match earmark.keep.rooms.len() {
            1 => first,
            count => format!("{first} and {} more", count - 1),
        };
        Some(Reason::Earmarked { for_task: engine.task(earmark.task)?.name.clone(), watts: earmark.keep.watts, hosts })
    }

    fn by_shares(&self, entry: &Entry) -> Option<Reason> {
        let (engine, project) = (self.engine, entry.task.project.clone());
        let (first, parts) = self.contest.get_or_init(|| {
            (
                engine.most_deserving(),
                engine.shares.standings.parts(engine.queue.heads().map(|head| &head.task.project)),
            )
        });
        let first = first.filter(|first| first.task.project != project && entry.urgent.is_none())?;
        let (&(used, share), ahead) = (parts.get(&project)?, first.task.project.clone());
        if entry.backup && !first.backup {
            return Some(Reason::Backup { project, ahead });
        }
        (entry.tier() == first.tier() && !entry.backup && used > share + 0.01).then_some(Reason::OverShare {
            project,
            used,
            share,
            ahead,
        })
    }
}

fn of_gang(engine: &Engine, entry: &Entry, gang: Arc<Gang>, limits: Limits<'_>) -> Reason {
    let (queue, sites) = (&engine.queue, engine.free_sites());
    let members: Vec<_> =
        queue.position(entry.key).into_iter().flat_map(|at| queue.gang_of(at)).map(|at| &queue[at]).collect();

    if gang::fits(&members, &sites, limits) {
        return Reason::GangGathers(gang);
    }
    let free: Resources = sites.iter().map(|site| site.room).sum();
    let need = members.iter().map(|member| member.task.least_need().times(member.task.instances)).sum();
    Reason::GangHasNoRoom { gang, need, free: free.with_watts(free.watts.min(limits.headroom)) }
}
