//! Questions and commands about runs, as an HTTP API and a live page.
//!
//! The command line is a client of the same API: over the network, over a live scheduler's socket in the state folder,
//! or within its own process if there is no scheduler.

mod api;
mod client;
mod courier;
mod desk;
mod metrics;
mod openapi;
mod page;
mod refusal;
mod socket;
mod steering;
mod summary;
mod views;

pub use api::{SIZE_HEADER, api_router, service_router};
pub use client::Client;
pub use courier::{Courier, Server};
pub use desk::{Desk, Intake, Outputs, Pulse, stored_history};
pub use openapi::openapi;
pub use refusal::Refusal;
pub use socket::{ADDRESS_FILE, Socket, TOKEN_FILE};
pub use steering::{Command, prune_until};
pub use summary::{Failed, MOST_LISTED, Summary};
pub use views::{AttemptView, Phase, RunList, RunView, Status, TaskView, Why};
