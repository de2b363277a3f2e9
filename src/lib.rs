//! A power-aware batch scheduler for Apache Mesos, and for one machine.
//!
//! Modules depend only on those listed before them:
//!
//! 1. [`units`], [`resources`], [`input`], [`host`] and [`workload`] describe work and machines.
//! 2. [`placement`] says what may start where, [`power`] what hosts draw, and [`fetch`] what to ask project servers for.
//! 3. The [`engine`] turns events into calls and records, with no I/O and no clock.
//! 4. A [`cluster`] runs the tasks, a [`meter`] reads a host, and the [`store`] keeps the records.
//! 5. The [`scheduler`] and the [`driver`] join them, or a [`simulation`] stands in for all three.
//! 6. A run's [`history`] becomes a [`report`], the [`service`] answers for runs, and the [`cli`] puts it all to use.
//!
//! To try a scheduling rule, implement [`placement::Policy`] and give it to a simulation:
//!
//! ```
//! use wattpack::input::Source;
//! use wattpack::placement::policies::LowestUtilization;
//! use wattpack::simulation::{Simulation, Trial};
//!
//! let file = |text: &str| Source { name: "example".into(), text: text.into() };
//! let tasks = file(r#"[{"cmd": "./render", "inst": 8, "cpu": 2, "ram": 64, "runtime": "1m"}]"#);
//! let workload = wattpack::workload::Workload::parse(&tasks)?;
//! let hosts = wattpack::host::parse_cluster(&file(r#"{"hosts": [{"name": "n", "count": 2, "cpu": 4, "ram": 512}]}"#))?;
//!
//! let simulation = Simulation::run(&workload, Trial::on(hosts), Box::new(LowestUtilization), drop);
//! assert_eq!(simulation.history().totals()?.makespan.as_f64(), 120.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs, unreachable_pub)]

pub mod cli;
pub mod cluster;
pub mod config;
pub mod engine;
pub mod error;
pub mod history;
pub mod host;
pub mod input;
pub mod placement;
pub mod power;
pub mod resources;
pub mod runtime;
pub mod scheduler;
pub mod simulation;
pub mod store;
pub mod units;
pub mod workload;

mod atomic_file;
mod backoff;
mod clock;
mod driver;
mod fetch;
#[cfg(test)]
mod fixtures;
mod meter;
mod report;
mod service;
mod text;
mod web;
