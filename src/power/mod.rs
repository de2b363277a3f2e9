//! Power: the limits, all that counts against them, and what meters show. Nothing here does I/O or reads a clock.
//!
//! The ledger is the one place where watts are added up. Whoever wants to start something asks it for the headroom.

mod capping;
mod estimate;
mod figures;
mod headroom;
mod ledger;
mod limit;
mod load;
mod margins;
mod reading;
mod schedule;

pub use capping::{Powercap, Strategy, UNCAPPED};
pub use estimate::{LearnedWatts, Trust};
pub use figures::{Figures, HostFigures, UnknownIdle};
pub use limit::{BudgetChange, GroupLimits, Scope};
pub use load::{Load, PowerLevel};
pub use reading::{AttemptEnergy, HostEnergy, Reading, Sample};
pub use schedule::{Schedule, ScheduleError};

pub(crate) use capping::{CappableHost, Capper, ClusterDraw};
pub(crate) use estimate::{HostPowerEstimator, MeteredAttempt, PowerEstimate};
pub(crate) use headroom::{Allowance, Claim, Demand, Headroom, HostPower, Margins};
pub(crate) use ledger::{ExpectedCharge, Ledger};
pub(crate) use limit::Limit;
pub(crate) use load::MeteredCharge;
pub(crate) use margins::{Certainty, DeclarationCheck};
