//! Offers, filters, SUPPRESS and REVIVE. A cycle looks only at the agents where something has changed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Agent, Contact};
use crate::engine::{Offer, OfferId};
use crate::resources::Resources;
use crate::units::{Cores, Mib, Span, Time};

const INTERVAL: Span = Span::whole(1);

#[derive(Default)]
pub(super) struct Allocator {
    /// By agent: what is neither used nor on offer.
    free: Vec<Resources>,
    /// By agent: what was refused, and until when.
    filters: Vec<Vec<(Resources, Time)>>,
    /// When the filter that hides an agent ends.
    hidden: BTreeSet<(Time, usize)>,
    changed: Vec<usize>,
    offers: HashMap<OfferId, (usize, Resources)>,
    offers_made: u64,
    suppressed: bool,
    next_cycle: Time,
    no_locator: Arc<str>,
}

impl Allocator {
    pub fn add(&mut self, free: Resources) {
        self.changed.push(self.free.len());
        self.free.push(free);
        self.filters.push(Vec::new());
    }

    pub fn free(&mut self, agent: usize, freed: Resources) {
        self.free[agent] += freed;
        self.changed.push(agent);
    }

    pub fn suppress(&mut self) {
        self.suppressed = true;
    }

    pub fn revive(&mut self, now: Time) {
        self.filters.iter_mut().for_each(Vec::clear);
        self.changed.extend(std::mem::take(&mut self.hidden).into_iter().map(|(_, agent)| agent));
        (self.suppressed, self.next_cycle) = (false, now);
    }

    pub fn resubscribe(&mut self, now: Time) {
        self.withdraw(|_| true);
        (self.suppressed, self.next_cycle) = (false, now);
    }

    /// Takes back the offers of the chosen agents.
    pub fn withdraw(&mut self, chosen: impl Fn(usize) -> bool) -> Vec<OfferId> {
        let mut withdrawn: Vec<_> = self.offers.extract_if(|_, (agent, _)| chosen(*agent)).collect();
        withdrawn.sort_by(|a, b| a.0.cmp(&b.0));
        withdrawn.into_iter().map(|(id, (agent, resources))| (id, self.free(agent, resources)).0).collect()
    }

    /// Uses offers up. Gives their sum if all are valid and of `agent`.
    pub fn redeem(&mut self, agent: usize, offers: &[OfferId]) -> Option<Resources> {
        let found: Vec<_> = offers.iter().filter_map(|id| self.offers.remove(id)).collect();
        if found.len() == offers.len() && found.iter().all(|(of, _)| *of == agent) {
            return Some(found.into_iter().map(|(_, resources)| resources).sum());
        }
        found.into_iter().for_each(|(agent, resources)| self.free(agent, resources));
        None
    }

    pub fn decline(&mut self, offer: &OfferId, span: Span, now: Time) {
        if let Some((agent, resources)) = self.offers.remove(offer) {
            self.refuse(agent, resources, span, now);
        }
    }

    pub fn refuse(&mut self, agent: usize, refused: Resources, span: Span, now: Time) {
        self.free(agent, refused);
        if span > Span::ZERO {
            self.filters[agent].push((refused, now + span.max(INTERVAL)));
        }
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        let due = if self.changed.is_empty() { self.hidden.first()?.0 } else { now };
        (!self.suppressed).then(|| if self.next_cycle >= due { self.next_cycle } else { on_the_beat(due) })
    }

    pub fn allocate(&mut self, now: Time, agents: &[Agent]) -> Vec<Offer> {
        if self.deadline(now).is_none_or(|due| now < due) {
            return Vec::new();
        }
        self.next_cycle = on_the_beat(Time(now.0 + 1));
        let mut changed = std::mem::take(&mut self.changed);
        changed.extend(self.hidden.extract_if(..=(now, usize::MAX), |_| true).map(|(_, agent)| agent));
        changed.sort_unstable();
        changed.dedup();
        changed.into_iter().filter_map(|number| self.offer(number, &agents[number], now)).collect()
    }

    fn offer(&mut self, number: usize, Agent { host, contact }: &Agent, now: Time) -> Option<Offer> {
        let resources = self.free[number];
        let worth_offering = resources.cpu >= Cores::from_thousandths(10) || resources.ram >= Mib::whole(32);
        if !worth_offering || !matches!(contact, Contact::Up | Contact::Silent) {
            return None;
        }
        self.filters[number].retain(|(_, until)| now < *until);
        if let Some((_, until)) = self.filters[number].iter().rfind(|(refused, _)| resources.fits_in(refused)) {
            self.hidden.insert((*until, number));
            return None;
        }
        self.offers_made += 1;
        let id: OfferId = self.offers_made.to_string().into();
        self.offers.insert(id.clone(), (number, std::mem::take(&mut self.free[number])));
        Some(Offer {
            id,
            host: host.id.clone(),
            resources,
            maintenance: host.maintenance,
            locator: self.no_locator.clone(),
        })
    }
}

/// The first whole interval at or after `time`.
fn on_the_beat(time: Time) -> Time {
    let beat = INTERVAL.thousandths();
    Time((time.0 + beat - 1) / beat * beat)
}
