//! Which project to ask, and for how much.

use std::fmt;

use super::{Amount, ByKind, FetchSettings, ResourceKind, Saturation};
use crate::units::{Span, Time};
use crate::workload::Share;

/// If its correction factor is outside this range, a project's runtimes are unreliable and it is asked for the minimum.
const TRUSTED: std::ops::RangeInclusive<f64> = 0.02..=80.0;

/// A project that has a server or work, as the choice sees it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Candidate {
    pub share: Share,
    /// In any unit that all have in common.
    pub recent_use: f64,
    /// Instance-seconds of all its unfinished work, and of the part that has not started.
    pub queued: ByKind<f64>,
    pub unstarted: ByKind<f64>,
    /// The instances that all its unfinished work would take at once.
    pub needed: ByKind<f64>,
    /// Over the hosts that it may use.
    pub outlook: ByKind<Saturation>,
    /// Why it cannot be asked for each resource now.
    pub bar: ByKind<Option<Verdict>>,
    /// Results are going to its server anyway.
    pub reporting: bool,
    /// When it was last asked, if its replies have for a while failed to fill the buffer. All others go before it.
    pub fell_short: Option<Time>,
    /// Its true runtimes over its declared ones.
    pub correction: f64,
}

/// Why a project is asked for a resource, or is not.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    /// The buffer is under its minimum.
    Short(Amount),
    /// Other projects fill the buffer, while this one is under its share.
    Owed(Amount),
    /// A request goes out anyway.
    ToppedUp(Amount),
    Covered(Span),
    HoldsEnough,
    Outranked,
    BackupNotNeeded,
    NoCapacity,
    NoServer,
    NoNewWork,
    Barred,
    AwaitingReply,
    AwaitingOther,
    Empty(Span),
    Failing(Span),
    Deferred(Span),
    Paused(&'static str),
}

impl Verdict {
    pub(crate) fn amount(self) -> Option<Amount> {
        match self {
            Self::Short(amount) | Self::Owed(amount) | Self::ToppedUp(amount) => Some(amount),
            _ => None,
        }
    }

    /// Whether it is worth a request of its own.
    pub(crate) fn is_need(self) -> bool {
        matches!(self, Self::Short(_) | Self::Owed(_))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = |span: &Span| Span::whole(span.as_f64().ceil() as i64);
        let asked = |amount: &Amount| format!("asked for {:.0} seconds of work", amount.seconds.ceil());
        match self {
            Self::Short(amount) => write!(f, "{}, as the buffer is low", asked(amount)),
            Self::Owed(amount) => write!(f, "{}, as it is under its share", asked(amount)),
            Self::ToppedUp(amount) => write!(f, "{}, to top up the buffer", asked(amount)),
            Self::Covered(span) => write!(f, "not asked: there is work for at least {}", whole(span)),
            Self::HoldsEnough => f.write_str("not asked: it has a full buffer of its own waiting"),
            Self::Outranked => f.write_str("not asked: a project further under its share goes first"),
            Self::BackupNotNeeded => f.write_str("not asked: it is a backup, and nothing stands idle"),
            Self::NoCapacity => f.write_str("not asked: the hosts and the power budget leave it no room"),
            Self::NoServer => f.write_str("not asked: it has no server"),
            Self::NoNewWork => f.write_str("not asked: `new_work` is off"),
            Self::Barred => f.write_str("not asked: it is excluded"),
            Self::AwaitingReply => f.write_str("waiting for its server's reply"),
            Self::AwaitingOther => f.write_str("not asked: another server's reply is due"),
            Self::Empty(left) => write!(f, "backed off for {}: it had no work", whole(left)),
            Self::Failing(left) => write!(f, "backed off for {}: the last request failed", whole(left)),
            Self::Deferred(left) => write!(f, "backed off for {}: its server said to wait", whole(left)),
            Self::Paused(cause) => write!(f, "not asked: {cause}"),
        }
    }
}

/// For each candidate. Only one is asked to fill the buffer of a resource.
pub(crate) type Choice = Vec<ByKind<Verdict>>;

/// BOINC's scheduling priority for each project, lowered by its queued work. The highest goes first, and -1 is on
/// target. Backups rank only among themselves.
pub(crate) fn priorities(candidates: &[Candidate], capacity: ByKind<f64>, settings: &FetchSettings) -> Vec<f64> {
    let sum = |figure: fn(&Candidate) -> f64| candidates.iter().map(figure).sum::<f64>().max(f64::MIN_POSITIVE);
    let used = sum(|one| one.recent_use);
    let shares = sum(|one| one.share.weight());
    let priority = |one: &Candidate| {
        let kinds = ResourceKind::BOTH.into_iter().filter(|&kind| capacity[kind] > 0.0);
        let buffers = kinds.map(|kind| one.queued[kind] / (settings.max_buffer.as_f64() * capacity[kind]));
        let part = if one.share.is_backup() { 1.0 } else { one.share.weight() / shares };
        -one.recent_use / used / part - buffers.fold(0.0, f64::max)
    };
    candidates.iter().map(priority).collect()
}

pub(crate) fn choose(candidates: &[Candidate], capacity: ByKind<f64>, settings: &FetchSettings) -> Choice {
    let priorities = priorities(candidates, capacity, settings);
    let mut order = Vec::from_iter(0..candidates.len());
    order.sort_by(|&a, &b| {
        let [first, second] = [a, b].map(|at| candidates[at].share);
        let by_priority = priorities[b].total_cmp(&priorities[a]).then(second.weight().total_cmp(&first.weight()));
        let by_turn = candidates[a].fell_short.cmp(&candidates[b].fell_short);
        by_turn.then(first.is_backup().cmp(&second.is_backup())).then(by_priority)
    });
    let fields = ByKind::new(|kind| Field::of(candidates, kind, capacity[kind]));
    let mut choice = vec![ByKind([Verdict::Outranked; 2]); candidates.len()];
    let mut taken = ByKind([false; 2]);
    for at in order {
        let one = &candidates[at];
        let wishes = ByKind::new(|kind| one.bar[kind].unwrap_or_else(|| fields[kind].wish(one, settings)));
        let is_posted =
            one.reporting || ResourceKind::BOTH.into_iter().any(|kind| wishes[kind].is_need() && !taken[kind]);
        choice[at] = ByKind::new(|kind| match wishes[kind] {
            wish if wish.amount().is_none() => wish,
            // A top-up is deferred to this project's next request. Meanwhile, lower-ranked projects are not asked
            // instead.
            Verdict::ToppedUp(_) if !is_posted => {
                taken[kind] |= one.outlook[kind].instances >= capacity[kind];
                Verdict::Covered(one.outlook[kind].saturated)
            }
            Verdict::ToppedUp(_) if taken[kind] => Verdict::Covered(one.outlook[kind].saturated),
            Verdict::Short(_) if taken[kind] => Verdict::Outranked,
            wish => {
                taken[kind] |= !matches!(wish, Verdict::Owed(_));
                wish
            }
        });
    }
    choice
}

/// All projects together, for one resource.
struct Field {
    kind: ResourceKind,
    capacity: f64,
    /// Of those that can supply work, or have some.
    shares: f64,
    recent_use: f64,
    unstarted: f64,
}

impl Field {
    fn of(candidates: &[Candidate], kind: ResourceKind, capacity: f64) -> Self {
        let able = candidates.iter().filter(|one| one.bar[kind].is_none() || one.queued[kind] > 0.0);
        let sum = |figure: &dyn Fn(&Candidate) -> f64| able.clone().map(figure).sum();
        Self {
            kind,
            capacity,
            shares: sum(&|one| one.share.weight()),
            recent_use: sum(&|one| one.recent_use),
            unstarted: sum(&|one| one.unstarted[kind]),
        }
    }

    /// What a project would be asked for if no other came before it.
    fn wish(&self, one: &Candidate, settings: &FetchSettings) -> Verdict {
        let kind = self.kind;
        let min = settings.min_buffer.as_f64();
        let max = settings.max_buffer.as_f64();
        let Saturation { instances: usable, idle, saturated, shortfall } = one.outlook[kind];
        let part = one.share.weight() / self.shares.max(f64::MIN_POSITIVE);
        let due = (self.capacity * part).min(usable);
        let amount = |seconds: f64| Amount {
            // The server measures work in its declared runtimes, so the request is scaled down by the correction.
            seconds: if TRUSTED.contains(&one.correction) {
                (seconds / one.correction.max(1.0) * 1000.0).round().max(1.0) / 1000.0
            } else {
                1.0
            },
            instances: (idle.max(due - one.needed[kind]).min(usable) - 1e-6).ceil() as u32,
        };
        let is_crowded = self.unstarted - one.unstarted[kind] >= max * self.capacity;
        match () {
            () if usable <= 0.0 => Verdict::NoCapacity,
            // Otherwise work that cannot fill the hosts, as when it waits on other tasks, would be fetched without end.
            () if one.unstarted[kind] >= max * usable => Verdict::HoldsEnough,
            () if one.share.is_backup() && idle <= 0.0 => Verdict::BackupNotNeeded,
            () if one.share.is_backup() => Verdict::Short(Amount { seconds: 1.0, ..amount(1.0) }),
            () if saturated < settings.min_buffer => Verdict::Short(amount(shortfall)),
            () if is_crowded && one.queued[kind] < min * due && one.recent_use <= part * self.recent_use => {
                Verdict::Owed(amount(max * due - one.queued[kind]))
            }
            () if shortfall > 0.0 => Verdict::ToppedUp(amount(shortfall)),
            () => Verdict::Covered(saturated),
        }
    }
}
