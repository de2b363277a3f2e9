//! Offers, filters, SUPPRESS and REVIVE. A cycle looks only at the agents where something has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Agent, Contact};
use crate::engine::{Offer, OfferId};
use crate::resources::Resources;
use crate::units::{Cores, Mib, Span, Time};

const INTERVAL: Span = Span::whole(1);

#[derive(Default)]
pub(super) struct Allocator {
    stocks: Vec<Stock>,
    /// Agents to look at again when a filter ends.
    hidden: BTreeMap<Time, Vec<usize>>,
    changed: Vec<usize>,
    offers: HashMap<OfferId, (usize, Resources)>,
    offers_made: u64,
    suppressed: bool,
    next_cycle: Time,
    no_locator: Arc<str>,
}

struct Stock {
    /// Neither used nor on offer.
    free: Resources,
    /// What was refused, and until when.
    filters: Vec<(Resources, Time)>,
    /// Its place in `hidden`. Any other place that it has there is stale.
    hidden_until: Option<Time>,
}

impl Allocator {
    pub fn add(&mut self, free: Resources) {
        self.changed.push(self.stocks.len());
        self.stocks.push(Stock { free, filters: Vec::new(), hidden_until: None });
    }

    pub fn free(&mut self, agent: usize, freed: Resources) {
        self.stocks[agent].free += freed;
        self.changed.push(agent);
    }

    pub fn suppress(&mut self) {
        self.suppressed = true;
    }

    pub fn revive(&mut self, now: Time) {
        self.stocks.iter_mut().for_each(|stock| stock.filters.clear());
        self.changed.extend(std::mem::take(&mut self.hidden).into_values().flatten());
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
        if span == Span::ZERO {
            return self.free(agent, refused);
        }
        let (stock, until) = (&mut self.stocks[agent], now + span.max(INTERVAL));
        stock.free += refused;
        stock.filters.retain(|(earlier, end)| now < *end && !(*end <= until && earlier.fits_in(&refused)));
        stock.filters.push((refused, until));
        if stock.free == refused { self.hide(agent, until) } else { self.changed.push(agent) }
    }

    fn hide(&mut self, agent: usize, until: Time) {
        self.stocks[agent].hidden_until = Some(until);
        self.hidden.entry(until).or_default().push(agent);
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        let due = if self.changed.is_empty() { *self.hidden.keys().next()? } else { now };
        (!self.suppressed).then(|| if self.next_cycle >= due { self.next_cycle } else { on_the_beat(due) })
    }

    pub fn allocate(&mut self, now: Time, agents: &[Agent]) -> Vec<Offer> {
        if self.deadline(now).is_none_or(|due| now < due) {
            return Vec::new();
        }
        self.next_cycle = on_the_beat(Time(now.0 + 1));
        let mut changed = std::mem::take(&mut self.changed);
        for (until, agents) in self.hidden.extract_if(..=now, |_, _| true) {
            changed.extend(agents.into_iter().filter(|&agent| self.stocks[agent].hidden_until == Some(until)));
        }
        changed.sort_unstable();
        changed.dedup();
        // The first cycle offers every agent. A table of that size would miss the cache in all later ones.
        self.offers.shrink_to(2 * changed.len());
        changed.into_iter().filter_map(|number| self.offer(number, &agents[number], now)).collect()
    }

    fn offer(&mut self, number: usize, Agent { host, contact }: &Agent, now: Time) -> Option<Offer> {
        let resources = self.stocks[number].free;
        let worth_offering = resources.cpu >= Cores::from_thousandths(10) || resources.ram >= Mib::whole(32);
        if !worth_offering || !matches!(contact, Contact::Up | Contact::Silent) {
            return None;
        }
        let hides = |&&(refused, until): &&(Resources, Time)| now < until && resources.fits_in(&refused);
        if let Some(&(_, until)) = self.stocks[number].filters.iter().rfind(hides) {
            self.hide(number, until);
            return None;
        }
        self.offers_made += 1;
        let id: OfferId = self.offers_made.to_string().into();
        self.offers.insert(id.clone(), (number, std::mem::take(&mut self.stocks[number].free)));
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
