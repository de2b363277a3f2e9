//! `serve`: the scheduler of many runs, with its API and its page.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use super::attach::{self, Attached, Door, Waited, state_flag};
use super::failure::{Exit, Failure};
use super::options::{Context, Layers, both};
use super::progress::{Crier, say};
use crate::clock::Clock;
use crate::cluster::Identity;
use crate::driver::{DriveError, Line};
use crate::engine::{Engine, Event, Notice, Saved, Settings};
use crate::scheduler::Scheduler;
use crate::service::{ADDRESS_FILE, Courier, Intake, TOKEN_FILE, prune_until, service_router};
use crate::store::{self, RunInfo, Store};
use crate::text::quoted;
use crate::units::{Span, Time};
use crate::web::{Listening, Tls};

const USUAL_ADDRESS: &str = "127.0.0.1:7750";

/// A bare port is on loopback.
pub fn bind(address: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    let port = address.trim().trim_start_matches(':');
    let address = if port.parse::<u16>().is_ok() { format!("127.0.0.1:{port}") } else { address.trim().into() };
    let bound =
        TcpListener::bind(&address).and_then(|listener| listener.local_addr().map(|address| (listener, address)));
    bound.map_err(|error| {
        let message = format!("cannot listen on {}: {error}", quoted(&address));
        if error.kind() == std::io::ErrorKind::AddrInUse { Failure::unusable(message) } else { Failure::usage(message) }
    })
}

/// A service takes its settings anew at each start. But unfinished runs neither move nor lose their budget by a flag
/// that was left out.
fn settings_for(context: &Context, unfinished: Option<&RunInfo>) -> Result<Layers, Failure> {
    let (mut layers, Some(run)) = (context.layers.clone(), unfinished) else { return Ok(context.layers.clone()) };
    let (then, now) = (Layers::of(run)?.merged()?, layers.merged()?);
    if now.master.is_none() {
        layers.given.master = then.master;
    }
    if now.power_budget.is_none() && now.budget_schedule.is_none() {
        (layers.given.power_budget, layers.given.budget_schedule) = (then.power_budget, then.budget_schedule);
    }
    layers.given.idle_watts = now.idle_watts.or(then.idle_watts);
    if layers.place()?.is_empty() != run.cluster.is_empty() {
        let (place, state) = (layers.place()?, state_flag(context));
        let advice = format!(
            "finish it there, give it up with `wattpack cancel --run {}{state}`, or pass another --state",
            run.id
        );
        return Err(Failure::usage(format!(
            "run {} on {} is unfinished, and cannot move to {}: {advice}",
            run.id,
            run.place(),
            store::place(&place)
        )));
    }
    Ok(layers)
}

fn load(store: &mut Store, unfinished: &[RunInfo], intake: &Intake) -> Result<Saved, Failure> {
    if unfinished.is_empty() {
        store.forget_idle_hosts(&intake.place)?;
    }
    store.serve_unfinished(&intake.place, &intake.settings)?;
    let runs = unfinished
        .iter()
        .rev()
        .map(|run| store.load_run(run.id, &store.workload(run.id)?))
        .collect::<Result<_, _>>()?;
    Ok(store.load_with(runs, &intake.place)?)
}

pub async fn serve(context: &Context) -> Result<Exit, Failure> {
    let options = context.layers.merged()?;
    let tls = both(options.tls_cert.clone(), options.tls_key.clone(), "--tls-cert and --tls-key")?
        .map(|(chain, key)| Tls { chain, key });
    let (fetch, servers) = options.work_fetch()?;
    let (mut store, clock) = (Store::open(&context.state)?, Clock::start());
    let unfinished = store.runs(None, u32::MAX, true)?;
    let layers = settings_for(context, unfinished.first())?;
    let (place, mut cluster) = (layers.place()?, layers.cluster(&context.state)?);
    let intake = Intake {
        cluster: layers.bare_cluster(&context.state)?.into(),
        place: place.clone(),
        settings: layers.to_stored()?,
        pulse: Default::default(),
    };
    let (intake, (listener, address)) = (Arc::new(intake), bind(options.listen.as_deref().unwrap_or(USUAL_ADDRESS))?);

    let door = Door::open(context, Some(intake.clone()))?;
    let listening = Listening::on_port(listener, tls.as_ref(), service_router(door.desk.clone(), door.token.clone()))
        .map_err(Failure::usage)?;
    let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
    std::fs::write(context.state.join(ADDRESS_FILE), format!("{url}\n")).map_err(Failure::unusable)?;
    let identity = match (unfinished.first(), attach::identity(&mut store)?) {
        (Some(run), identity) => Identity { must_be_known: run.cluster != place, ..identity },
        // A stored id may be from another master. If its framework is on this one, its tag finds it.
        (None, identity) => Identity { framework: None, ..identity },
    };
    attach::join(&mut *cluster, &layers, identity).await?;
    let settings = Settings { fetch, ..layers.merged()?.settings(!place.is_empty())? };
    let engine = Engine::new(settings, layers.policy()?, load(&mut store, &unfinished, &intake)?, clock.now());
    say(format_args!(
        "Serving {url} for {}, {}. Unfinished runs: {}",
        store::place(&place),
        attach::budget_words(&engine, &layers)?,
        unfinished.len()
    ));
    say(format_args!("The token is in {}", context.state_as_typed().join(TOKEN_FILE).display()));
    if tls.is_none() && !address.ip().is_loopback() {
        say("Without --tls-cert, the token crosses the network in the clear, and whoever has it can run commands");
    }

    let pruning =
        options.keep_runs.map(|keep| tokio::spawn(keep_pruning(context.state.clone(), door.line.clone(), keep, clock)));
    let courier = Arc::new(Courier { desk: door.desk.clone(), intake: intake.clone(), servers });
    let mut attached = Attached::new(door, Scheduler::new(engine, store), cluster, !place.is_empty(), clock)?;
    attached.driver.post = Box::new(move |project, request| courier.post(project, request));
    let served = serve_until_stopped(&mut attached, &intake).await;
    pruning.inspect(|pruning| pruning.abort());
    let left = attached.engine().runs().count();
    if left == 0 && served.is_ok() {
        attached.finish().await?
    } else {
        attached.leave().await
    }
    tokio::join!(attached.into_parts(), listening.close());
    served?;
    say(if left == 0 {
        "Stopped".into()
    } else {
        format!("Stopped. The same command goes on with the unfinished runs: {left}")
    });
    Ok(Exit::Success)
}

async fn serve_until_stopped(attached: &mut Attached, intake: &Intake) -> Result<(), DriveError> {
    let (mut crier, clock) = (Crier::default(), attached.driver.clock);
    let mut watch = |engine: &Engine, notices: &[Notice]| {
        notices.iter().for_each(|notice| crier.tell(notice, clock.now()));
        intake.watch(engine, clock.now());
    };
    while attached.wait_until(|engine| engine.completed().next().is_some(), &mut watch).await? == Waited::Done {
        for run in attached.engine().completed().collect::<Vec<_>>() {
            attached.engine().counts(run).inspect(|counts| tracing::debug!("run {run} has ended: {counts}"));
            attached.driver.handle(Event::Dismiss(run));
        }
    }
    attached.wind_down(&mut watch).await
}

async fn keep_pruning(state: std::path::PathBuf, line: Line, keep: Span, clock: Clock) {
    loop {
        if let Err(error) = prune_until(&state, Some(&line), Time(clock.now().0 - keep.thousandths())).await {
            tracing::warn!("old runs cannot be pruned: {error}");
        }
        tokio::time::sleep(Duration::from(keep).clamp(Duration::from_secs(1), Duration::from_secs(600))).await;
    }
}
