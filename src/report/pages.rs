//! The two pages. maud escapes every text that it is given.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::axis::{TimeAxis, percent};
use super::charts::Frame;
use super::digest::{Digest, MAX_FAILURES};
use super::task_energy::TaskEnergy;
use super::timeline::COLOURS;
use crate::history::{EnergyBreakdown, HostBreakdown, Totals};
use crate::power::{Footprint, LimitRecord, SignalKind};
use crate::text::{abridged, counted, natural, printable};
use crate::units::{Span, energy, energy_column};

pub(crate) const STYLE: &str = include_str!("style.css");

/// What a page is of.
#[derive(Default)]
pub(crate) struct Heading {
    pub title: String,
    /// In words, the policy first.
    pub settings: Vec<String>,
}

fn page(Heading { title, settings }: &Heading, body: Markup) -> String {
    let title = printable(title);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { h1 { (title) } @if !settings.is_empty() { p.note.settings { "Settings: " (printable(&settings.join(", "))) "." } } (body) }
        }
    };
    page.into_string()
}

pub(crate) fn run_page(heading: &Heading, digest: &Digest) -> String {
    let Digest { totals, outcomes, power, usage, timeline, tasks, time, signals, .. } = digest;
    let budget =
        totals.budget_at_peak.map_or_else(|| "with no budget".into(), |budget| format!("of a budget of {budget}"));
    let counts = outcomes.counts;
    let figures = [
        (
            "Finished",
            format!("{} of {}", counts.finished, counts.total()),
            format!("{} failed, {} not run", counts.failed, counts.not_run),
        ),
        match tasks.is_empty() {
            true => ("Time", totals.elapsed.to_string(), "in which nothing started".into()),
            false => ("Makespan", totals.makespan.to_string(), format!("mean completion {}", totals.mean_completion)),
        },
        ("Peak", totals.peak_watts.to_string(), budget),
        ("Energy", energy(totals.energy_j), format!("of which {} idle", energy(totals.idle_energy_j))),
    ];
    let footprint =
        [("Cost", totals.without_price_s), ("Carbon", totals.without_carbon_s)].into_iter().zip(SignalKind::BOTH);
    let footprint = footprint.filter_map(|((name, unknown), kind)| {
        let detail = unknown.filter(|&span| span > Span::ZERO).map(|span| format!("no figure is known for {span}"));
        Some((name, kind.describe(totals.footprint().of(kind)?), detail.unwrap_or_else(|| "with idle draw".into())))
    });
    let figures = figures.into_iter().chain(footprint);
    let body = html! {
        @if counts.open() > 0 { p.note { "This run has not ended: " (counts) "." } }
        @let exceeded = digest.limits.iter().filter(|record| record.was_exceeded());
        @if let Some(first) = exceeded.clone().next() {
            p.alarm { "Over a limit: " (first) @if let more @ 1.. = exceeded.count() - 1 { ", and " (more) " more" } "." }
        }
        @if let Some((first, rest)) = digest.late.split_first() {
            p.alarm { "Late: " (first) @if !rest.is_empty() { ", and " (counted(rest.len(), "more task")) " too" } "." }
        }
        @if let Some(earlier) = digest.breakdown.earlier { p.note { "This is a retry: " (earlier) "." } }
        .figures { @for (name, figure, detail) in figures { div { small { (name) } b { (figure) } small { (detail) } } } }
        @if !tasks.is_empty() {
            h2 { "Power" }
            p.note {
                @if totals.measured_peak_watts.is_some() { "Areas are what the tasks drew. Lines are the whole cluster by its meters, and by what was declared." }
                @else { "Computed" (totals.bases.describe().trim_start_matches(',')) ", with no meter." }
            }
            (power.legend())
            (power.chart(Frame { time: *time, max: power.ceiling() }, totals.makespan))
            (signals.charts(*time))
            (power.sleep(*time))
            (power.caps(*time))
            (limit_table(&digest.limits))
            h2 { "Hosts" }
            (timeline.draw(tasks))
            h2 { "Resources reserved" }
            p.note { "By what the tasks declare, whether or not they use it." }
            .multiples {
                @for usage in usage {
                    div {
                        h3 { (usage.name()) small { (format!(" {:.0}% of ", 100.0 * usage.mean_share())) (usage.describe_capacity()) " on average" } }
                        (usage.chart(*time))
                    }
                }
            }
            @for misdeclared in &digest.misdeclared { p.note { (misdeclared) "." } }
            h2 { "Energy by task" }
            (energy_table(digest))
            (breakdown_tables(&digest.breakdown))
        }
        h2 { "Failures" }
        (failure_table(digest))
    };
    page(heading, body)
}

/// Those that were exceeded come first.
fn limit_table(limits: &[LimitRecord]) -> Markup {
    const MAX_ROWS: usize = 100;
    let mut limits: Vec<_> = limits.iter().collect();
    limits.sort_by_key(|record| !record.was_exceeded());
    html! {
        @if !limits.is_empty() {
            h2 { "Limits" }
            .scroll { table {
                tr { th { "Limit" } th.number { "Peak" } th.number { "Limit at that time" } th.number { "Time over" } th {} }
                @for record in limits.iter().take(MAX_ROWS) { tr {
                    td { (abridged(&record.name, 80)) }
                    td.number { (record.peak_watts) }
                    td.number { (record.limit_watts) }
                    td.number { @if record.was_exceeded() { (record.over_s) } @else { "none" } }
                    td.bar {
                        @let width = percent(record.peak_watts.as_f64(), record.limit_watts.max(record.peak_watts).as_f64());
                        i class=(if record.was_exceeded() { "bad" } else { "ours" }) style={"width:" (width)} {}
                    }
                } }
            } }
            @if limits.len() > MAX_ROWS { p.note { (limits.len() - MAX_ROWS) " more are not listed." } }
        }
    }
}

fn energy_table(Digest { tasks, other_tasks: (others, rest), .. }: &Digest) -> Markup {
    let all = tasks.iter().map(|task| task.joules).sum::<f64>() + rest.joules;
    let max = tasks.first().map_or(0.0, |task| task.joules);
    let energy = energy_column([max, rest.joules]);
    let row = |name: String, task: &TaskEnergy, class: Option<String>| {
        html! {
            tr {
                td { (name) }
                td.number { (task.attempts) }
                td.number { (Span::nearest(task.seconds / task.attempts.max(1) as f64)) }
                td.number { (energy(task.joules)) (task.footprint.describe()) }
                td.number { (format!("{:.1}%", 100.0 * task.joules / all.max(1e-9))) }
                td.bar { @if let Some(class) = class { i class=(class) style={"width:" (percent(task.joules, max))} {} } }
            }
        }
    };
    html! {
        .scroll { table {
            tr { th { "Task" } th.number { "Attempts" } th.number { "Mean time" } th.number { "Energy above idle" } th.number { "Share" } th {} }
            @for (rank, task) in tasks.iter().enumerate() {
                (row(abridged(&task.name, 80), task, Some(if rank < COLOURS { format!("c{rank}") } else { "rest".into() })))
            }
            @if *others > 0 { (row(format!("{others} other tasks"), rest, None)) }
        } }
    }
}

fn breakdown_tables(EnergyBreakdown { projects, project_footprints, hosts, .. }: &EnergyBreakdown) -> Markup {
    const MAX_ROWS: usize = 100;
    let all = projects.values().sum::<f64>();
    let parts = |HostBreakdown { energy, other_runs_j, .. }: &HostBreakdown| {
        [energy.tasks_j, *other_runs_j, energy.idle_j, energy.other_j, energy.meter_j]
    };
    let sums =
        hosts.iter().map(parts).fold([0.0; 5], |sums, parts| std::array::from_fn(|part| sums[part] + parts[part]));
    let by_meter = energy_column(sums);
    let row = |name: String, parts: [f64; 5]| html! { tr { td { (name) } @for joules in parts { td.number { (by_meter(joules)) } } } };
    let energy = energy_column(projects.values().copied());
    let mut hosts: Vec<_> = hosts.iter().collect();
    hosts.sort_by_cached_key(|host| natural(&host.host));
    html! {
        @if projects.len() > 1 {
            h2 { "Energy by project" }
            .scroll { table {
                tr { th { "Project" } th.number { "Energy above idle" } th.number { "Share" } th {} }
                @for (project, &joules) in projects.iter().take(MAX_ROWS) {
                    tr { td { (abridged(project, 80)) } td.number { (energy(joules)) (project_footprints.get(project).copied().map(Footprint::describe).unwrap_or_default()) } td.number { (percent(joules, all)) } td.bar { i.ours style={"width:" (percent(joules, all))} {} } }
                }
            } }
        }
        @if !hosts.is_empty() {
            h2 { "Energy by meter" }
            .scroll { table {
                tr { th { "Host" } @for part in ["This run's tasks", "Other runs'", "Idle", "Other load", "The meter's total"] { th.number { (part) } } }
                @for host in hosts.iter().take(MAX_ROWS) { (row(abridged(&host.host, 60), parts(host))) }
                @if hosts.len() > 1 { (row(format!("All {} hosts", hosts.len()), sums)) }
            } }
        }
    }
}

fn failure_table(Digest { failures, outcomes, .. }: &Digest) -> Markup {
    let not_run = &outcomes.not_run[..outcomes.not_run.len().min(MAX_FAILURES)];
    let listed: u32 = failures.iter().map(|failed| failed.count).chain(not_run.iter().map(|task| task.count)).sum();
    let unlisted = (outcomes.counts.failed + outcomes.counts.not_run).saturating_sub(listed);
    html! {
        @if listed == 0 { p.note { "None." } } @else {
            .scroll { table {
                tr { th { "Task" } th.number { "Instances" } th { "Outcome" } th { "Cause" } }
                @for failed in failures {
                    tr { td { (abridged(&failed.first_task, 80)) @if failed.tasks > 1 { " and " (failed.tasks - 1) " more" } } td.number { (failed.count) } td { "failed, first on " (abridged(&failed.host, 60)) (failed.params.in_brackets()) } td { (abridged(&failed.message, 400)) } }
                }
                @for task in not_run {
                    tr { td { (abridged(&task.task, 80)) } td.number { (task.count) } td { "not run" } td { (abridged(&task.reason, 400)) } }
                }
            } }
        }
        @if unlisted > 0 { p.note { (unlisted) " more instances are not listed." } }
    }
}

type Measure<'a> = (&'static str, fn(&Totals) -> f64, &'a dyn Fn(f64) -> String);

pub(crate) fn comparison_page(heading: &Heading, runs: &[(String, Digest)]) -> String {
    let time = |seconds| Span::nearest(seconds).to_string();
    let energy = energy_column(runs.iter().map(|(_, digest)| digest.totals.energy_j));
    let mut measures: Vec<Measure<'_>> = vec![
        ("Makespan", |totals| totals.makespan.as_f64(), &time),
        ("Mean completion", |totals| totals.mean_completion.as_f64(), &time),
        ("Energy", |totals| totals.energy_j, &energy),
    ];
    let digests = || runs.iter().map(|(_, digest)| digest);
    if digests().any(|digest| digest.totals.cost.is_some()) {
        measures.push(("Cost", |totals| totals.cost.unwrap_or_default(), &|cost| SignalKind::Prices.describe(cost)));
    }
    if digests().any(|digest| digest.totals.carbon_g.is_some()) {
        measures.push(("Carbon", |totals| totals.carbon_g.unwrap_or_default(), &|grams| {
            SignalKind::Carbon.describe(grams)
        }));
    }
    let longest = digests().max_by_key(|digest| digest.totals.makespan);
    let axis = longest.map_or(TimeAxis { starts_at: None, length: Span::ZERO }, |digest| digest.time);
    let frame = Frame { time: axis, max: digests().map(|digest| digest.power.ceiling()).fold(0.0, f64::max) };
    let body = html! {
        .scroll { table.comparison {
            tr { th { "Policy" } @for (name, ..) in &measures { th { (name) } } th.number { "Peak" } th.number { "Finished" } }
            @for (label, Digest { totals, outcomes, .. }) in runs {
                tr {
                    td { (label) }
                    @for (_, measure, text) in &measures {
                        @let all = || digests().map(|digest| measure(&digest.totals));
                        @let verdict = over_best(measure(totals), all());
                        td.bar.best[verdict == "best"] {
                            (text(measure(totals))) " " small { (verdict) }
                            i style={"width:" (percent(measure(totals), all().fold(0.0, f64::max)))} {}
                        }
                    }
                    td.number { (totals.peak_watts) }
                    td.number { (outcomes.counts.finished) " of " (outcomes.counts.total()) }
                }
            }
        } }
        h2 { "Power, on the same scales" }
        @if let Some(first) = digests().next() { (first.power.legend()) }
        .multiples { @for (label, digest) in runs { div { h3 { (label) } (digest.power.chart(frame, digest.totals.makespan)) } } }
        @if let Some(longest) = longest { (longest.signals.charts(axis)) }
        @for (label, digest) in runs {
            details {
                summary { "Hosts and failures under " (label) }
                (digest.timeline.draw(&digest.tasks))
                @if !digest.outcomes.counts.are_all_finished() { (failure_table(digest)) }
            }
        }
    };
    page(heading, body)
}

/// How far a figure is above the least of `all`, such as "+12.5%".
pub(crate) fn over_best(figure: f64, all: impl Iterator<Item = f64>) -> String {
    let best = all.fold(figure, f64::min);
    match (figure > best, best > 0.0) {
        (true, true) => format!("+{:.1}%", 100.0 * (figure / best - 1.0)),
        (false, true) => "best".into(),
        (_, false) => "-".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures;
    use crate::placement::policies::{PolicyName, Tuning};
    use crate::simulation::{Simulation, Trial};

    #[test]
    fn pages_stay_small_at_100_000_tasks() {
        let tasks = (0..1000).map(|n| json!({"inst": 100, "cpu": 1 + n % 5, "runtime": 60 + n * 7 % 900})).collect();
        let workload = fixtures::workload(tasks);
        let hosts = fixtures::hosts(json!([{"name": "n", "count": 500, "cpu": 32}]));
        let simulation =
            Simulation::run(&workload, Trial::on(hosts), PolicyName::Optimize.build(Tuning::default()), drop);
        let digest = || Digest::of(&simulation.history()).unwrap();
        assert!(run_page(&Heading::default(), &digest()).len() < 1 << 20);
        assert!(comparison_page(&Heading::default(), &[(String::new(), digest())]).len() * 10 < 5_000_000);
    }
}
