//! How much each project has had lately, against its share.

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign, Mul};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::resources::Resources;
use crate::units::Span;
use crate::workload::{Project, Share};

/// How long an attempt is taken to run, for its project's usage, if nothing is known of it.
const GUESSED_RUNTIME: Span = Span::whole(600);

/// Cores, MiB, GPUs and watts, each as a decayed mean over time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage(pub [f64; 4]);

impl Usage {
    pub(crate) fn of(amount: Resources) -> Self {
        Self([amount.cpu.as_f64(), amount.ram.as_f64(), amount.gpus.into(), amount.watts.as_f64()])
    }

    /// This mean, once `running` has gone on for a further `span`.
    pub(crate) fn after(self, span: Span, running: Resources, half_life: Span) -> Self {
        let kept = (-span.as_f64() / half_life.as_f64().max(0.001)).exp2();
        self * kept + Self::of(running) * (1.0 - kept)
    }

    /// What an attempt will add in the time that it has `left`.
    pub(crate) fn to_come(need: Resources, left: Option<Span>, half_life: Span) -> Self {
        Self::default().after(left.unwrap_or(GUESSED_RUNTIME), need, half_life)
    }

    pub(crate) fn dominant_share_of(self, capacity: Self) -> f64 {
        let shares = self.0.into_iter().zip(capacity.0).filter(|(_, all)| *all > 0.0);
        shares.map(|(part, all)| part / all).fold(0.0, f64::max)
    }
}

impl Add for Usage {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|resource| self.0[resource] + other.0[resource]))
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<f64> for Usage {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|amount| amount * factor))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct ProjectUsage {
    pub share: Share,
    /// Its recent use, plus the remaining work of its running attempts.
    pub used: Usage,
}

impl ProjectUsage {
    /// Use for each unit of share. The project with the least goes first. Backups compete only with each other.
    pub(crate) fn per_share(&self, capacity: Usage) -> f64 {
        self.used.dominant_share_of(capacity) / if self.share.is_backup() { 1.0 } else { self.share.weight() }
    }
}

/// Every project's usage, at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct FairShareUsage {
    pub projects: HashMap<Project, ProjectUsage>,
    pub capacity: Usage,
    pub half_life: Span,
}

/// A project's parts, from 0 to 1, of some projects' recent use and of their shares.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Parts {
    pub used: f64,
    pub share: f64,
}

impl FairShareUsage {
    pub(crate) fn of(&self, project: &str) -> ProjectUsage {
        self.projects.get(project).copied().unwrap_or_default()
    }

    pub(crate) fn per_share(&self, project: &str) -> f64 {
        self.of(project).per_share(self.capacity)
    }

    pub(crate) fn parts<'p>(&self, projects: impl Iterator<Item = &'p Project>) -> BTreeMap<Project, Parts> {
        let mut all = BTreeMap::new();
        for project in projects {
            let ProjectUsage { share, used } = self.of(project);
            all.insert(project.clone(), Parts { used: used.dominant_share_of(self.capacity), share: share.weight() });
        }
        let used = all.values().map(|parts| parts.used).sum::<f64>().max(f64::MIN_POSITIVE);
        let shares = all.values().map(|parts| parts.share).sum::<f64>().max(f64::MIN_POSITIVE);
        for parts in all.values_mut() {
            parts.used /= used;
            parts.share /= shares;
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Cores;

    #[test]
    fn boincs_example_of_recent_use() {
        let day = Span::whole(86_400);
        let running = Resources { cpu: Cores::whole(400), ..Resources::default() };
        let start = Usage([100.0, 0.0, 0.0, 0.0]);
        let by_minutes = (0..1440).fold(start, |used, _| used.after(Span::whole(60), running, day.times(10)));
        for used in [start.after(day, running, day.times(10)), by_minutes] {
            assert_eq!(format!("{:.2}", used.0[0]), "120.09");
        }
    }
}
