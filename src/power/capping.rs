//! Which hosts to cap, and how far: Elektron's two strategies, and one that works with the limits.

use serde::{Deserialize, Serialize};

use crate::units::{Span, Time, Watts};

/// Caps are in percent of the most that a host's processors may draw.
pub const UNCAPPED: f64 = 100.0;
const LOWEST_CAP: f64 = 12.5;
/// Elektron acts on a mean of five seconds, which takes this long to show a change.
const SETTLING: Span = Span::whole(6);
/// `auto` takes at most this part of what a host's tasks draw, and aims this far below a limit.
const MAX_CUT: f64 = 0.8;
const ALLOWANCE: f64 = 0.005;

/// How hosts are chosen for a cap.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Hold the limits where admission alone has not, by slowing the lowest priority first
    Auto,
    /// Over --hi-threshold, halve the hottest host. Under --lo-threshold, free the last one capped
    Extrema,
    /// The same, in steps to 50, 25 and 12.5%
    ProgExtrema,
}

/// When and how hosts are capped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Powercap {
    /// How hosts are chosen.
    pub strategy: Strategy,
    /// Elektron's thresholds, on the cluster's mean draw.
    pub high: Watts,
    /// The draw under which they uncap.
    pub low: Watts,
}

impl Powercap {
    /// With Elektron's usual thresholds.
    pub fn new(strategy: Strategy) -> Self {
        Self { strategy, high: Watts::whole(700), low: Watts::whole(400) }
    }
}

/// A host that has a working meter and can be capped.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CappableHost {
    pub cap: f64,
    pub capped_at: Time,
    /// Of its last few readings.
    pub mean: f64,
    /// What it would draw without a cap, and what it would without our tasks.
    pub demand: f64,
    pub base: f64,
    /// The watts that a cap of 100% is thought to stand for.
    pub full: f64,
    /// The highest among our tasks there.
    pub priority: i32,
}

/// What the whole cluster draws.
#[derive(Debug, Clone)]
pub(crate) struct ClusterDraw {
    /// Over the last few readings.
    pub mean: Watts,
    pub has_all_readings: bool,
    /// The narrower limits first.
    pub overloads: Vec<Overload>,
}

/// A limit that would be exceeded with no cap.
#[derive(Debug, Clone)]
pub(crate) struct Overload {
    pub demand: f64,
    pub limit: f64,
    /// The places of its hosts among those that can be capped.
    pub hosts: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Capper {
    plan: Powercap,
    settled: Time,
}

impl Capper {
    pub(crate) fn new(plan: Powercap) -> Self {
        Self { plan, settled: Time::default() }
    }

    pub(crate) fn note_change(&mut self, now: Time) {
        self.settled = now + SETTLING;
    }

    /// New caps in percent, by the place of each host in `hosts`.
    pub(crate) fn decide(&self, hosts: &[CappableHost], cluster: &ClusterDraw, now: Time) -> Vec<(usize, f64)> {
        let Powercap { strategy, high, low } = self.plan;
        let where_cap = |holds: fn(f64) -> bool| (0..hosts.len()).filter(move |&host| holds(hosts[host].cap));
        let hottest = |holds| where_cap(holds).rev().max_by(|&a, &b| hosts[a].mean.total_cmp(&hosts[b].mean));
        let uncapped = |cap| cap >= UNCAPPED;
        let capped = |cap| cap < UNCAPPED;
        let change = match strategy {
            Strategy::Auto => return caps_to_hold(hosts, &cluster.overloads),
            _ if now < self.settled => None,
            Strategy::Extrema if cluster.mean > high => hottest(uncapped).map(|host| (host, 50.0)),
            Strategy::ProgExtrema if cluster.mean >= high => {
                hottest(uncapped).or_else(|| hottest(|cap| cap > LOWEST_CAP)).map(|host| (host, hosts[host].cap / 2.0))
            }
            _ if cluster.mean >= low || !cluster.has_all_readings => None,
            Strategy::Extrema => {
                where_cap(capped).max_by_key(|&host| hosts[host].capped_at).map(|host| (host, UNCAPPED))
            }
            Strategy::ProgExtrema => where_cap(capped)
                .min_by(|&a, &b| hosts[a].cap.total_cmp(&hosts[b].cap))
                .map(|host| (host, 2.0 * hosts[host].cap)),
        };
        change.into_iter().collect()
    }
}

/// The caps that must change for every limit to hold.
fn caps_to_hold(hosts: &[CappableHost], overloads: &[Overload]) -> Vec<(usize, f64)> {
    let mut cuts = vec![0.0; hosts.len()];
    for overload in overloads {
        cut(hosts, overload, &mut cuts);
    }
    let mut changes = Vec::new();
    for (place, (&CappableHost { cap, demand, full, .. }, cut)) in hosts.iter().zip(cuts).enumerate() {
        let wanted = if cut > 0.0 { (UNCAPPED * (demand - cut) / full).clamp(1.0, 99.0) } else { UNCAPPED };
        // A cap tightens at once, and eases only when that is worth a call.
        if wanted < cap - 0.1 || wanted > cap + 2.0 || wanted == UNCAPPED && cap < UNCAPPED {
            changes.push((place, (wanted * 10.0).floor() / 10.0));
        }
    }
    changes
}

/// Adds to `cuts` what one limit still needs, from the lowest priorities. Within one, every host gives the same part,
/// as that costs least speed.
fn cut(hosts: &[CappableHost], overload: &Overload, cuts: &mut [f64]) {
    let already: f64 = overload.hosts.iter().map(|&host| cuts[host]).sum();
    let mut watts = (overload.demand - (1.0 - ALLOWANCE) * overload.limit - already).max(0.0);
    let mut order = overload.hosts.clone();
    order.sort_by_key(|&host| hosts[host].priority);
    let spare = |host: usize, cut: f64| (MAX_CUT * (hosts[host].demand - hosts[host].base) - cut).max(0.0);
    for level in order.chunk_by(|&a, &b| hosts[a].priority == hosts[b].priority) {
        let all: f64 = level.iter().map(|&host| spare(host, cuts[host])).sum();
        let part = (watts / all.max(1e-9)).min(1.0);
        watts = (watts - all).max(0.0);
        for &host in level {
            cuts[host] += part * spare(host, cuts[host]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(cap: f64, mean: f64, priority: i32) -> CappableHost {
        CappableHost { cap, capped_at: Time(mean as i64), mean, demand: 300.0, base: 100.0, full: 400.0, priority }
    }

    fn elektron(strategy: Strategy, caps: [f64; 3], mean: i64, is_complete: bool) -> Vec<(usize, f64)> {
        let hosts = [host(caps[0], 200.0, 0), host(caps[1], 300.0, 0), host(caps[2], 100.0, 0)];
        let cluster = ClusterDraw { mean: Watts::whole(mean), has_all_readings: is_complete, overloads: Vec::new() };
        Capper::new(Powercap::new(strategy)).decide(&hosts, &cluster, Time(0))
    }

    #[test]
    fn extrema_halves_the_hottest_and_frees_the_last() {
        assert_eq!(elektron(Strategy::Extrema, [100.0, 50.0, 100.0], 701, true), [(0, 50.0)]);
        assert_eq!(elektron(Strategy::Extrema, [50.0, 100.0, 50.0], 399, true), [(0, 100.0)]);
        for (caps, mean, is_complete) in
            [([100.0; 3], 700, true), ([50.0; 3], 999, true), ([50.0; 3], 400, true), ([50.0; 3], 0, false)]
        {
            assert_eq!(elektron(Strategy::Extrema, caps, mean, is_complete), []);
        }
    }

    #[test]
    fn prog_extrema_goes_by_halves() {
        assert_eq!(elektron(Strategy::ProgExtrema, [50.0, 50.0, 100.0], 700, true), [(2, 50.0)]);
        assert_eq!(elektron(Strategy::ProgExtrema, [25.0, 12.5, 50.0], 700, true), [(0, 12.5)]);
        assert_eq!(elektron(Strategy::ProgExtrema, [12.5; 3], 700, true), []);
        assert_eq!(elektron(Strategy::ProgExtrema, [50.0, 100.0, 25.0], 399, true), [(2, 50.0)]);
    }

    #[test]
    fn auto_takes_from_the_lowest_priority_first_and_evenly() {
        let hosts = [host(100.0, 300.0, 5), host(100.0, 300.0, 0), host(60.0, 240.0, 0)];
        assert_eq!(caps_to_hold(&hosts, &[over(200.0, &[0, 1, 2])]), [(1, 50.0), (2, 50.0)]);
        assert_eq!(caps_to_hold(&hosts, &[over(360.0, &[0, 1, 2])]), [(0, 65.0), (1, 35.0), (2, 35.0)]);
        assert_eq!(caps_to_hold(&hosts, &[]), [(2, 100.0)]);
    }

    fn over(watts: f64, hosts: &[usize]) -> Overload {
        Overload { demand: watts, limit: 0.0, hosts: hosts.into() }
    }

    #[test]
    fn a_group_is_capped_on_its_own_hosts_and_that_counts_for_the_budget_too() {
        let hosts = [host(100.0, 300.0, 5), host(100.0, 300.0, 0)];
        assert_eq!(caps_to_hold(&hosts, &[over(100.0, &[0]), over(100.0, &[0, 1])]), [(0, 50.0)]);
        assert_eq!(caps_to_hold(&hosts, &[over(100.0, &[0]), over(140.0, &[0, 1])]), [(0, 50.0), (1, 65.0)]);
    }
}
