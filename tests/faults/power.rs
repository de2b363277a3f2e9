//! The limits, judged by what tasks truly draw: the promise holds, and an excess that can be shed does not last.

use std::collections::BTreeMap;

use wattpack::engine::{Attempt, ShedMode};
use wattpack::host::Host;
use wattpack::power::{Scope, Trust};
use wattpack::units::{Span, Time, Watts};

use crate::judge::{Limits, Verdict, ensure};
use crate::scenario::{Scenario, true_watts};

/// Long enough for a reconnection, a slow meter, a warm-up and a task's grace, one after the other.
const MAX_EXCESS: Span = Span::whole(75);

/// What truly runs under one limit.
struct Covered<'a> {
    name: String,
    limit: Watts,
    idle: Watts,
    attempts: Vec<&'a Attempt>,
}

#[derive(Default)]
pub struct PowerJudge {
    /// A meter or a host has been out of reach, so that what ran there was known only by its figures.
    pub is_promise_void: bool,
    over_since: BTreeMap<String, Time>,
}

/// The cluster as it truly is.
pub struct Moment<'a> {
    pub scenario: &'a Scenario,
    pub limits: &'a Limits,
    pub hosts: Vec<&'a Host>,
    pub running: Vec<&'a Attempt>,
    pub now: Time,
}

impl Moment<'_> {
    fn watts(&self, attempt: &Attempt) -> Watts {
        true_watts(self.scenario.task(attempt.task.run, attempt.task.index))
    }

    fn draw(&self, covered: &Covered<'_>) -> Watts {
        covered.idle + covered.attempts.iter().map(|attempt| self.watts(attempt)).sum()
    }
}

impl PowerJudge {
    fn limits<'a>(moment: &Moment<'a>) -> Vec<Covered<'a>> {
        let under = |name: String, limit, hosts: Vec<&Host>, counts_idle: bool| Covered {
            name,
            limit,
            idle: hosts.iter().filter_map(|host| host.idle).filter(|_| counts_idle).sum(),
            attempts: moment
                .running
                .iter()
                .copied()
                .filter(|attempt| hosts.iter().any(|host| host.id == attempt.host))
                .collect(),
        };
        let mut limits = vec![under("the budget".into(), moment.limits.budget, moment.hosts.clone(), true)];
        for (attribute, values) in &moment.limits.groups.0 {
            for (value, &limit) in values {
                let group = Scope::Group { attribute: attribute.as_str().into(), value: value.as_str().into() };
                let hosts = moment.hosts.iter().copied().filter(|host| group.covers(host)).collect();
                limits.push(under(group.to_string(), limit, hosts, true));
            }
        }
        limits
            .extend(moment.hosts.iter().map(|&host| under(host.name.to_string(), host.total.watts, vec![host], false)));
        limits
    }

    /// As an attempt starts that was launched under these very limits.
    pub fn check_promise(&self, moment: &Moment<'_>, started: &Attempt) -> Verdict {
        let Some(allowed) = moment.scenario.allowed_overshoot.filter(|_| !self.is_promise_void) else { return Ok(()) };
        let limits = Self::limits(moment);
        // No margin can help a task that breaks a limit alone.
        let breaks_alone = |covered: &Covered<'_>| {
            covered.attempts.iter().any(|attempt| covered.idle + moment.watts(attempt) > covered.limit)
        };
        let is_hopeless = limits.iter().any(breaks_alone);
        for covered in limits.iter().filter(|covered| covered.attempts.contains(&started)) {
            let draw = moment.draw(covered);
            ensure!(
                is_hopeless || draw <= covered.limit.scaled(allowed),
                "the promise is broken as attempt {} starts: {} truly draws {draw} of {}",
                started.id,
                covered.name,
                covered.limit
            );
        }
        Ok(())
    }

    /// Once nothing goes wrong any more.
    pub fn check_shedding(&mut self, moment: &Moment<'_>) -> Verdict {
        let settings = &moment.scenario.settings;
        // A cap holds a limit in a way that tasks' own watts do not show, and declared figures hide an excess.
        if settings.powercap.is_some() || settings.trust == Trust::Declared {
            return Ok(());
        }
        for covered in Self::limits(moment) {
            let may_be_shed = |attempt: &&Attempt| {
                let task = moment.scenario.task(attempt.task.run, attempt.task.index);
                task.gang.is_none() && !task.at_most_once && (task.preemptible || settings.shedding == ShedMode::All)
            };
            if moment.draw(&covered) <= covered.limit.scaled(1.1) || !covered.attempts.iter().any(may_be_shed) {
                self.over_since.remove(&covered.name);
                continue;
            }
            let since = *self.over_since.entry(covered.name.clone()).or_insert(moment.now);
            ensure!(moment.now - since <= MAX_EXCESS, "{} stays over its limit, and nothing is shed", covered.name);
        }
        Ok(())
    }
}
