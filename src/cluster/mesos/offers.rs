//! The offers that we hold, as Mesos wrote them, so that a launch can hand back their very entries.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::resources::Pool;
use super::{sandbox, wire};
use crate::engine::{Access, Offer, OfferId};
use crate::units::Watts;

#[derive(Default)]
pub(super) struct Book(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    held: HashMap<OfferId, Vec<wire::Resource>>,
    seen: BTreeMap<String, Sighting>,
}

/// What offers have shown of an agent, for when the master will not list its agents.
#[derive(Clone, Default)]
pub(super) struct Sighting {
    pub hostname: String,
    pub attributes: Vec<wire::Attribute>,
    pub most_watts: Watts,
}

impl Book {
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enter(&self, offer: wire::Offer, framework: &str) -> Offer {
        let pool = Pool::new(offer.resources.iter().cloned());
        let address = offer.url.as_ref().map(|url| url.address.ip().into()).unwrap_or_default();
        let access = Access { locator: sandbox::locator(&offer, framework).into(), address, ports: pool.ports() };
        let entered = Offer {
            id: offer.id.value.as_str().into(),
            host: offer.agent.value.as_str().into(),
            resources: pool.total(),
            maintenance: offer.downtime.as_ref().map(Into::into),
            access: Arc::new(access),
        };
        let mut pages = self.pages();
        pages.held.insert(entered.id.clone(), offer.resources);
        let seen = pages.seen.entry(offer.agent.value).or_default();
        let most_watts = seen.most_watts.max(entered.resources.watts);
        *seen = Sighting { hostname: offer.hostname, attributes: offer.attributes, most_watts };
        entered
    }

    /// Strikes offers out. Gives what they held, unless any of them was already gone.
    pub fn remove(&self, offers: &[OfferId]) -> Option<Pool> {
        let mut pages = self.pages();
        let removed: Vec<_> = offers.iter().map(|id| pages.held.remove(id)).collect();
        Some(Pool::new(removed.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten()))
    }

    pub fn void_offers(&self) {
        self.pages().held.clear();
    }

    pub fn lose_agent(&self, agent: &str) {
        self.pages().seen.remove(agent);
    }

    /// By agent id.
    pub fn sightings(&self) -> BTreeMap<String, Sighting> {
        self.pages().seen.clone()
    }
}
