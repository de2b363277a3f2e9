//! A power-aware batch scheduler for Apache Mesos, and for one machine.
//!
//! Modules depend only on those listed before them:
//!
//! 1. [`units`], [`resources`], [`input`], [`host`] and [`workload`] describe work and machines.
//! 2. [`power`] and [`placement`] say what may start where.
//! 3. The [`engine`] turns events into calls and records, with no I/O and no clock.
//! 4. A [`cluster`] runs the tasks, and the [`store`] keeps the records.
//! 5. The [`scheduler`] and the [`driver`] join them, or a [`simulation`] stands in for all three.
//! 6. A run's [`history`] becomes a [`report`], and the [`cli`] puts it all to use.

pub mod cli;
pub mod cluster;
pub mod control;
pub mod driver;
pub mod engine;
pub mod history;
pub mod host;
pub mod input;
pub mod placement;
pub mod power;
pub mod report;
pub mod resources;
pub mod scheduler;
pub mod simulation;
pub mod store;
pub mod text;
pub mod units;
pub mod workload;
