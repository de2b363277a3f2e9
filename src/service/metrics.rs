//! `/metrics`.

use super::Desk;
use super::desk::Answer;
use crate::engine::{Counts, Engine, ProjectStatus};
use crate::units::Watts;
use crate::web::Metrics;

/// Projects' names are users' text, so they are shown only `with_names`.
pub(super) async fn of(desk: &Desk, with_names: bool) -> Answer<Metrics> {
    desk.look(move |engine| gather(engine, with_names)).await
}

fn gather(engine: &Engine, with_names: bool) -> Metrics {
    let (mut metrics, power) = (Metrics::default(), engine.power());
    let instances = |of: fn(Counts) -> u32| {
        engine.runs().map(|(_, counts)| f64::from(of(counts))).fold(0.0, |sum, count| sum + count)
    };
    metrics.gauge("wattpack_ready", "1 while tasks can be started", f64::from(engine.is_ready()));
    metrics.gauge("wattpack_runs", "Unfinished runs", engine.runs().count() as f64);
    let states = [("waiting", instances(|counts| counts.waiting)), ("running", instances(|counts| counts.running))];
    metrics.gauges("wattpack_instances", "Instances of unfinished runs", "state", states);
    let ended = engine.attempts_ended().map(|(state, count)| (state.name(), count as f64));
    metrics.counters("wattpack_attempts", "Attempts that have ended since the start", "state", ended);
    metrics.gauge("wattpack_hosts", "Known hosts", engine.hosts().len() as f64);
    metrics.gauge("wattpack_hosts_without_reading", "Hosts whose meter is out", f64::from(power.hosts_without_reading));
    metrics.gauge("wattpack_hosts_capped", "Hosts under a cap", f64::from(power.capped_hosts));
    metrics.gauge("wattpack_budget_watts", "The budget in force", power.load.budget.map(Watts::as_f64));
    metrics.gauge("wattpack_measured_watts", "The cluster's draw by its meters", power.measured.map(Watts::as_f64));
    let load = power.load;
    let parts = [
        ("idle", load.idle),
        ("ours", load.ours),
        ("others", load.others),
        ("unlisted", load.unlisted),
        ("margin", load.margin),
    ];
    metrics.gauges(
        "wattpack_counted_watts",
        "What counts against the budget",
        "part",
        parts.map(|(part, watts)| (part, watts.as_f64())),
    );
    if with_names {
        let projects = engine.projects();
        let each =
            |part: fn(&ProjectStatus) -> f64| projects.iter().map(move |project| (&*project.project, part(project)));
        metrics.gauges(
            "wattpack_project_share_ratio",
            "A project's part of the shares",
            "project",
            each(|project| project.share_part),
        );
        metrics.gauges(
            "wattpack_project_use_ratio",
            "A project's part of the recent use",
            "project",
            each(|project| project.recent_part),
        );
    }
    metrics
}
