//! `cancel`, `forget`, `budget` and `prune`, which go to a live scheduler or stand in for one.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::attach::{self, Attached, Door, Waited};
use super::failure::{Exit, Failure};
use super::inspect::run_path;
use super::options::{Context, Layers};
use super::progress::{Progress, say};
use super::show;
use crate::clock::Clock;
use crate::cluster::Identity;
use crate::engine::{Counts, Engine, Event, Notice, PowerStatus};
use crate::placement::RunId;
use crate::scheduler::Scheduler;
use crate::service::{Client, Command, Phase, RunList, RunView, Why};
use crate::store::{RunInfo, Store, StoreError};
use crate::text::quoted;
use crate::units::{Span, Watts};

/// How long `cancel` waits for a live run to stop its tasks. The run goes on trying after that.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize)]
struct Cancelled {
    run: RunId,
    task: Option<String>,
    state: Phase,
    #[serde(flatten)]
    counts: Counts,
}

/// Without a number, the one run that is unfinished.
async fn run_to_cancel(client: &Client, number: Option<RunId>) -> Result<RunView, Failure> {
    let RunList { mut runs, .. } = client.get("runs", &[("unfinished", "true"), ("limit", "2")]).await?;
    match (number, runs.len()) {
        (None, 2) => Err(Failure::usage("several runs are unfinished: pass --run N. `wattpack runs` lists them")),
        (None, 1) => Ok(runs.remove(0)),
        _ => Ok(client.get(&run_path(number), &()).await?),
    }
}

pub async fn cancel(context: &Context, number: Option<RunId>, task: Option<String>) -> Result<Exit, Failure> {
    let client = context.client()?;
    let RunView { run, state: before, .. } = run_to_cancel(&client, number).await?;
    if client.has_scheduler() {
        client.send(client.request(Method::POST, &format!("runs/{run}/cancel")).query(&[("task", &task)])).await?;
    } else if before != Phase::Ended && cancel_detached(context, run, task.clone()).await? == Waited::Interrupted {
        return Ok(Exit::Interrupted);
    }
    let began = Instant::now();
    let (view, counts) = loop {
        let view: RunView = client.get(&run_path(Some(run)), &()).await?;
        let counts = match &task {
            Some(task) => {
                client
                    .get::<Why>(&format!("runs/{run}/why"), &[("task", &**task), ("attempts", "0")])
                    .await?
                    .status
                    .counts
            }
            None => view.counts,
        };
        let settled = counts.running == 0 && view.counts.open() > 0;
        // The next `run` can start only once this one has let go of the state.
        let has_let_go = view.state != Phase::Live && (view.served || !context.client()?.has_scheduler());
        if has_let_go || settled || before == Phase::Ended || began.elapsed() > PATIENCE {
            break (view, counts);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    for host in &view.unreachable_hosts {
        say(format_args!("{} is unreachable: what ran there may still run, until it returns", quoted(host)));
    }
    if view.served && view.state == Phase::Detached && counts.running > 0 {
        say("Its tasks are stopped when `wattpack serve` is started again");
    }
    let subject = task.as_deref().map_or_else(|| format!("Run {run}"), quoted);
    let news = if before == Phase::Ended { "had already ended" } else { "is cancelled" };
    show::result(context, &Cancelled { run, task, state: view.state, counts }, |out| {
        writeln!(out, "{subject} {news}: {counts}")
    })
}

/// Becomes the store's writer, and stores what a command does to a run or, given none, to the latest.
fn apply(
    context: &Context,
    run: Option<RunId>,
    command: Option<Command>,
    clock: Clock,
) -> Result<(Scheduler, RunInfo, Layers), Failure> {
    Store::read(&context.state)?;
    let store = Store::open(&context.state)?;
    let run = store.run(run)?.ok_or_else(|| StoreError::Missing(context.state.clone()))?;
    let layers = context.layers.resuming(&run)?;
    let mut engine = attach::engine(&layers, store.load(run.id, &store.workload(run.id)?)?, clock)?;
    for event in command.map(|command| command.event(&engine)).transpose()?.into_iter().chain([Event::Hold]) {
        engine.handle(event, clock.now());
    }
    let mut scheduler = Scheduler::new(engine, store);
    scheduler.step(clock.now())?;
    if scheduler.is_saved() {
        Ok((scheduler, run, layers))
    } else {
        Err(Failure::unusable("the state cannot be written"))
    }
}

async fn cancel_detached(context: &Context, id: RunId, task: Option<String>) -> Result<Waited, Failure> {
    let clock = Clock::start();
    let (mut scheduler, run, layers) = apply(context, Some(id), Some(Command::Cancel { run: id, task }), clock)?;
    // Joining the cluster for one run of the service would disown the tasks of the others.
    if run.ended.is_some() || run.served {
        return Ok(Waited::Done);
    }
    let mut cluster = layers.cluster(&context.state)?;
    let unconfirmed = |failure: Failure| {
        failure.with_advice(
            "The cancellation is stored, but its tasks may still run: repeat this when the master is back. \
             If the cluster is gone for good, remove the state folder.",
        )
    };
    let identity =
        Identity { must_be_known: layers.place()? != run.cluster, ..attach::identity(&mut scheduler.store)? };
    cluster.open(identity).await.map_err(|error| unconfirmed(error.into()))?;
    let mut attached = Attached::new(Door::open(context, None)?, scheduler, cluster, !run.cluster.is_empty(), clock)?;
    let mut progress = Progress::new(clock, run.started);
    let watch = |engine: &Engine, notices: &[Notice]| progress.watch(engine, id, notices);
    let waited = attached.wait_until(|engine| engine.is_connected() && !engine.is_stopping(), watch).await;
    if matches!(waited, Ok(Waited::Done)) && attached.engine().is_complete(id) {
        attached.finish().await?;
    } else {
        attached.leave().await;
    }
    attached.into_parts().await;
    waited.map_err(|error| unconfirmed(error.into()))
}

pub async fn forget(context: &Context, host: String) -> Result<Exit, Failure> {
    let client = context.client()?;
    let power: PowerStatus = match client.has_scheduler() {
        true => client.json(client.request(Method::POST, "hosts/forget").query(&[("host", &host)])).await?,
        false => apply(context, None, Some(Command::Forget { host: host.clone() }), Clock::start())?.0.engine.power(),
    };
    show::result(context, &json!({"forgotten": host, "power": power}), |out| {
        writeln!(out, "{} is forgotten. Power: {}", quoted(&host), show::power(&power))
    })
}

/// What `budget` is given.
#[derive(Clone, Copy)]
pub struct NewBudget(Option<Watts>);

impl std::str::FromStr for NewBudget {
    type Err = crate::units::QuantityError;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (!text.eq_ignore_ascii_case("none")).then(|| text.parse()).transpose().map(Self)
    }
}

pub async fn budget(context: &Context, new: Option<NewBudget>) -> Result<Exit, Failure> {
    let client = context.client()?;
    let power: PowerStatus = match (client.has_scheduler(), new) {
        (true, None) => client.get("budget", &()).await?,
        (true, Some(NewBudget(watts))) => {
            client.json(client.request(Method::PUT, "budget").json(&json!({"watts": watts}))).await?
        }
        (false, _)
            if client.get::<RunList>("runs", &[("unfinished", "true"), ("limit", "1")]).await?.runs.is_empty() =>
        {
            return Err(Failure::usage("nothing is running here: for a new run, pass --power-budget"));
        }
        (false, _) => {
            apply(context, None, new.map(|NewBudget(watts)| Command::Budget(watts)), Clock::start())?.0.engine.power()
        }
    };
    show::result(context, &power, |out| {
        writeln!(out, "Power: {}", show::power(&power))?;
        let is_over = power.load.budget.is_some_and(|budget| power.load.total() > budget);
        if is_over { writeln!(out, "What runs goes on, and nothing starts until the budget has room") } else { Ok(()) }
    })
}

pub async fn prune(context: &Context, older_than: Span) -> Result<Exit, Failure> {
    let client = context.client()?;
    // Looking first makes no state folder where there is none.
    client.get::<RunList>("runs", &[("limit", 1)]).await?;
    let pruned: Value = client.json(client.request(Method::POST, "prune").query(&[("older_than", older_than)])).await?;
    show::result(context, &pruned, |out| writeln!(out, "Runs deleted: {}", pruned["pruned"]))
}
