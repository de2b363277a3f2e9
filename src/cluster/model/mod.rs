//! A model of a Mesos master and its agents, in virtual time and in the engine's own terms.
//!
//! It keeps to Mesos's rules for offers, filters, acknowledgements and reconciliation. Nothing goes wrong in it
//! unless one of its fault methods is called.

mod agent;
mod allocator;
mod master;
mod meter;
mod power;

pub use master::{Behavior, Master, ProcessEvent};
pub use meter::MeterModel;
pub use power::TrueDraw;
