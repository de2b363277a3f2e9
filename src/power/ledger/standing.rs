//! Where each limit stands against what is drawn under it, for capping, shedding and telling of an excess.

use super::Ledger;
use crate::host::HostKey;
use crate::power::headroom::LimitId;
use crate::units::{Time, Watts};

/// A limit in the ledger. The narrower ones sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LimitKey {
    Host(HostKey),
    Group(LimitId),
    Budget,
}

impl LimitKey {
    /// Its place among the shared limits, or else its host.
    pub(crate) fn shared(self) -> Result<LimitId, HostKey> {
        match self {
            Self::Host(host) => Err(host),
            Self::Group(id) => Ok(id),
            Self::Budget => Ok(LimitId::CLUSTER),
        }
    }
}

/// A limit, and what is drawn under it. A host's figures are above idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Standing {
    pub key: LimitKey,
    /// `None` while it has none.
    pub limit: Option<Watts>,

    /// What admission counts, without margins and guesses.
    pub counted: Watts,
    /// What would be drawn without caps.
    pub demand: Watts,
    pub draw: Watts,
    /// When the user's change of it ends by itself.
    pub until: Option<Time>,
    /// Whether that change allows any task but an `at_most_once` one to be stopped.
    pub sheds_all: bool,
}

impl Standing {
    pub(crate) fn is_exceeded(&self) -> bool {
        self.limit.is_some_and(|limit| self.draw > limit)
    }
}

impl Ledger {
    /// The hosts that may be over their own limits, then each group, then the budget.
    pub(crate) fn standings(&self) -> impl Iterator<Item = Standing> {
        let hosts = self.hosts_over.iter().map(|&key| {
            let account = &self.hosts[key];
            let charges = account.charges();
            Standing {
                key: LimitKey::Host(key),
                limit: Some(account.limit),

                counted: charges.counted().saturating_sub(account.exempt),
                demand: charges.demand.saturating_sub(account.exempt),
                draw: charges.draw.saturating_sub(account.exempt),
                until: None,
                sheds_all: false,
            }
        });
        let places = (1..self.shared.len()).chain([0]).filter(|&place| self.shared[place].limit.exists());
        hosts.chain(places.map(|place| {
            let shared = &self.shared[place];
            let change = shared.limit.changes().last();
            Standing {
                key: if place == 0 { LimitKey::Budget } else { LimitKey::Group(LimitId(place as u32)) },
                limit: shared.limit.current(),

                counted: shared.charges.counted(),
                demand: shared.charges.demand,
                draw: shared.charges.draw,
                until: change.and_then(|change| change.until),
                sheds_all: change.is_some_and(|change| change.shed),
            }
        }))
    }

    /// Each lower value that a limit is known to take, and when that begins.
    pub(crate) fn falls(&self, key: LimitKey) -> &[(Time, Watts)] {
        key.shared().map_or(&[], |id| self.shared[id.index()].limit.falls())
    }

    pub(crate) fn is_under(&self, key: LimitKey, host: HostKey) -> bool {
        self.limits_on(host).any(|limit| limit == key)
    }

    /// Every limit that a charge on this host counts against.
    pub(crate) fn limits_on(&self, host: HostKey) -> impl Iterator<Item = LimitKey> {
        let groups = self.host_power(host).groups().iter().map(|&id| LimitKey::Group(id));
        groups.chain([LimitKey::Host(host), LimitKey::Budget])
    }

    /// The part of what a host would draw above idle that its cap leaves.
    pub(crate) fn part_left_by_cap(&self, host: HostKey) -> f64 {
        let charges = self.hosts[host].charges();
        let above_base = |watts: Watts| watts.saturating_sub(charges.load.not_ours()).as_f64();
        (above_base(charges.draw) / above_base(charges.demand).max(1e-9)).min(1.0)
    }
}
