//! A local search for vector bin packing.
//!
//! An item that is left over is put where it pushes out the least weight, in up to two other items. Items gain weight
//! for as long as they are left over, so the awkward ones come to be placed first and the easy ones fit around them.
//! The RNG is seeded and the effort is counted in steps, so the same input always gives the same packing.

use fastrand::Rng;

use crate::resources::{Resource, Resources};

/// Amounts as small integers, padded so that a comparison is two vector instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Amounts([i32; 8]);

impl Amounts {
    const ZERO: Self = Self([0; 8]);

    fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    fn minus(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] - other.0[lane]))
    }

    fn fits_in(self, room: Self) -> bool {
        room.minus(self).0.into_iter().fold(0, |signs, left| signs | left) >= 0
    }
}

#[derive(Debug, Clone, Copy)]
struct Item {
    need: Amounts,
    size: f32,
    weight: f32,
    /// It may not be pushed out before this turn.
    settled_until: u32,
    number: u32,
}

#[derive(Debug, Clone)]
struct Bin {
    free: Amounts,
    items: Vec<Item>,
    number: usize,
}

/// Putting an item in a bin, and what that pushes out.
#[derive(Clone, Copy)]
struct Move {
    cost: f32,
    bin: usize,
    /// The items that are pushed out, the later one first.
    out: [Option<usize>; 2],
}

pub(super) struct Packer<F> {
    bins: Vec<Bin>,
    left_over: Vec<Item>,
    /// By the numbers of an item and a bin.
    allows: F,
    rng: Rng,
    turn: u32,
    steps_left: i64,
    /// The bin of each item, in the last packing that had them all.
    best: Vec<Option<usize>>,
}

impl<F: Fn(usize, usize) -> bool> Packer<F> {
    /// `items` are needs, each with the bin that it starts in, if any. `rooms` are of the bins when empty.
    pub(super) fn new(items: &[(Resources, Option<usize>)], rooms: &[Resources], allows: F, steps: i64) -> Self {
        let total: Resources = items.iter().map(|(need, _)| *need).sum();
        // Needs round up and rooms round down, where amounts are too large to be exact.
        let units = Resource::ALL.map(|resource| 1 + (total.thousandths(resource) >> 29));
        let amounts = |of: Resources, round_up: i64| {
            let mut lanes = Amounts::ZERO;
            for ((lane, resource), unit) in lanes.0.iter_mut().zip(Resource::ALL).zip(units) {
                *lane = ((of.thousandths(resource).min(1 << 62) + round_up * (unit - 1)) / unit).min(1 << 30) as i32;
            }
            lanes
        };
        let capacity: Resources = rooms.iter().copied().sum();
        let scarcity = total.shares_of(&capacity);
        // A resource counts for more the scarcer it is.
        let size = |need: &Resources| {
            need.shares_of(&capacity)
                .into_iter()
                .zip(scarcity)
                .map(|(share, scarcity)| share * scarcity.powi(2))
                .sum::<f64>()
        };
        let mean = size(&total).max(f64::MIN_POSITIVE) / items.len() as f64;

        let bins =
            rooms.iter().enumerate().map(|(number, &room)| Bin { free: amounts(room, 0), items: Vec::new(), number });
        let mut bins: Vec<_> = bins.collect();
        let mut left_over = Vec::new();
        for ((need, bin), number) in items.iter().zip(0..) {
            let size = (size(need) / mean).powf(1.5) as f32;
            let item = Item { need: amounts(*need, 1), size, weight: size, settled_until: 0, number };
            match bin.map(|bin| &mut bins[bin]).filter(|bin| item.need.fits_in(bin.free)) {
                Some(bin) => bin.put(item),
                None => left_over.push(item),
            }
        }
        let best = items.iter().map(|(_, bin)| *bin).collect();
        Self { bins, left_over, allows, rng: Rng::with_seed(0), turn: 0, steps_left: steps, best }
    }

    pub(super) fn steps_left(&self) -> i64 {
        self.steps_left
    }

    pub(super) fn into_best(self) -> Vec<Option<usize>> {
        self.best
    }

    /// Empties the lightest of the bins that are `optional` into the others, and says whether that worked.
    pub(super) fn close_a_bin(&mut self, optional: impl Fn(usize) -> bool) -> bool {
        let load = |bin: &Bin| bin.items.iter().map(|item| item.size).sum::<f32>();
        let candidates = self.bins.iter().enumerate().filter(|(_, bin)| optional(bin.number)).rev();
        let Some((lightest, _)) = candidates.min_by(|(_, a), (_, b)| load(a).total_cmp(&load(b))) else { return false };
        self.left_over.extend(self.bins.remove(lightest).items);
        self.place_all()
    }

    /// Says whether every item has found a bin before the steps ran out.
    pub(super) fn place_all(&mut self) -> bool {
        let spare = |lane: usize| {
            let free = self.bins.iter().map(|bin| i64::from(bin.free.0[lane]));
            free.sum::<i64>() - self.left_over.iter().map(|item| i64::from(item.need.0[lane])).sum::<i64>()
        };
        if self.bins.is_empty() || (0..Resource::ALL.len()).any(|lane| spare(lane) < 0) {
            return false;
        }
        while !self.left_over.is_empty() {
            if self.steps_left <= 0 {
                return false;
            }
            self.take_turn();
        }
        for bin in &self.bins {
            for item in &bin.items {
                self.best[item.number as usize] = Some(bin.number);
            }
        }
        true
    }

    fn take_turn(&mut self) {
        self.turn += 1;
        let chosen = self.rng.usize(..self.left_over.len());
        if let Some(Move { bin, out, .. }) = self.cheapest_move(self.left_over[chosen]) {
            let item = self.left_over.swap_remove(chosen);
            let bin = &mut self.bins[bin];
            self.left_over.extend(out.into_iter().flatten().map(|position| bin.take(position)));
            bin.put(Item { settled_until: self.turn + self.rng.u32(2..4), ..item });
        }
        for item in &mut self.left_over {
            item.weight += 0.1 * item.size;
        }
        self.steps_left -= self.left_over.len() as i64;
    }

    fn cheapest_move(&mut self, item: Item) -> Option<Move> {
        let mut best = Move { cost: f32::INFINITY, bin: 0, out: [None; 2] };
        let first = self.rng.usize(..self.bins.len());
        let mut steps = 0;
        let can_go = |other: &Item| other.settled_until <= self.turn && other.need != item.need;
        for bin in (first..self.bins.len()).chain(0..first) {
            let Bin { free, items, number } = &self.bins[bin];
            steps += 1 + items.len();
            if !(self.allows)(item.number as usize, *number) {
                continue;
            }
            let lacking = item.need.minus(*free);
            if lacking.fits_in(Amounts::ZERO) {
                best = Move { cost: 0.0, bin, out: [None; 2] };
                break;
            }
            for (one, other) in items.iter().enumerate() {
                if other.weight >= best.cost || !can_go(other) {
                    continue;
                }
                let still_lacking = lacking.minus(other.need);
                if still_lacking.fits_in(Amounts::ZERO) {
                    best = Move { cost: other.weight, bin, out: [Some(one), None] };
                    continue;
                }
                steps += one;
                for (two, third) in items[..one].iter().enumerate() {
                    let cost = other.weight + third.weight;
                    if still_lacking.fits_in(third.need) && cost < best.cost && can_go(third) {
                        best = Move { cost, bin, out: [Some(one), Some(two)] };
                    }
                }
            }
        }
        self.steps_left -= steps as i64;
        best.cost.is_finite().then_some(best)
    }
}

impl Bin {
    fn put(&mut self, item: Item) {
        self.free = self.free.minus(item.need);
        self.items.push(item);
    }

    fn take(&mut self, position: usize) -> Item {
        self.free = self.free.plus(self.items[position].need);
        self.items.swap_remove(position)
    }
}
