//! A power-aware batch scheduler for Apache Mesos, and for one machine.
//!
//! | To | Use |
//! |---|---|
//! | Read a workload or a cluster file | [`workload`], [`host`], [`input`] |
//! | Write a scheduling policy | [`placement`] |
//! | Have `optimize` lay out small batches, as the commands do | [`layout`] |
//! | Play a run in virtual time | [`simulation`], and [`history`] for its results |
//! | Start, resume or serve runs | [`runtime`], with its settings from [`config`] |
//! | Drive the scheduler from a loop of your own | [`engine`], [`store`], [`scheduler`] and [`cluster`] |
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
mod hostname;
pub mod input;
pub mod layout;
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
mod calendar;
mod clock;
mod disk;
mod driver;
mod feed;
mod fetch;
#[cfg(test)]
mod fixtures;
mod meter;
mod notify;
mod prefetch;
mod report;
mod service;
mod shell_command;
mod text;
mod web;
