//! The parts of the live page that show the cluster. maud escapes every text that it is given.

use std::collections::VecDeque;

use maud::{Markup, html};

use super::selection::Selection;
use super::widgets::{Prompt, bar, button};
use crate::engine::{Consumption, Counts, PowerStatus, ProjectStatus, Status};
use crate::history::PowerStep;
use crate::power::{Scope, Signals, UNCAPPED};
use crate::report::{self, TimeAxis};
use crate::service::state::PowerMoment;
use crate::service::{HostList, HostView};
use crate::text::{abridged, counted};
use crate::units::{Span, Time, Watts, energy};
use crate::workload::RunId;

const HOSTS_PER_PAGE: usize = 40;
const MAX_ALARMS: usize = 10;
const MAX_LIMITS: usize = 100;
const MAX_PROJECTS: usize = 100;
const FORECAST_SHOWN: Span = Span::whole(24 * 3600);

pub(super) struct Overview {
    pub power: PowerStatus,
    pub is_ready: bool,
    pub runs: Vec<Counts>,
    pub oldest_run: Option<RunId>,
    pub projects: Vec<ProjectStatus>,
    pub hosts: Vec<HostView>,
    pub host_count: usize,
    pub consumption: Consumption,
    pub wall_time: Time,
    pub signals: Signals,
}

impl Overview {
    pub(super) fn of(status: Status<'_>, hosts_from: usize) -> Self {
        Self {
            power: status.power(),
            is_ready: status.is_ready(),
            runs: status.runs().map(|(_, counts)| counts).collect(),
            oldest_run: status.runs().next().map(|(run, _)| run),
            projects: status.projects(),
            hosts: HostList::page(status, hosts_from, HOSTS_PER_PAGE).hosts,
            consumption: status.consumption,
            host_count: status.hosts().len(),
            wall_time: status.wall_time(),
            signals: status.signals().clone(),
        }
    }
}

pub(super) fn figures(Overview { power, is_ready, runs, host_count, consumption, .. }: &Overview) -> Markup {
    let sum = |of: fn(&Counts) -> u32| runs.iter().map(|counts| u64::from(of(counts))).sum::<u64>().to_string();
    let budget = power.load.budget.map_or_else(|| "with no budget".into(), |budget| format!("of a budget of {budget}"));
    let measured = power.measured.map(|watts| format!("; {} measured", watts.in_whole_watts())).unwrap_or_default();
    let figures = [
        ("Power counted", power.load.total().in_whole_watts(), budget + &measured),
        (
            "Running",
            sum(|counts| counts.running),
            if power.paused > 0 { format!("instances, {} paused", power.paused) } else { "instances".into() },
        ),
        ("Energy", energy(consumption.joules), "since the service started, with idle draw".into()),
        ("Waiting", sum(|counts| counts.waiting), format!("in {}", counted(runs.len(), "unfinished run"))),
        (
            "Hosts",
            host_count.to_string(),
            format!(
                "{} asleep, {} capped, {} without a reading",
                power.sleeping_hosts, power.capped_hosts, power.hosts_without_reading
            ),
        ),
    ];
    let exceeded: Vec<_> = power.limits.iter().filter(|limit| limit.exceeded).collect();
    html! {
        @for limit in exceeded.iter().take(MAX_ALARMS) { p.alarm role="alert" { (limit) "." } }
        @if exceeded.len() > MAX_ALARMS { p.alarm { (exceeded.len() - MAX_ALARMS) " more limits are exceeded." } }
        @if !is_ready { p.alarm { "Nothing can start: the scheduler is not subscribed, or cannot write its state." } }
        .figures { @for (name, figure, detail) in figures { div { small { (name) } b { (figure) } small { (detail) } } } }
    }
}

pub(super) fn power(moments: &VecDeque<PowerMoment>, overview: &Overview) -> Markup {
    let began = moments.front().map(|moment| moment.at).unwrap_or_default();
    let draw = |&PowerMoment { at, load, measured, sleeping_hosts }: &PowerMoment| {
        let step = PowerStep {
            from: at - began,
            tasks: load.ours + load.margin,
            idle: load.idle,
            others: load.others + load.unlisted,
            budget: load.budget,
            ..PowerStep::default()
        };
        (step, measured, sleeping_hosts)
    };
    let length = moments.back().map(|moment| moment.at - began).unwrap_or_default();
    let past = TimeAxis { starts_at: Some(overview.wall_time - length), length };
    let ahead = TimeAxis { starts_at: Some(overview.wall_time), length: FORECAST_SHOWN };
    html! {
        h2 { "Power " small { "in the last " (length) } }
        (report::power_chart(moments.iter().map(draw), past, &overview.signals))
        @if !overview.signals.is_empty() {
            h2 { "The next 24 hours" }
            (report::SignalSeries::of(&overview.signals, ahead).charts(ahead))
        }
    }
}

pub(super) fn limits(power: &PowerStatus) -> Markup {
    html! {
        @if power.limits.iter().any(|limit| limit.name != Scope::Cluster.limit_name() || limit.ends_in_s.is_some()) {
            h2 { "Limits" }
            .scroll { table #limits {
                tr { th { "Limit" } th { "Draw" } th {} }
                @for limit in power.limits.iter().take(MAX_LIMITS) { tr {
                    td { (abridged(&limit.name, 60)) }
                    td.part {
                        @let most = limit.limit_watts.unwrap_or(Watts::UNLIMITED);
                        (bar(limit.draw_watts.as_f64() / most.as_f64().max(1e-3), if limit.exceeded { "bad" } else { "ours" }))
                        (limit.draw_watts.in_whole_watts())
                        @if limit.limit_watts.is_some() { " of " (most.in_whole_watts()) }
                    }
                    td { @if let Some(left) = limit.ends_in_s { "for " (left) " more" } }
                } }
            } }
        }
    }
}

pub(super) fn projects(projects: &[ProjectStatus]) -> Markup {
    let part = |label, part: f64, class| html! { td.part data-label=(label) { (bar(part, class)) (format!("{:.0}%", 100.0 * part)) } };
    html! {
        @if !projects.is_empty() {
            h2 { "Projects" }
            .scroll { table.cards #projects {
                tr { th { "Project" } th { "Share" } th { "Recent use" } th { "Running now" } th { @if projects.iter().any(|project| project.fetch.is_some()) { "Work fetch" } } }
                @for project in projects.iter().take(MAX_PROJECTS) {
                    tr {
                        td.title { (abridged(&project.project, 60)) @if project.share.is_backup() { small { " backup" } } }
                        (part("Share", project.share_part, "idle")) (part("Recent use", project.recent_part, "ours")) (part("Running now", project.running_part, "ours"))
                        td { @for line in project.fetch.iter().flat_map(|fetch| fetch.lines()) { div { (line) } } }
                    }
                }
            } }
        }
    }
}

pub(super) fn hosts(Overview { hosts, host_count, .. }: &Overview, view: Selection, is_admin: bool) -> Markup {
    let first = view.hosts_from.unwrap_or(0);
    let from = |hosts_from| Selection { hosts_from, ..view }.link();
    let of = |label, used: f64, total: f64| html! { td.part data-label=(label) { (bar(used / total, "ours")) (format!("{} of {}", (used * 10.0).round() / 10.0, total.round())) } };
    html! {
        h2 { "Hosts" }
        .scroll { table.cards #hosts {
            tr { th { "Host" } th { "State" } th { "Cores reserved" } th { "RAM reserved (GiB)" } th.number { "Counted" } th.number { "Measured" } th {} }
            @for host in hosts {
                tr {
                    td.title { (abridged(&host.host, 60)) }
                    td {
                        (host.describe_state())
                        @if host.cap_percent < UNCAPPED { ", capped to " (host.cap_percent) "%" }
                        @if let Some(trouble) = &host.meter_trouble { ", no reading: " (abridged(trouble, 200)) }
                    }
                    (of("Cores reserved", host.used.cpu.as_f64(), host.total.cpu.as_f64()))
                    (of("GiB reserved", host.used.ram.as_f64() / 1024.0, host.total.ram.as_f64() / 1024.0))
                    td.number data-label="Counted" { (host.counted_watts.in_whole_watts()) }
                    td.number data-label="Measured" { @if let Some(watts) = host.measured_watts { (watts.in_whole_watts()) } }
                    td.actions { @if is_admin {
                        @let (name, verb) = if host.drained { ("Undrain", "undrain") } else { ("Drain", "drain") };
                        (button(name, &format!("hosts/{verb}"), &[("host", &host.host)], Prompt::None))
                    } }
                }
            }
        } }
        p.links {
            @if first > 0 { a href=(from(None)) { "First hosts" } }
            @if first.saturating_add(HOSTS_PER_PAGE) < *host_count { a href=(from(Some(first + HOSTS_PER_PAGE))) { "Next hosts" } }
        }
    }
}
