//! Carrying the engine's requests to project servers, and their replies into the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::desk::Answer;
use super::{Desk, Intake, Refusal};
use crate::engine::{Delivery, Event, Run};
use crate::fetch::{MAX_REPLY_BYTES, Reply, Request, Terms};
use crate::scheduler::Scheduler;
use crate::store::{NewRun, Served, Store};
use crate::units::Time;
use crate::web::{Login, describe, read_body};
use crate::workload::Project;

/// A server that sends more than it is asked for cannot fill the scheduler's memory.
const MOST_OUTSTANDING: usize = 500_000;
const MOST_OUTSTANDING_BYTES: usize = 128 << 20;

pub struct Server {
    pub url: Url,
    pub login: Login,
    pub client: reqwest::Client,
    /// For a whole exchange.
    pub timeout: Duration,
    pub terms: Terms,
}

pub struct Courier {
    pub desk: Arc<Desk>,
    pub intake: Arc<Intake>,
    pub servers: BTreeMap<Project, Arc<Server>>,
}

impl Courier {
    /// Each exchange is a task of its own, so that a slow server delays nothing else.
    pub fn post(self: &Arc<Self>, project: Project, request: Request) {
        let (courier, Some(server)) = (self.clone(), self.servers.get(&project).cloned()) else { return };
        tokio::spawn(async move {
            if let Err(refusal) = courier.exchange(project.clone(), server, request).await {
                // A scheduler that is stopping needs no answer.
                let _ = courier.tell(project, Err(refusal.to_string())).await;
            }
        });
    }

    async fn exchange(&self, project: Project, server: Arc<Server>, request: Request) -> Answer<()> {
        #[derive(Serialize)]
        struct Body {
            request: String,
            #[serde(flatten)]
            content: Request,
        }
        let name = project.clone();
        let id = self.desk.change(move |scheduler, _| Ok(scheduler.store.request_id(&name)?)).await?;
        let post =
            server.login.sign(server.client.post(server.url.clone())).json(&Body { request: id, content: request });
        let late = |_| {
            Refusal::unavailable(format!("it did not answer within {}", humantime::format_duration(server.timeout)))
        };
        let deadline = Instant::now() + server.timeout;
        let response = timeout_at(deadline, post.send())
            .await
            .map_err(late)?
            .map_err(|error| Refusal::unavailable(describe(error)))?;
        let (confirms, body) =
            (response.status() == 200, timeout_at(deadline, read_body(response, MAX_REPLY_BYTES)).await);
        let taken = match body.map_err(late).and_then(|body| body.map_err(Refusal::unavailable)) {
            Ok(body) => self.take(project.clone(), server, body).await,
            Err(refusal) => Err(refusal),
        };
        match taken {
            Err(refusal) if confirms => {
                let delivery =
                    Delivery { complaint: Some(refusal.to_string()), is_unusable: true, ..Delivery::default() };
                self.tell(project, Ok(delivery)).await
            }
            taken => taken,
        }
    }

    async fn tell(&self, project: Project, reply: Result<Delivery, String>) -> Answer<()> {
        let tell = |scheduler: &mut Scheduler, now| {
            scheduler.engine.handle(Event::Reply(project, reply), now);
            Ok(())
        };
        self.desk.change(tell).await
    }

    /// Stores a reply, and hands it to the engine.
    async fn take(&self, project: Project, server: Arc<Server>, body: Vec<u8>) -> Answer<()> {
        let (intake, name) = (self.intake.clone(), project.clone());
        let (Reply { work, refused, retry_after, complaint }, mut run) =
            self.desk.read(move |store| read(store, &intake, &name, &server, &body)).await?;
        let intake = self.intake.clone();
        let take = move |Scheduler { engine, store, .. }: &mut Scheduler, now| {
            let served = Some(Served { key: None, origin: Some(&project) });
            let work = work.as_ref().map(|(source, workload)| {
                (NewRun { served, ..NewRun::of(source, &intake.place, &intake.settings, now) }, workload)
            });
            if let Some((id, run)) = store.take_reply(&project, work, &refused)?.zip(run.as_mut()) {
                (run.id, run.started) = (id, now);
            }
            let delivery = Delivery { run, refused, retry_after, complaint, is_unusable: false };
            engine.handle(Event::Reply(project.clone(), Ok(delivery)), now);
            Ok(())
        };
        self.desk.change(take).await
    }
}

/// With its run, which has yet to get an id.
fn read(
    store: &Store,
    intake: &Intake,
    project: &Project,
    server: &Server,
    body: &[u8],
) -> Answer<(Reply, Option<Box<Run>>)> {
    let mut unreadable = None;
    let seen = |name: &str| store.seen(project, name).map_err(|error| unreadable = Some(error)).ok().flatten();
    let reply = Reply::read(body, (project, &server.terms), |task| intake.cluster.objection(task), seen)?;
    unreadable.map_or(Ok(()), Err)?;
    let Some((source, workload)) = &reply.work else { return Ok((reply, None)) };
    let (tasks, bytes) = store.outstanding(project)?;
    if tasks + workload.tasks.len() > MOST_OUTSTANDING || bytes + source.text.len() > MOST_OUTSTANDING_BYTES {
        return Err(Refusal::bad(format!(
            "its reply would take the project past the limit of {MOST_OUTSTANDING} unfinished tasks or {} MiB of them",
            MOST_OUTSTANDING_BYTES >> 20
        )));
    }
    let mut run = Run::new(0, workload, Time::default());
    (run.learned, run.origin) = (store.learned(run.fingerprints())?, Some(project.clone()));
    Ok((reply, Some(Box::new(run))))
}
