//! What the user should hear of as it happens.

use std::fmt;
use std::sync::Arc;

use super::{Attempt, State};
use crate::placement::Reason;
use crate::power::{Load, UNCAPPED};
use crate::text::{abridged, printable, quoted};
use crate::units::Span;
use crate::workload::Project;

#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    Setback {
        task: String,
        attempt: Box<Attempt>,
        again: bool,
    },
    Unfit {
        task: String,
        reason: Reason,
        grace: Span,
    },
    Unreachable {
        host: Arc<str>,
        grace: Span,
    },
    Avoiding {
        host: Arc<str>,
        span: Span,
    },
    OverBudget(Load),
    UnusedFigures(String),
    UnusedClasses {
        task: String,
    },
    CannotStore(String),
    Server {
        project: Project,
        trouble: String,
    },
    MeterOut {
        host: Arc<str>,
        cause: String,
    },
    MeterBack {
        host: Arc<str>,
    },
    /// A host's first cap, or its end.
    Capped {
        host: Arc<str>,
        percent: f64,
    },
    CannotCap {
        host: Arc<str>,
        cause: String,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setback { task, attempt, again } => write!(
                f,
                "{} instance {} {}{} on {}: {}{}",
                quoted(task),
                attempt.instance,
                if matches!(attempt.state, State::Killed | State::Lost) { "was " } else { "" },
                attempt.state.name(),
                printable(&attempt.host_name),
                abridged(&attempt.message, 300),
                if *again { "; it will run again" } else { "" }
            ),
            Self::Unfit { task, reason, grace: Span::ZERO } => write!(f, "{} {reason}", quoted(task)),
            Self::Unfit { task, reason, grace } => {
                write!(f, "{} {reason}; it is given up in {grace} unless the cluster changes", quoted(task))
            }
            Self::Unreachable { host, grace } => write!(
                f,
                "{host} is unreachable. Its tasks are replaced in {grace}, except those that are `at_most_once`. \
                 Their watts stay counted: if the host is off for good, run `wattpack forget {host}` on this state folder",
                host = printable(host)
            ),
            Self::Avoiding { host, span } => {
                write!(f, "{} keeps failing launches: avoiding it for {span}", printable(host))
            }
            Self::OverBudget(load) => write!(
                f,
                "the cluster is at {}, over the budget of {} ({}): nothing starts until it drops",
                load.total(),
                load.budget.unwrap_or_default(),
                load.parts()
            ),
            Self::MeterOut { host, cause } => {
                write!(
                    f,
                    "{} has no reading, so it counts by declared figures: {}",
                    printable(host),
                    abridged(cause, 300)
                )
            }
            Self::Server { project, trouble } => {
                write!(f, "the server of {}: {}", quoted(project), abridged(trouble, 600))
            }
            Self::MeterBack { host } => write!(f, "{} has readings again", printable(host)),
            Self::Capped { host, percent: UNCAPPED.. } => write!(f, "{} is no longer capped", printable(host)),
            Self::Capped { host, percent } => write!(f, "{} is capped to {percent}%", printable(host)),
            Self::CannotCap { host, cause } => {
                write!(f, "the cap of {} cannot be set: {}", printable(host), abridged(cause, 300))
            }
            Self::CannotStore(cause) => {
                write!(f, "the state cannot be written ({cause}): running tasks go on, and nothing starts until it can")
            }
            Self::UnusedClasses { task } => {
                write!(f, "no host has any class that `class_to_watts` of {} names", quoted(task))
            }
            Self::UnusedFigures(table) => write!(f, "{table} in the config file matches no host"),
        }
    }
}
