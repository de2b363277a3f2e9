//! Builders that tests share.
#![allow(dead_code, reason = "each test program uses some of them")]

pub mod powercap;
pub mod program;
pub mod scene;
pub mod service;

use serde_json::{Value, json};
use wattpack::host::{Host, parse_cluster};
use wattpack::input::Source;
use wattpack::workload::Workload;

pub fn source(content: &Value) -> Source {
    Source { name: "test.json".into(), text: content.to_string() }
}

/// A file of tasks that need one core and little else, unless they say otherwise.
pub fn workload_file(tasks: Value) -> Value {
    json!({"defaults": {"cpu": 1, "ram": 1, "cmd": "true"}, "tasks": tasks})
}

pub fn workload(tasks: Value) -> Workload {
    Workload::parse(&source(&workload_file(tasks))).unwrap()
}

/// Hosts with plenty of RAM and no idle draw, unless they say otherwise.
pub fn hosts(mut hosts: Value) -> Vec<Host> {
    for host in hosts.as_array_mut().unwrap().iter_mut().map(|host| host.as_object_mut().unwrap()) {
        host.entry("ram").or_insert(json!(65536));
        host.entry("idle_watts").or_insert(json!(0));
    }
    parse_cluster(&source(&json!({"hosts": hosts}))).unwrap()
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
