//! Holding caps on hosts, and lifting them again: at the end or, after a kill, at the next start.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Plan;
use super::daemon::Lease;
use super::limits::write_whole;
use super::plan::{fill, word_of};
use crate::host::{Host, HostId};
use crate::power::UNCAPPED;
use crate::text::{abridged, printable};
use crate::units::Span;

const LEASE: Span = Span::whole(30);
const RENEW_EVERY: Duration = Duration::from_secs(10);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Caps {
    plan: Arc<Plan>,
    debts: Arc<Debts>,
    wanted: HashMap<HostId, watch::Sender<f64>>,
    holders: JoinSet<()>,
}

/// A user's command sets a cap that does not lapse. So the one that lifts it is stored first, by the host's name.
struct Debts {
    path: PathBuf,
    commands: Mutex<BTreeMap<Arc<str>, String>>,
}

impl Debts {
    fn set(&self, host: &Arc<str>, lift: Option<String>) -> Result<(), String> {
        let mut commands = self.commands.lock().unwrap_or_else(PoisonError::into_inner);
        _ = if let Some(lift) = lift { commands.insert(host.clone(), lift) } else { commands.remove(host) };
        write_whole(&self.path, &*commands).map_err(|error| format!("{}: {error}", self.path.display()))
    }
}

impl Caps {
    pub fn new(plan: Arc<Plan>, state: &Path) -> Self {
        let debts = Arc::new(Debts { path: state.join("caps.json"), commands: Mutex::default() });
        Self { plan, debts, wanted: HashMap::new(), holders: JoinSet::new() }
    }

    /// Lifts the caps that an earlier process left. The caller must be the state folder's one writer.
    pub async fn lift_leftovers(&mut self) {
        let stored = std::fs::read(&self.debts.path).ok().and_then(|stored| serde_json::from_slice(&stored).ok());
        let leftovers: BTreeMap<Arc<str>, String> = stored.unwrap_or_default();
        self.debts.commands.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&leftovers);
        for (host, lift) in leftovers {
            let debts = self.debts.clone();
            self.holders
                .spawn(async move { warn_if_stuck(&host, run(&lift).await.and_then(|()| debts.set(&host, None))) });
        }
        self.lift_all().await;
    }

    /// `tell` hears of each outcome: the cap that the host has, or why it could not be set.
    pub fn set(&mut self, host: &Host, percent: f64, tell: impl Fn(Result<f64, String>) + Send + 'static) {
        let wanted = self.wanted.entry(host.id.clone()).or_insert_with(|| {
            let (wanted, orders) = watch::channel(UNCAPPED);
            self.holders.spawn(
                Holder { plan: self.plan.clone(), debts: self.debts.clone(), host: host.clone() }.hold(orders, tell),
            );
            wanted
        });
        wanted.send_replace(percent);
    }

    pub async fn lift_all(&mut self) {
        self.wanted.clear();
        while self.holders.join_next().await.is_some() {}
    }
}

fn warn_if_stuck(host: &str, lifted: Result<(), String>) {
    if let Err(cause) = lifted {
        tracing::warn!("the cap of {} could not be lifted: {cause}", printable(host));
    }
}

struct Holder {
    plan: Arc<Plan>,
    debts: Arc<Debts>,
    host: Host,
}

impl Holder {
    async fn hold(self, mut orders: watch::Receiver<f64>, tell: impl Fn(Result<f64, String>)) {
        // A cap that seemed to fail may have been set all the same.
        let (mut lease, mut may_be_capped): (Option<(f64, Instant)>, _) = (None, false);
        loop {
            let (percent, is_renewal) = match (tokio::time::timeout(RENEW_EVERY, orders.changed()).await, lease) {
                (Ok(Err(_)), _) => break,
                (Ok(Ok(())), _) => (*orders.borrow_and_update(), false),
                (Err(_), Some((percent, _))) => (percent, true),
                (Err(_), None) => continue,
            };
            let applied = self.apply(percent).await;
            may_be_capped = percent < UNCAPPED || may_be_capped && applied.is_err();
            if applied.is_ok() {
                lease = (percent < UNCAPPED && self.plan.cap_command.is_none()).then(|| (percent, Instant::now()));
            }
            if !is_renewal || applied.is_err() {
                tell(applied.map(|()| percent));
            }
            if lease.take_if(|(_, renewed)| renewed.elapsed() > LEASE.into()).is_some() {
                tell(Ok(UNCAPPED));
            }
        }
        if may_be_capped {
            warn_if_stuck(&self.host.name, self.apply(UNCAPPED).await);
        }
    }

    async fn apply(&self, percent: f64) -> Result<(), String> {
        let Some(template) = &self.plan.cap_command else {
            let request =
                self.plan.http.client.put(self.plan.cap_url(&self.host)?).json(&Lease { percent, seconds: LEASE });
            return self.plan.http.send(request).await.map(drop);
        };
        let command = |percent: f64| {
            let percent = format!("{percent:.2}");
            fill(template, |name| if name == "percent" { Some(&percent) } else { word_of(&self.host, name) })
        };
        if percent < UNCAPPED {
            self.debts.set(&self.host.name, Some(command(UNCAPPED)?))?;
        }
        run(&command(percent)?).await?;
        if percent < UNCAPPED { Ok(()) } else { self.debts.set(&self.host.name, None) }
    }
}

async fn run(line: &str) -> Result<(), String> {
    let mut command = tokio::process::Command::new("/bin/sh");
    // In a group of its own, so that Ctrl-C does not stop it from lifting a cap.
    command.args(["-c", line]).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let output =
        tokio::time::timeout(COMMAND_TIMEOUT, command.output()).await.map_err(|_| "its command did not end in 20 s")?;
    let output = output.map_err(|error| format!("its command cannot be started: {error}"))?;
    let said = abridged(String::from_utf8_lossy(&output.stderr).trim(), 200);
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("its command ended with {} {said}", output.status).trim_end().into())
    }
}
