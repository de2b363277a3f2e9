//! The scheduler of many runs, with its API and its page.

use std::sync::Arc;
use std::time::Duration;

use super::attach::{self, Attached, Ended, Endpoint};
use super::bind;
use super::feeds::Feeds;
use super::sleepers;

use crate::cluster::Identity;
use crate::config::{Config, Layers, tls};
use crate::driver::SchedulerHandle;
use crate::engine::{Engine, Event, Message, Saved, Settings, Status};
use crate::error::{Error, Result, usage};
use crate::placement::Policy;
use crate::scheduler::Scheduler;
use crate::service::{ADDRESS_FILE, ApiState, FetchClient, ServiceState, service_router};
use crate::store::{self, RunInfo, Store};
use crate::units::Span;
use crate::web::Listening;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7750";

/// A service that is listening, and has joined its cluster. Nothing starts until it is [served](Self::serve).
pub struct Service {
    attached: Attached,
    listening: Listening,
    api: Arc<ApiState>,
    state: Arc<ServiceState>,
    keep_runs: Option<Span>,
    url: String,
    description: String,
    is_in_the_clear: bool,
}

impl Service {
    /// Becomes the state folder's scheduler, and takes over its unfinished runs. Without a `policy`, the settings
    /// choose one.
    pub async fn start(config: &Config, policy: Option<Box<dyn Policy>>) -> Result<Self> {
        let options = config.layers.merged();
        let tls = tls(options.tls_cert.clone(), options.tls_key.clone())?;
        let servers = options.project_servers()?;
        let fetch = options.fetch_settings()?;

        config.layers.to_stored()?;
        options.recipients()?;
        let mut store = Store::open(&config.state)?;
        let clock = store.start_clock()?;
        let unfinished = store.unfinished_runs()?;
        let layers = layers_for(config, unfinished.first())?;
        let cluster_name = layers.cluster_name()?;
        let policy = policy.map_or_else(|| layers.policy(&layers.settings()?), Ok)?;
        let feeds = Feeds::read(layers.merged().feeds(policy.follows())?).await?;
        let mut cluster = layers.cluster(&config.state)?;
        let state =
            ServiceState::new(layers.bare_cluster(&config.state)?.into(), cluster_name.clone(), layers.to_stored()?);

        sleepers::check(config, &store, &layers)?;
        let (listener, address) = bind(options.listen.as_deref().unwrap_or(DEFAULT_ADDRESS))?;
        let endpoint = Endpoint::open(config, Some(state.clone()))?;
        let api = endpoint.api.clone();
        let router = service_router(api.clone(), endpoint.token.clone());
        let listening = Listening::on_port(listener, tls.as_ref(), router).map_err(Error::usage)?;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        std::fs::write(config.state.join(ADDRESS_FILE), format!("{url}\n")).map_err(Error::unusable)?;

        let identity = match (unfinished.first(), attach::identity(&mut store)?) {
            (Some(run), identity) => Identity { must_be_known: run.cluster != cluster_name, ..identity },
            // A stored id may be from another master. If its framework is on this one, its tag finds it.
            (None, identity) => Identity { framework: None, ..identity },
        };
        attach::join(&mut *cluster, &layers, identity, !unfinished.is_empty()).await?;
        sleepers::take_over(&mut store, &layers)?;
        let fetch_client = FetchClient::new(api.clone(), state.clone(), servers, &fetch);
        let saved = take_over(&mut store, &unfinished, &state)?;
        let mut engine = Engine::new(Settings { fetch, ..layers.settings()? }, policy, saved, clock.now());
        feeds.give_to(&mut engine, clock.now());
        let description = format!(
            "Serving {url} for {}, {}. Unfinished runs: {}",
            store::place(&cluster_name),
            attach::describe_budget(engine.status(), &layers),
            unfinished.len()
        );
        let mut attached = Attached::new(endpoint, Scheduler::new(engine, store), cluster, &layers, clock)?;
        attached.follow(feeds);
        attached.driver.post = Box::new(move |project, request| fetch_client.post(project, request));
        let is_in_the_clear = tls.is_none() && !address.ip().is_loopback();
        Ok(Self { attached, listening, api, state, keep_runs: options.keep_runs, url, description, is_in_the_clear })
    }

    /// Where its API and its page are.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A line on where it listens, its cluster and its budget.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Whether it listens beyond loopback without TLS, so that its token can be overheard.
    pub fn is_in_the_clear(&self) -> bool {
        self.is_in_the_clear
    }

    /// With whether its tasks are on Mesos.
    pub(crate) fn handle(&self) -> (SchedulerHandle, bool) {
        (self.attached.handle.clone(), self.attached.on_mesos)
    }

    /// Schedules until `interrupt` returns, as [`ActiveRun::wait`](super::ActiveRun::wait) does. Gives how many runs
    /// are left unfinished.
    pub async fn serve(
        self,
        mut interrupt: impl AsyncFnMut(),
        mut watch: impl FnMut(Status<'_>, &[Message]),
    ) -> Result<usize> {
        let Self { mut attached, listening, api, state, keep_runs, .. } = self;
        let clock = attached.driver.clock;
        let mut watch = |status: Status<'_>, messages: &[Message]| {
            watch(status, messages);
            state.watch(status, clock.now());
        };
        let pruning = keep_runs.map(|keep| tokio::spawn(keep_pruning(api, keep)));
        let served = serve_until_interrupted(&mut attached, &mut interrupt, &mut watch).await;
        if let Some(pruning) = pruning {
            pruning.abort();
        }
        let unfinished = attached.driver.status().runs().count();
        if unfinished == 0 && served.is_ok() {
            attached.finish(watch).await?;
        } else {
            attached.leave().await;
        }
        tokio::join!(attached.into_parts(), listening.close());
        served.map(|()| unfinished)
    }
}

/// A service reads its settings again at each start. But omitting a flag neither moves unfinished runs to another
/// cluster nor removes their limits.
fn layers_for(config: &Config, unfinished: Option<&RunInfo>) -> Result<Layers> {
    let mut layers = config.layers.clone();
    let Some(run) = unfinished else { return Ok(layers) };
    let then = Layers::of(run)?.merged();
    let now = layers.merged();
    if now.master.is_none() {
        layers.given.master = then.master;
    }
    if now.power_budget.is_none() && now.budget_schedule.is_none() {
        layers.given.power_budget = then.power_budget;
        layers.given.budget_schedule = then.budget_schedule;
    }
    layers.given.limits = now.limits.or(then.limits);
    layers.given.idle_watts = now.idle_watts.or(then.idle_watts);
    let cluster_name = layers.cluster_name()?;
    if cluster_name.is_empty() != run.cluster.is_empty() {
        return Err(usage!(
            "run {id} on {} is unfinished, and cannot move to {}: \
             finish it there, give it up with `wattpack cancel --run {id}{}`, or pass another --state",
            run.place(),
            store::place(&cluster_name),
            config.state_flag(),
            id = run.id,
        ));
    }
    Ok(layers)
}

fn take_over(store: &mut Store, unfinished: &[RunInfo], state: &ServiceState) -> Result<Saved> {
    if unfinished.is_empty() {
        store.commit(&attach::forget_idle_hosts(store, &state.cluster_name)?)?;
    }
    store.serve_unfinished(&state.cluster_name, &state.settings)?;
    let mut runs = Vec::new();
    for run in unfinished.iter().rev() {
        runs.push(store.load_run(run.id, &store.workload(run.id)?)?);
    }
    Ok(store.load(runs, &state.cluster_name)?)
}

async fn serve_until_interrupted(
    attached: &mut Attached,
    interrupt: &mut impl AsyncFnMut(),
    watch: &mut impl FnMut(Status<'_>, &[Message]),
) -> Result<()> {
    let is_any_complete = |status: Status<'_>| status.completed().next().is_some() && status.can_store();
    while attached.wait_until(is_any_complete, interrupt, &mut *watch).await? == Ended::Done {
        for run in attached.driver.status().completed().collect::<Vec<_>>() {
            tracing::info!("run {run} has ended: {}", attached.driver.status().counts(run).unwrap_or_default());
            attached.driver.handle(Event::Dismiss(run));
        }
    }
    attached.wind_down(interrupt, watch).await
}

async fn keep_pruning(api: Arc<ApiState>, keep: Span) {
    loop {
        if let Err(error) = api.prune(keep).await {
            tracing::warn!("old runs cannot be pruned: {error}");
        }
        tokio::time::sleep(Duration::from(keep).clamp(Duration::from_secs(1), Duration::from_secs(600))).await;
    }
}
