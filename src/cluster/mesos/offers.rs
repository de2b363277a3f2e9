//! The offers that we hold, as Mesos sent them, so that a launch can reuse their exact resource entries.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::resources::OfferedResources;
use super::{sandbox, wire};
use crate::engine::{Access, Offer, OfferId};
use crate::units::Watts;

#[derive(Default)]
pub(super) struct OfferBook(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    held: HashMap<OfferId, Vec<wire::Resource>>,
    seen: BTreeMap<String, SeenAgent>,
}

/// What offers have shown of an agent, for when the master will not list its agents.
#[derive(Clone, Default)]
pub(super) struct SeenAgent {
    pub hostname: String,
    pub attributes: Vec<wire::Attribute>,
    pub max_watts: Watts,
}

impl OfferBook {
    pub(super) fn enter(&self, offer: wire::Offer, framework: &str) -> Offer {
        let pool = OfferedResources::new(offer.resources.iter().cloned());
        let address = offer.url.as_ref().map(|url| url.address.ip().into()).unwrap_or_default();
        let access = Access { locator: sandbox::locator(&offer, framework).into(), address, ports: pool.ports() };
        let entered = Offer {
            id: offer.id.value.as_str().into(),
            host: offer.agent.value.as_str().into(),
            resources: pool.total(),
            maintenance: offer.downtime.as_ref().map(Into::into),
            access: Arc::new(access),
        };
        let mut contents = self.0.lock();
        contents.held.insert(entered.id.clone(), offer.resources);
        let seen = contents.seen.entry(offer.agent.value).or_default();
        let max_watts = seen.max_watts.max(entered.resources.watts);
        *seen = SeenAgent { hostname: offer.hostname, attributes: offer.attributes, max_watts };
        entered
    }

    /// Removes the offers. Returns their resources, or `None` if any of them was already gone.
    pub(super) fn remove(&self, offers: &[OfferId]) -> Option<OfferedResources> {
        let mut contents = self.0.lock();
        let removed: Vec<_> = offers.iter().map(|id| contents.held.remove(id)).collect();
        Some(OfferedResources::new(removed.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten()))
    }

    pub(super) fn void_offers(&self) {
        self.0.lock().held.clear();
    }

    pub(super) fn lose_agent(&self, agent: &str) {
        self.0.lock().seen.remove(agent);
    }

    /// By agent id.
    pub(super) fn seen_agents(&self) -> BTreeMap<String, SeenAgent> {
        self.0.lock().seen.clone()
    }
}
