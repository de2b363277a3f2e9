//! Staying subscribed for a whole run. Whenever a call or the stream is in doubt, the session subscribes anew, which
//! voids all offers. So no ACCEPT is ever repeated, and none that was lost can take effect later.

use std::time::{Duration, Instant};

use prost::Message;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::http::{Failure, Http};
use super::offers::Book;
use super::subscription::{Break, Caller, EventStream, Namesakes, Subscription};
use super::survey::Surveyor;
use super::wire::call::{self, Body, Kind};
use super::{Config, leader, status, task_info, wire};
use crate::cluster::{ClusterError, Identity};
use crate::engine::{Call, Ending, Event, Launch, OfferId, Report, Update};
use crate::units::Span;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

/// Acknowledgements have a lane of their own, so that a burst of them delays no launch.
pub(super) struct Lanes<T> {
    pub ordered: T,
    pub acknowledgements: T,
}

type Lane = UnboundedReceiver<(u64, Call)>;

pub(super) struct Session {
    config: Config,
    http: Http,
    identity: Mutex<Identity>,
    surveyor: Mutex<Surveyor>,
    book: Book,
    outbox: UnboundedSender<Event>,
}

impl Session {
    pub fn new(config: Config, http: Http, identity: Identity, outbox: UnboundedSender<Event>) -> Self {
        let (identity, surveyor) = (Mutex::new(identity), Mutex::new(Surveyor::new(&config)));
        Self { config, http, identity, surveyor, book: Book::default(), outbox }
    }

    /// The first subscription.
    pub async fn join(&self) -> Result<Subscription, ClusterError> {
        leader::first_contact(&self.config, || self.subscribe(true)).await
    }

    /// Ends once the lanes are closed and empty, and gives back the subscription for a last call.
    pub async fn run(
        self,
        mut subscription: Subscription,
        mut lanes: Lanes<Lane>,
    ) -> Result<Subscription, ClusterError> {
        let (mut number, mut backoff) = (0, FIRST_BACKOFF);
        loop {
            number += 1;
            let (Subscription { caller, stream }, began) = (&mut subscription, Instant::now());
            self.book.void_offers();
            self.emit(Event::Connected { framework: Some(caller.framework.clone()) });
            let calls = async {
                let ordered = self.send_all(caller, number, &mut lanes.ordered);
                tokio::try_join!(ordered, self.send_all(caller, number, &mut lanes.acknowledgements))
            };
            let broken = tokio::select! {
                biased;
                broken = self.receive_all(stream, &caller.framework) => broken,
                sent = calls => match sent {
                    Ok(_) => return Ok(subscription),
                    Err(failure) => failure.into(),
                },
            };
            // While our old stream is open, a new subscription would evict it as if it were a rival's.
            drop(subscription);
            self.emit(Event::Disconnected);
            let mut failure = self.absorb(broken).await;
            if began.elapsed() > LONGEST_BACKOFF {
                backoff = FIRST_BACKOFF;
            }
            let mut warned: Option<Instant> = None;
            subscription = loop {
                if let Failure::Fatal(error) = failure {
                    return Err(error);
                }
                if warned.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
                    tracing::warn!("not subscribed ({failure}); tasks run on while wattpack reconnects");
                    warned = Some(Instant::now());
                }
                tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                backoff = backoff.mul_f64(1.5).min(LONGEST_BACKOFF);
                match self.subscribe(false).await {
                    Ok(subscription) => break subscription,
                    Err(next) => failure = next,
                }
            };
            tracing::info!("subscribed again at {}", subscription.caller.master.root.authority());
        }
    }

    async fn subscribe(&self, first: bool) -> Result<Subscription, Failure> {
        let master = leader::find(&self.http, &self.config.address).await?;
        let mut identity = self.identity.lock().await.clone();
        if first || identity.framework.is_none() {
            let namesakes = Namesakes::find(&master, &self.config, &identity).await?;
            if identity.must_be_known && namesakes.ours.is_none() {
                return Err(Failure::Fatal(ClusterError::Usage(format!(
                    "the unfinished run was not started on {}: leave out --master to resume it where it was",
                    self.config.address
                ))));
            }
            if let Some(twin) = namesakes.twin {
                return Err(twin.refusal(&master, &self.config));
            }
            identity.framework = identity.framework.or(namesakes.ours);
        }
        let subscription = match Subscription::open(master, &self.config, &identity).await {
            Ok(subscription) => subscription,
            Err(broken) => return Err(self.absorb(broken).await),
        };
        let Caller { master, framework, .. } = &subscription.caller;
        let is_new = identity.framework.replace(framework.clone()).is_none();
        *self.identity.lock().await = Identity { must_be_known: false, ..identity.clone() };
        if is_new {
            // Two schedulers that start together each pass the first look. The later one gives way.
            let namesakes = Namesakes::find(master, &self.config, &identity).await?;
            if let Some(twin) = namesakes.twin.filter(|twin| twin.id < *framework) {
                let refusal = twin.refusal(master, &self.config);
                subscription.tear_down().await?;
                return Err(refusal);
            }
        }
        Ok(subscription)
    }

    /// Drops a retired id, so that the next subscription gets a new one.
    async fn absorb(&self, broken: Break) -> Failure {
        match broken {
            Break::Failed(failure) => failure,
            Break::Retired => {
                tracing::warn!("the master has removed our framework and killed its tasks: registering a new one");
                self.identity.lock().await.framework = None;
                self.emit(Event::Retired);
                Failure::Passing("the framework was removed".into())
            }
        }
    }

    fn emit(&self, event: Event) {
        // Nobody listens once the run is closing.
        let _ = self.outbox.send(event);
    }

    async fn receive_all(&self, stream: &mut EventStream, framework: &str) -> Break {
        use wire::event::Body::{Failure, Offers, Rescind, Update};
        loop {
            match stream.next().await {
                Err(broken) => return broken,
                Ok(Offers(batch)) => {
                    self.emit(Event::Offers(
                        batch.offers.into_iter().map(|offer| self.book.enter(offer, framework)).collect(),
                    ));
                }
                Ok(Rescind(rescind)) => {
                    let offer: OfferId = rescind.offer.value.into();
                    self.book.remove(std::slice::from_ref(&offer));
                    self.emit(Event::Rescinded(offer));
                }
                Ok(Update(update)) => self.emit(Event::Update(status::update(update.status))),
                Ok(Failure(wire::event::Failure { agent: Some(agent), executor: None })) => {
                    self.book.lose_agent(&agent.value);
                    self.emit(Event::HostLost(agent.value.into()));
                }
                Ok(_) => {}
            }
        }
    }

    async fn send_all(&self, caller: &Caller, number: u64, lane: &mut Lane) -> Result<(), Failure> {
        while let Some((meant_for, call)) = lane.recv().await {
            if meant_for == number {
                self.send(caller, call).await?;
            }
        }
        Ok(())
    }

    async fn send(&self, caller: &Caller, call: Call) -> Result<(), Failure> {
        let on_agent = |attempt, host: Option<_>| call::TaskOnAgent {
            task: task_info::task_id(attempt),
            agent: host.map(wire::Text::of),
        };
        let (kind, body) = match call {
            Call::Accept { offers, launches, refuse } => match self.accept(caller, &offers, &launches, refuse).await? {
                true => return Ok(()),
                false => (Kind::Decline, decline(&offers, Span::ZERO)),
            },
            Call::Decline { offers, refuse } => {
                self.book.remove(&offers);
                (Kind::Decline, decline(&offers, refuse))
            }
            Call::Suppress => (Kind::Suppress, None),
            Call::Revive => (Kind::Revive, None),
            Call::Acknowledge(receipt) => {
                (Kind::Acknowledge, call::Acknowledge::decode(receipt).ok().map(Body::Acknowledge))
            }
            Call::Kill { attempt, host } => (Kind::Kill, Some(Body::Kill(on_agent(attempt, host)))),
            Call::Reconcile(attempts) => {
                let tasks = attempts.into_iter().map(|(attempt, host)| on_agent(attempt, Some(host))).collect();
                (Kind::Reconcile, Some(Body::Reconcile(call::Reconcile { tasks })))
            }
            Call::Survey => {
                let survey =
                    self.surveyor.lock().await.survey(&caller.master, Some(&caller.framework), &self.book).await?;
                self.emit(Event::Surveyed(survey));
                return Ok(());
            }
            Call::Cap { .. } => return Ok(()),
            Call::Resubscribe => return Err(Failure::Passing("a launch is in doubt".into())),
        };
        if let Err(complaint) = caller.call(kind, body).await? {
            tracing::warn!("{} was refused: {complaint}", kind.as_str_name());
        }
        Ok(())
    }

    /// Says whether the master took the launches. If it did not, the engine has been told.
    async fn accept(
        &self,
        caller: &Caller,
        offers: &[OfferId],
        launches: &[Launch],
        refuse: Span,
    ) -> Result<bool, Failure> {
        let tasks = self.book.remove(offers).and_then(|mut pool| {
            launches.iter().map(|launch| task_info::build(launch, &mut pool, self.config.containerizer)).collect()
        });
        let (ending, message) = match tasks {
            None => (Ending::Dropped, "the offer was rescinded".into()),
            Some(tasks) => {
                let (kind, launch) =
                    (Some(call::operation::Kind::Launch.into()), Some(call::operation::Launch { tasks }));
                let offers = offers.iter().map(wire::Text::of).collect();
                let accept =
                    call::Accept { offers, operations: vec![call::Operation { kind, launch }], filter: filter(refuse) };
                match caller.call(Kind::Accept, Some(Body::Accept(accept))).await? {
                    Ok(()) => return Ok(true),
                    Err(complaint) => (Ending::Invalid, complaint),
                }
            }
        };
        for launch in launches {
            self.emit(Event::Update(Update::new(launch.attempt.id, Report::Ended(ending), &message)));
        }
        Ok(false)
    }
}

fn filter(refuse: Span) -> Option<call::Filter> {
    Some(call::Filter { refuse_seconds: Some(refuse.as_f64()) })
}

fn decline(offers: &[OfferId], refuse: Span) -> Option<Body> {
    Some(Body::Decline(call::Decline { offers: offers.iter().map(wire::Text::of).collect(), filter: filter(refuse) }))
}
