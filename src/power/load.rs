//! The charges against one limit, added up by kind.

use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use crate::resources::Resources;
use crate::units::{Time, Watts};

/// A limit, and everything that counts against it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Load {
    /// The limit in force, if there is one.
    pub budget: Option<Watts>,
    /// What the hosts draw with no task.
    pub idle: Watts,
    /// Other frameworks' tasks.
    pub others: Watts,
    /// Every attempt of ours that may be running.
    pub ours: Watts,
    /// What meters show beyond all that.
    pub unlisted: Watts,
    /// Kept free for attempts that no meter has measured yet.
    pub margin: Watts,
}

impl Load {
    /// The sum of all charges.
    pub fn total(&self) -> Watts {
        self.drawn() + self.margin
    }

    /// What is thought to be drawn now, which leaves out the margins.
    pub(crate) fn drawn(&self) -> Watts {
        self.not_ours() + self.ours
    }

    /// What would be drawn without our attempts.
    pub(crate) fn not_ours(&self) -> Watts {
        self.idle + self.others + self.unlisted
    }

    /// Such as "100 W idle, 90 W our tasks".
    pub(crate) fn parts(&self) -> String {
        let mut text = format!("{} idle, {} our tasks", self.idle, self.ours);
        let rest = [(self.others, "other frameworks"), (self.unlisted, "other measured load"), (self.margin, "margin")];
        for (watts, what) in rest {
            if watts > Watts::ZERO {
                text += &format!(", {watts} {what}");
            }
        }
        text
    }
}

/// Adds the charges, and keeps the limit.
impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.idle += other.idle;
        self.others += other.others;
        self.ours += other.ours;
        self.unlisted += other.unlisted;
        self.margin += other.margin;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.idle -= other.idle;
        self.others -= other.others;
        self.ours -= other.ours;
        self.unlisted -= other.unlisted;
        self.margin -= other.margin;
    }
}

/// What a host's meter adds to its declared charges.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct MeteredCharge {
    /// Whether tasks there get margins, which they do only if the meter can be expected to end them.
    pub keeps_margins: bool,
    /// What our attempts draw over the watts that they were launched with.
    pub surplus: Watts,
    pub margin: Watts,
    /// The part of it that may last for minutes, as in a quiet start.
    pub lasting_margin: Watts,
    /// What the host draws beyond its idle draw and the tasks that the cluster lists.
    pub unlisted: Watts,
    /// What the host is expected to draw without a cap, if it has a reading. No caution is added to this.
    pub demand: Option<Watts>,
    /// What it surely draws, under any cap.
    pub draw: Option<Watts>,
}

impl MeteredCharge {
    pub(crate) fn without_margins(self) -> Self {
        Self { margin: Watts::ZERO, lasting_margin: Watts::ZERO, ..self }
    }
}

/// What a run's tasks have to work within, from a moment until the budget, the hosts or other frameworks' draw change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerLevel {
    /// When it began to hold.
    pub at: Time,
    /// The budget and its charges at that moment.
    pub load: Load,
    /// The sum of all hosts' resources.
    pub capacity: Resources,
}
