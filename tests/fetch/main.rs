//! Work fetch: its rules, whole weeks in virtual time, and the real program against servers.

mod program;
mod replies;
mod rules;
mod simulated;
#[path = "../support/mod.rs"]
mod support;
