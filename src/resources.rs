//! What a task needs and a host has.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use crate::units::{Cores, Mib, Watts};

/// An amount of everything that tasks compete for on a host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    /// Processor cores.
    pub cpu: Cores,
    /// Memory.
    pub ram: Mib,
    /// Scratch space.
    pub disk: Mib,
    /// Power above idle.
    pub watts: Watts,
    /// Whole GPUs.
    pub gpus: u32,
    /// TCP ports.
    pub ports: u32,
}

/// One dimension of [`Resources`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Cpu,
    Ram,
    Gpus,
    Disk,
    Ports,
    Watts,
}

impl Resource {
    pub(crate) const ALL: [Self; 6] = [Self::Cpu, Self::Ram, Self::Gpus, Self::Disk, Self::Ports, Self::Watts];

    /// The amount of this resource, with its unit.
    pub(crate) fn describe(self, of: &Resources) -> String {
        let counted = |count, thing| format!("{count} {thing}{}", if count == 1 { "" } else { "s" });
        match self {
            Self::Cpu => of.cpu.to_string(),
            Self::Ram => format!("{} of RAM", of.ram),
            Self::Gpus => counted(of.gpus, "GPU"),
            Self::Disk => format!("{} of disk", of.disk),
            Self::Ports => counted(of.ports, "port"),
            Self::Watts => of.watts.to_string(),
        }
    }
}

macro_rules! each {
    ($left:expr, $right:expr, $amounts:path, $counts:path) => {
        Resources {
            cpu: $amounts($left.cpu, $right.cpu),
            ram: $amounts($left.ram, $right.ram),
            disk: $amounts($left.disk, $right.disk),
            watts: $amounts($left.watts, $right.watts),
            gpus: $counts($left.gpus, $right.gpus),
            ports: $counts($left.ports, $right.ports),
        }
    };
}

impl Resources {
    /// More than any task needs.
    pub const UNLIMITED: Self = Self {
        cpu: Cores::UNLIMITED,
        ram: Mib::UNLIMITED,
        disk: Mib::UNLIMITED,
        watts: Watts::UNLIMITED,
        gpus: u32::MAX,
        ports: u32::MAX,
    };

    /// Whether no amount is greater than that of `room`.
    pub fn fits_in(&self, room: &Self) -> bool {
        self.cpu <= room.cpu
            && self.ram <= room.ram
            && self.watts <= room.watts
            && self.gpus <= room.gpus
            && self.disk <= room.disk
            && self.ports <= room.ports
    }

    pub(crate) fn thousandths(&self, resource: Resource) -> i64 {
        match resource {
            Resource::Cpu => self.cpu.thousandths(),
            Resource::Ram => self.ram.thousandths(),
            Resource::Gpus => i64::from(self.gpus) * 1000,
            Resource::Disk => self.disk.thousandths(),
            Resource::Ports => i64::from(self.ports) * 1000,
            Resource::Watts => self.watts.thousandths(),
        }
    }

    /// The resource that `room` is shortest of, and the fraction of the need that it covers.
    pub(crate) fn scarcest_in(&self, room: &Self) -> Option<(Resource, f64)> {
        Resource::ALL
            .into_iter()
            .filter(|&resource| self.thousandths(resource) > room.thousandths(resource))
            .map(|resource| (resource, room.thousandths(resource) as f64 / self.thousandths(resource) as f64))
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The fraction of each resource of `whole`, in the order of [`Resource::ALL`].
    pub(crate) fn shares_of(&self, whole: &Self) -> [f64; Resource::ALL.len()] {
        Resource::ALL.map(|resource| self.thousandths(resource) as f64 / whole.thousandths(resource).max(1) as f64)
    }

    /// The largest fraction that it is of any resource of `whole`.
    pub fn dominant_share_of(&self, whole: &Self) -> f64 {
        self.shares_of(whole).into_iter().fold(0.0, f64::max)
    }

    /// The resources of `count` instances.
    pub fn times(self, count: u32) -> Self {
        let factor = i64::from(count);
        Self {
            cpu: self.cpu.times(factor),
            ram: self.ram.times(factor),
            disk: self.disk.times(factor),
            watts: self.watts.times(factor),
            gpus: self.gpus.saturating_mul(count),
            ports: self.ports.saturating_mul(count),
        }
    }

    /// How many times this fits in `room`.
    pub fn count_in(&self, room: &Self) -> u32 {
        let counts = Resource::ALL.map(|resource| room.thousandths(resource).checked_div(self.thousandths(resource)));
        counts.into_iter().flatten().min().and_then(|count| u32::try_from(count).ok()).unwrap_or(u32::MAX)
    }

    /// What is left after `other`. Each amount stops at zero.
    pub fn saturating_sub(self, other: Self) -> Self {
        self - self.each_min(other)
    }

    pub(crate) fn each_min(self, other: Self) -> Self {
        each!(self, other, Ord::min, Ord::min)
    }

    pub(crate) fn each_max(self, other: Self) -> Self {
        each!(self, other, Ord::max, Ord::max)
    }

    /// The same with other watts.
    pub fn with_watts(self, watts: Watts) -> Self {
        Self { watts, ..self }
    }
}

impl Add for Resources {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        each!(self, other, Add::add, u32::saturating_add)
    }
}

/// # Panics
///
/// If `other` does not fit in `self`. Use [`Resources::saturating_sub`] where that can happen.
impl Sub for Resources {
    type Output = Self;
    #[track_caller]
    fn sub(self, other: Self) -> Self {
        each!(self, other, Sub::sub, u32::strict_sub)
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    #[track_caller]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl std::iter::Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}
