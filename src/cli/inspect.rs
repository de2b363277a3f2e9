//! `runs`, `status` and `why`.

use std::io::{self, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::attach::{how_to_go_on, state_flag};
use super::failure::{Exit, Failure};
use super::options::Context;
use super::{show, summary};
use crate::engine::{ProjectStatus, State, TaskStatus};
use crate::placement::RunId;
use crate::service::{Phase, RunList, RunView, Status, TaskView, Why};
use crate::store;
use crate::text::{abridged, printable, quoted};
use crate::units::energy;

const MOST_TASKS: usize = 50;
const MOST_ATTEMPTS: usize = 20;

/// The path of the run with this number, or else of the latest.
pub fn run_path(number: Option<RunId>) -> String {
    number.map_or_else(|| "runs/latest".into(), |number| format!("runs/{number}"))
}

pub async fn runs(context: &Context, before: Option<RunId>) -> Result<Exit, Failure> {
    let list: RunList =
        context.client()?.get("runs", &[("before", before), ("limit", Some(MOST_TASKS as u32))]).await?;
    let row = |run: &RunView| {
        let started = TimeZone::system().to_datetime(Timestamp::from_millisecond(run.started_ms.0).unwrap_or_default());
        let state = match run.state {
            Phase::Live => "live",
            Phase::Detached => "no scheduler",
            Phase::Ended => "ended",
        };
        [
            run.run.to_string(),
            abridged(&run.file, 50),
            started.strftime("%F %T").to_string(),
            state.into(),
            run.counts.to_string(),
        ]
    };
    show::result(context, &list, |out| {
        writeln!(out, "{}", show::table(["RUN", "FILE", "STARTED", "STATE", "INSTANCES"], list.runs.iter().map(row)))?;
        list.next_before.map_or(Ok(()), |before| writeln!(out, "For earlier ones: --before {before}"))
    })
}

pub async fn status(context: &Context, number: Option<RunId>) -> Result<Exit, Failure> {
    let status: Status = context.client()?.get(&format!("{}/status", run_path(number)), &()).await?;
    show::result(context, &status, |out| write_status(out, &status, context))
}

fn write_status(
    out: &mut dyn Write,
    Status { run, totals, ledger, projects, tasks }: &Status,
    context: &Context,
) -> io::Result<()> {
    let phase = match run.state {
        Phase::Live => "is live",
        Phase::Detached => "is unfinished and has no scheduler, so these figures are the last that were stored",
        Phase::Ended => "has ended",
    };
    writeln!(out, "Run {} of {} on {} {phase}", run.run, printable(&run.file), printable(store::place(&run.cluster)))?;
    writeln!(out, "Tasks:  {}", run.counts)?;
    run.power.iter().try_for_each(|power| writeln!(out, "Power:  {}", show::power(power)))?;
    summary::write_totals(out, totals, ledger)?;
    for host in run.unreachable_hosts.iter().map(|host| show::shell_word(host)) {
        writeln!(
            out,
            "{host} is unreachable, and its watts are counted. If it is off for good: wattpack forget {host}{}",
            state_flag(context)
        )?;
    }
    if projects.len() > 1 {
        writeln!(out, "\n{}", project_table(projects))?;
    }
    let mut tasks: Vec<_> = tasks.iter().collect();
    if tasks.len() > MOST_TASKS {
        // What has failed or runs is of more interest than what waits or is done.
        tasks.sort_by_key(|TaskView { status, .. }| {
            (status.counts.failed == 0, status.counts.running == 0, status.reasons.is_empty())
        });
    }
    let rows =
        tasks.iter().take(MOST_TASKS).map(|TaskView { status: TaskStatus { task, counts, reasons, .. }, energy_j }| {
            let [a, b, c, d, e] =
                [counts.finished, counts.running, counts.waiting, counts.failed, counts.not_run].map(|n| n.to_string());
            [
                abridged(task, 40),
                a,
                b,
                c,
                d,
                e,
                energy(*energy_j),
                reasons.first().map(|why| printable(&why.reason)).unwrap_or_default(),
            ]
        });
    writeln!(
        out,
        "\n{}",
        show::table(["TASK", "FINISHED", "RUNNING", "WAITING", "FAILED", "NOT RUN", "ENERGY", "WHY"], rows)
    )?;
    if tasks.len() > MOST_TASKS {
        writeln!(out, "and {} more, which --json lists", tasks.len() - MOST_TASKS)?;
    }
    match run.state {
        Phase::Detached if run.served => {
            writeln!(out, "\nTo go on: wattpack serve{}, with the flags that it had", state_flag(context))
        }
        Phase::Detached => writeln!(out, "\n{}", how_to_go_on(context, &run.file, !run.cluster.is_empty())),
        _ => Ok(()),
    }
}

fn project_table(projects: &[ProjectStatus]) -> String {
    let rows = projects.iter().map(|project| {
        let [share, recent, running] =
            [project.share_part, project.recent_part, project.running_part].map(|part| format!("{:.0}%", 100.0 * part));
        [
            abridged(&project.project, 40),
            if project.share.is_backup() { "backup".into() } else { share },
            recent,
            running,
            project.fetch.as_ref().map(|fetch| fetch.lines().join("\n")).unwrap_or_default(),
        ]
    });
    let fetch = if projects.iter().any(|project| project.fetch.is_some()) { "WORK FETCH" } else { "" };
    show::table(["PROJECT", "SHARE", "RECENT USE", "RUNNING", fetch], rows)
}

/// Without a task, it tells of the projects.
pub async fn why(context: &Context, number: Option<RunId>, task: Option<String>) -> Result<Exit, Failure> {
    #[derive(serde::Serialize, Deserialize)]
    struct Projects {
        projects: Vec<ProjectStatus>,
    }
    let client = context.client()?;
    let Some(task) = task else {
        let all: Projects = client.get("projects", &()).await?;
        return show::result(context, &all, |out| writeln!(out, "{}", project_table(&all.projects)));
    };
    let why: Why = client.get(&format!("{}/why", run_path(number)), &[("task", task)]).await?;
    show::result(context, &why, |out| write_why(out, &why))
}

fn write_why(out: &mut dyn Write, Why { status, attempts, project_status, .. }: &Why) -> io::Result<()> {
    writeln!(out, "{}: {}", quoted(&status.task), status.counts)?;
    let fate = if status.counts.waiting > 0 { "waiting" } else { "not run" };
    status.reasons.iter().try_for_each(|why| writeln!(out, "  {} {fate}: {}", why.count, printable(&why.reason)))?;
    if let Some(project) = project_status.as_ref().filter(|project| project.share_part < 1.0 || project.fetch.is_some())
    {
        writeln!(out, "\n{}", project_table(std::slice::from_ref(project)))?;
    }
    let mut attempts: Vec<_> = attempts.iter().collect();
    if attempts.len() > MOST_ATTEMPTS {
        attempts.reverse();
        attempts.sort_by_key(|attempt| attempt.state == State::Finished);
    }
    let rows = attempts.iter().take(MOST_ATTEMPTS).map(|attempt| {
        let took = attempt.end_s.map(|end| (end - attempt.start_s).to_string()).unwrap_or_default();
        let (instance, number) = (attempt.instance.to_string(), attempt.attempt.to_string());
        [
            instance,
            number,
            printable(&attempt.host),
            attempt.state.name().into(),
            took,
            energy(attempt.energy_j),
            abridged(&attempt.message, 200),
        ]
    });
    if !attempts.is_empty() {
        writeln!(
            out,
            "\n{}",
            show::table(["INSTANCE", "ATTEMPT", "HOST", "STATE", "TOOK", "ENERGY", "MESSAGE"], rows)
        )?;
    }
    if attempts.len() > MOST_ATTEMPTS {
        writeln!(out, "and {} more, which --json lists", attempts.len() - MOST_ATTEMPTS)?;
    }
    Ok(())
}
