//! For a selector, the few sites that are worth a look: those that no other site which it admits is as good as.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use crate::placement::{Site, SiteLookup};
use crate::workload::Selector;

/// Where each task has a selector of its own, keeping every answer would only take memory.
const MAX_KEPT: usize = 4096;

pub(super) struct BestSites<'a> {
    pub lookup: SiteLookup<'a>,
    /// The best of all sites, then the best of the rest, and so on, as far as they have been needed.
    layers: Vec<Rc<[Site<'a>]>>,
    below_layers: Vec<Site<'a>>,
    /// By the address of a selector.
    kept: HashMap<usize, Rc<[Site<'a>]>>,
}

fn is_as_good(a: &Site<'_>, b: &Site<'_>) -> bool {
    b.room.fits_in(&a.room)
        && b.time_left <= a.time_left
        && a.host.class() == b.host.class()
        && a.power.is_as_good_as(b.power)
        && a.margins.held <= b.margins.held
        && a.margins.ceiling <= b.margins.ceiling.max(a.room.watts)
}

/// Those that no other is as good as, and the rest.
fn split_off_best<'a>(sites: impl Iterator<Item = Site<'a>>) -> (Vec<Site<'a>>, Vec<Site<'a>>) {
    let (mut best, mut rest) = (Vec::new(), Vec::new());
    for site in sites {
        if best.iter().any(|other| is_as_good(other, &site)) {
            rest.push(site);
        } else {
            rest.extend(best.extract_if(.., |other| is_as_good(&site, other)));
            best.push(site);
        }
    }
    (best, rest)
}

impl<'a> BestSites<'a> {
    pub(super) fn new(all: Vec<Site<'a>>) -> Self {
        let (layers, below_layers, kept) = Default::default();
        Self { lookup: SiteLookup::new(all), layers, below_layers, kept }
    }

    pub(super) fn all(&self) -> &[Site<'a>] {
        self.lookup.all()
    }

    /// It may have a few more than the best.
    pub(super) fn for_selector(&mut self, selector: &Arc<Selector>) -> Rc<[Site<'a>]> {
        let address = Arc::as_ptr(selector).addr();
        if let Some(best) = self.kept.get(&address) {
            return best.clone();
        }
        let best = match self.lookup.required_by(selector) {
            Some(sites) => {
                let sites = sites.into_iter().map(|at| self.all()[at]).filter(|site| selector.admits(site.host));
                split_off_best(sites).0.into()
            }
            None => self.top_layers(selector),
        };
        if self.kept.len() < MAX_KEPT {
            self.kept.insert(address, best.clone());
        }
        best
    }

    /// What a selector admits down to the first layer that it admits whole, since that is as good as all below it.
    fn top_layers(&mut self, selector: &Selector) -> Rc<[Site<'a>]> {
        let mut admitted = Vec::new();
        for depth in 0.. {
            let layer = self.layer(depth);
            let is_whole = layer.iter().all(|site| selector.admits(site.host));
            if is_whole && depth == 0 {
                return layer;
            }
            admitted.extend(layer.iter().filter(|site| is_whole || selector.admits(site.host)));
            if is_whole {
                break;
            }
        }
        admitted.into()
    }

    /// It is empty past the last.
    fn layer(&mut self, depth: usize) -> Rc<[Site<'a>]> {
        if depth == self.layers.len() {
            let sites = if depth == 0 { self.all() } else { &self.below_layers };
            let (best, rest) = split_off_best(sites.iter().copied());
            self.layers.push(best.into());
            self.below_layers = rest;
        }
        self.layers[depth].clone()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{hosts, workload};
    use crate::power::HostPower;

    #[test]
    fn every_site_that_a_selector_admits_is_matched_by_one_of_its_best() {
        let mut rng = Rng::with_seed(1);
        let host = |n| json!({"name": format!("n{n}"), "cpu": rng.u8(1..6), "ram": rng.u8(1..6), "attributes": {"rack": n % 4}});
        let hosts = hosts((0..40).map(host).collect());
        let mut best = BestSites::new(hosts.iter().map(|host| Site::empty(host, HostPower::UNGROUPED)).collect());
        let task = |_| {
            let names: Vec<_> = (0..rng.u8(1..20)).map(|_| format!("N{}", rng.u8(..40))).collect();
            let rack = format!("0{}", rng.u8(..4));
            let key = rng.choice(["avoid", "constraints"]).unwrap();
            json!({key: rng.choice([json!({"hostname": names}), json!({"rack": rack})]), "host": rng.choice(["", "", "n1"])})
        };
        for task in &workload((0..300).map(task).collect()).tasks {
            let found = best.for_selector(&task.selector);
            assert!(found.iter().all(|site| task.selector.admits(site.host)));
            let mut admitted = best.all().iter().filter(|site| task.selector.admits(site.host));
            assert!(admitted.all(|site| found.iter().any(|other| is_as_good(other, site))), "{:?}", task.selector);
        }
    }
}
