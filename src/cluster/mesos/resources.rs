//! Mesos's lists of resource entries: adding them up, and carving a task's share out of them.

use std::ops::RangeInclusive;

use super::wire::{self, Resource};
use crate::host::MaintenanceWindow;
use crate::resources::Resources;
use crate::units::{Cores, Mib, Time, Watts};

/// Volumes, special disks and what can be revoked are left alone.
fn is_plain(entry: &Resource) -> bool {
    [&entry.special_disk, &entry.revocable, &entry.shared, &entry.provider].iter().all(|mark| mark.is_none())
}

/// Whether Mesos could offer an entry to `role`: it is unreserved, or reserved for that role or one above it.
pub(super) fn is_for(entry: &Resource, role: &str) -> bool {
    let below = |owner| role.strip_prefix(owner).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('/'));
    is_plain(entry) && entry.reservations.last().is_none_or(|reservation| below(reservation.role()))
}

fn amount(entry: &Resource) -> f64 {
    entry.scalar.map_or(0.0, |scalar| scalar.value)
}

fn port_ranges(entry: &Resource) -> impl Iterator<Item = RangeInclusive<u32>> {
    let ranges = entry.ranges.iter().filter(|_| entry.name == "ports").flat_map(|ranges| &ranges.ranges);
    ranges.map(|range| range.first.min(65_536) as u32..=range.last.min(65_535) as u32)
}

pub(super) fn add_up<'a>(entries: impl IntoIterator<Item = &'a Resource>) -> Resources {
    let mut sum = Resources::default();
    for entry in entries {
        match entry.name.as_str() {
            "cpus" => sum.cpu += Cores::nearest(amount(entry)),
            "mem" => sum.ram += Mib::nearest(amount(entry)),
            "disk" => sum.disk += Mib::nearest(amount(entry)),
            "watts" => sum.watts += Watts::nearest(amount(entry)),
            "gpus" => sum.gpus = sum.gpus.saturating_add(amount(entry) as u32),
            "ports" => {
                sum.ports =
                    port_ranges(entry).map(|range| range.size_hint().0 as u32).fold(sum.ports, u32::saturating_add)
            }
            _ => {}
        }
    }
    sum
}

/// The entries of an agent's offers that tasks can draw on.
pub(super) struct OfferedResources(Vec<Resource>);

impl OfferedResources {
    /// Reserved entries go first, which leaves the unreserved ones to other frameworks.
    pub(super) fn new(entries: impl IntoIterator<Item = Resource>) -> Self {
        let mut entries: Vec<_> = entries.into_iter().filter(is_plain).collect();
        entries.sort_by_key(|entry| entry.reservations.is_empty());
        Self(entries)
    }

    pub(super) fn total(&self) -> Resources {
        add_up(&self.0)
    }

    pub(super) fn ports(&self) -> Vec<RangeInclusive<u32>> {
        self.0.iter().flat_map(port_ranges).collect()
    }

    /// Copies of the entries that `claim` is taken from. The engine has chosen the `ports`, and gives none out twice.
    pub(super) fn take(&mut self, claim: Resources, ports: &[u32]) -> Option<Vec<Resource>> {
        if !claim.fits_in(&self.total()) {
            return None;
        }
        let mut taken = Vec::new();
        let scalars = [
            ("cpus", claim.cpu.thousandths()),
            ("mem", claim.ram.thousandths()),
            ("disk", claim.disk.thousandths()),
            ("watts", claim.watts.thousandths()),
            ("gpus", i64::from(claim.gpus) * 1000),
        ];
        for (name, mut wanted) in scalars {
            for entry in self.0.iter_mut().filter(|entry| entry.name == name) {
                let there = (amount(entry) * 1000.0).round() as i64;
                let part = wanted.min(there);
                if part > 0 {
                    let scalar = |thousandths| Some(wire::Scalar { value: thousandths as f64 / 1000.0 });
                    taken.push(Resource { scalar: scalar(part), ..entry.clone() });
                    entry.scalar = scalar(there - part);
                    wanted -= part;
                }
            }
        }
        for entry in &self.0 {
            let here: Vec<_> =
                ports.iter().filter(|port| port_ranges(entry).any(|range| range.contains(port))).collect();
            let range = |run: &[&u32]| wire::Range { first: (*run[0]).into(), last: (*run[run.len() - 1]).into() };
            let ranges: Vec<_> = here.chunk_by(|a, b| *a + 1 == **b).map(range).collect();
            taken.extend(
                (!ranges.is_empty()).then(|| Resource { ranges: Some(wire::Ranges { ranges }), ..entry.clone() }),
            );
        }
        Some(taken)
    }
}

impl From<&wire::Downtime> for MaintenanceWindow {
    fn from(downtime: &wire::Downtime) -> Self {
        let start = downtime.start.count / 1_000_000;
        Self { start: Time(start), end: downtime.length.map(|length| Time(start + length.count / 1_000_000)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(value: f64, owner: Option<&str>) -> Resource {
        let reservation = |role: &str| wire::resource::Reservation { role: Some(role.into()), ..Default::default() };
        let reservations = owner.map(reservation).into_iter().collect();
        Resource { name: "cpus".into(), scalar: Some(wire::Scalar { value }), reservations, ..Default::default() }
    }

    fn ports(ranges: &[(u64, u64)]) -> Resource {
        let ranges = ranges.iter().map(|&(first, last)| wire::Range { first, last }).collect();
        Resource { name: "ports".into(), kind: 1, ranges: Some(wire::Ranges { ranges }), ..Default::default() }
    }

    #[test]
    fn a_need_is_split_over_entries_with_reserved_ones_first() {
        let revocable = Resource { revocable: Some(Vec::new()), ..cpus(9.0, None) };
        let mut pool = OfferedResources::new([cpus(1.0, None), revocable, cpus(0.3, Some("ops"))]);
        let claim = Resources { cpu: Cores::nearest(0.5), ..Default::default() };
        assert_eq!(pool.take(claim, &[]).unwrap(), [cpus(0.3, Some("ops")), cpus(0.2, None)]);
        assert_eq!(pool.take(claim, &[]).unwrap(), [cpus(0.5, None)]);
        assert_eq!(pool.take(claim, &[]), None);
    }

    #[test]
    fn ports_come_from_the_entries_that_have_them() {
        let mut pool = OfferedResources::new([ports(&[(10, 10), (20, 22)]), ports(&[(30, 39)])]);
        assert_eq!((pool.ports(), pool.total().ports), (vec![10..=10, 20..=22, 30..=39], 14));
        let claim = Resources { ports: 4, ..Default::default() };
        assert_eq!(pool.take(claim, &[10, 20, 21, 30]).unwrap(), [ports(&[(10, 10), (20, 21)]), ports(&[(30, 30)])]);
    }

    #[test]
    fn a_reservation_serves_its_role_and_those_below() {
        let entry = cpus(1.0, Some("ops"));
        assert_eq!(["ops", "ops/batch", "opsx", "*"].map(|role| is_for(&entry, role)), [true, true, false, false]);
    }
}
