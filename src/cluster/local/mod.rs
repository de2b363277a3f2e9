//! This machine as a cluster of one host. Each attempt runs under a [`keeper`], which outlasts its processes.

mod docker;
pub mod keeper;
mod machine;
mod pool;
mod processes;

use std::collections::HashMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use tokio::time::{Instant, sleep_until};

use self::keeper::{Job, News};
use self::machine::{Lease, Machine};
use self::pool::Pool;
use super::{Chunk, Cluster, ClusterError, Identity, Parting, Stream};
use crate::engine::{Attempt, AttemptId, Call, Ending, Event, Launch, Offer, Report, Survey, Update};
use crate::placement::RunId;
use crate::resources::Resources;
use crate::units::{Span, Time};
use crate::workload::Task;

const LOGS: &str = "logs";
const CHUNK_BYTES: u64 = 1 << 20;

/// Where a run's output is kept, in a state folder.
pub fn output_folder(state: &Path, run: RunId) -> PathBuf {
    state.join(format!("{LOGS}/run-{run}"))
}

pub struct Local {
    /// Where tasks run.
    directory: PathBuf,
    state: PathBuf,
    machine: Machine,
    pool: Pool,
    tag: String,
    leases: HashMap<AttemptId, Lease>,
    /// When the attempts of an earlier process were stopped.
    last_stop: Option<Time>,
    ready: Vec<Event>,
    offered: bool,
    suppressed: bool,
    refused: Option<(Resources, Instant)>,
}

impl Local {
    /// The program that calls this must first call [`keeper::serve_if_asked`].
    pub fn new(directory: PathBuf, state: PathBuf) -> Self {
        Self {
            machine: Machine::inspect(&directory),
            pool: Pool::new(state.join(LOGS).join(".keepers")),
            directory,
            state,
            tag: String::new(),
            leases: HashMap::new(),
            last_stop: None,
            ready: Vec::new(),
            offered: false,
            suppressed: false,
            refused: None,
        }
    }

    fn output_path(&self, attempt: &Attempt, stream: Stream) -> PathBuf {
        let Attempt { task, instance, number, .. } = attempt;
        output_folder(&self.state, task.run).join(format!(
            "task-{}/{instance}.{number}.{}",
            task.index + 1,
            stream.name()
        ))
    }

    fn start(&mut self, launch: &Launch) {
        let id = launch.attempt.id;
        let Some(lease) = self.machine.lease(launch.claim, launch.ports.clone()) else {
            return self.end(id, Ending::Dropped, "another program has taken its port".into());
        };
        let program = &launch.task.program;
        let mut job = Job {
            argv: Vec::new(),
            env: launch.variables(),
            directory: self.directory.clone(),
            output: Stream::BOTH.map(|stream| self.output_path(&launch.attempt, stream)),
            kill_grace: program.kill_grace,
            container: None,
        };
        if let Some(image) = &program.image {
            docker::wrap(&mut job, image, program, &lease, format!("wattpack-{}-{id}", self.tag));
        } else {
            job.argv = vec!["/bin/sh".into(), "-c".into(), program.shell_line().unwrap_or_default()];
            job.env.extend((!lease.gpus.is_empty()).then(|| ("CUDA_VISIBLE_DEVICES".into(), lease.gpus.join(","))));
        }
        self.leases.insert(id, lease);
        if let Err(error) = self.pool.start(id, job) {
            // If files or processes have run out, the end of another attempt will free some.
            self.end(id, if self.leases.len() > 1 { Ending::Dropped } else { Ending::LaunchFailed }, error.to_string());
        }
    }

    fn end(&mut self, attempt: AttemptId, ending: Ending, message: String) {
        if let Some(lease) = self.leases.remove(&attempt) {
            self.machine.release(lease);
        }
        self.ready.push(Event::Update(Update::new(attempt, Report::Ended(ending), message)));
    }

    /// An attempt that we do not have was an earlier process's, and died with it.
    fn disown(&mut self, attempt: AttemptId) {
        if !self.leases.contains_key(&attempt) {
            let update = Update::new(attempt, Report::Ended(Ending::Lost), "wattpack was stopped");
            self.ready.push(Event::Update(Update { at: self.last_stop, ..update }));
        }
    }

    fn refuse(&mut self, span: Span) {
        self.offered = false;
        self.refused = (span > Span::ZERO).then(|| (self.machine.free(), Instant::now() + span.into()));
    }

    fn offer(&mut self) -> Option<Event> {
        if self.refused.take_if(|(_, until)| Instant::now() >= *until).is_some() {
            self.machine.try_ports();
        }
        let resources = self.machine.free();
        self.refused.take_if(|(refused, _)| !resources.fits_in(refused));
        if self.offered || self.suppressed || self.refused.is_some() {
            return None;
        }
        self.offered = true;
        let host = self.machine.host.id.clone();
        Some(Event::Offers(vec![Offer {
            id: host.clone(),
            host,
            resources,
            maintenance: None,
            access: self.machine.access.clone(),
        }]))
    }

    fn take_in(&mut self, attempt: AttemptId, news: News) {
        match news {
            News::Started { .. } => self.ready.push(Event::Update(Update::new(attempt, Report::Running, ""))),
            News::Ended(ending, message) => self.end(attempt, ending, message),
        }
    }

    fn hosts(&self) -> Survey {
        Survey { hosts: vec![self.machine.host.clone()], ..Survey::default() }
    }
}

#[async_trait]
impl Cluster for Local {
    fn objection(&self, task: &Task) -> Option<String> {
        let program = &task.program;
        if !program.uris.is_empty() {
            Some("`uris` are fetched by Mesos agents: on this machine, fetch them in `cmd`".into())
        } else if program.image.is_some() {
            docker::trouble().map(|trouble| format!("`image` needs Docker on this machine, and {trouble}"))
        } else {
            (!program.volumes.is_empty()).then(|| "`volumes` need an `image` on this machine".into())
        }
    }

    async fn survey(&mut self) -> Result<Survey, ClusterError> {
        Ok(self.hosts())
    }

    async fn open(&mut self, identity: Identity) -> Result<(), ClusterError> {
        let logs = self.state.join(LOGS);
        DirBuilder::new().recursive(true).mode(0o700).create(&logs).map_err(unusable(&logs))?;
        let stopped = self.pool.outwait_earlier_keepers().await.map_err(unusable(&logs))?;
        self.last_stop = stopped.duration_since(UNIX_EPOCH).ok().map(|since| Time::default() + since.into());
        self.tag = identity.tag;
        self.ready.push(Event::Connected { framework: None });
        Ok(())
    }

    fn send(&mut self, call: Call) {
        match call {
            Call::Accept { launches, refuse, .. } => {
                launches.iter().for_each(|launch| self.start(launch));
                self.refuse(refuse);
            }
            Call::Decline { refuse, .. } => self.refuse(refuse),
            Call::Suppress => self.suppressed = true,
            Call::Revive => (self.suppressed, self.refused) = (false, None),
            Call::Kill { attempt, .. } => {
                self.pool.stop(attempt);
                self.disown(attempt);
            }
            Call::Reconcile(attempts) => {
                for (attempt, _) in attempts {
                    self.disown(attempt);
                    let alive = self.leases.contains_key(&attempt).then(|| Update::new(attempt, Report::Pending, ""));
                    self.ready.extend(alive.map(Event::Update));
                }
            }
            Call::Survey => self.ready.push(Event::Surveyed(self.hosts())),
            Call::Resubscribe => {
                self.offered = false;
                self.ready.push(Event::Connected { framework: None });
            }
            Call::Acknowledge(_) | Call::Cap { .. } => {}
        }
    }

    async fn events(&mut self) -> Result<Vec<Event>, ClusterError> {
        loop {
            while let Some((attempt, news)) = self.pool.try_news() {
                self.take_in(attempt, news);
            }
            let offer = self.offer();
            self.ready.extend(offer);
            if !self.ready.is_empty() {
                return Ok(std::mem::take(&mut self.ready));
            }
            let filter_ends =
                self.refused.map_or_else(|| Instant::now() + Duration::from_secs(3600), |(_, until)| until);
            tokio::select! {
                (attempt, news) = self.pool.news() => self.take_in(attempt, news),
                () = sleep_until(filter_ends) => {}
            }
        }
    }

    async fn close(&mut self, _: Parting) -> Result<(), ClusterError> {
        self.pool.dismiss().await;
        Ok(())
    }

    /// A file is made only once there is output, so a missing one is an empty stream.
    async fn output(&self, attempt: &Attempt, stream: Stream, offset: u64) -> Result<Option<Chunk>, ClusterError> {
        let path = self.output_path(attempt, stream);
        let read = |mut file: File| {
            let (mut data, size) = (Vec::new(), file.metadata()?.len());
            file.seek(SeekFrom::Start(offset.min(size)))?;
            file.take(CHUNK_BYTES).read_to_end(&mut data)?;
            Ok(Chunk { data, size })
        };
        match File::open(&path).and_then(read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Some(Chunk::default())),
            read => read.map(Some).map_err(unusable(&path)),
        }
    }
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> ClusterError {
    move |error| ClusterError::Unusable(format!("{}: {error}", path.display()))
}
