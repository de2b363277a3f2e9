//! Workloads and hosts for unit tests.

use serde_json::{Value, json};

use crate::host::{Host, parse_cluster};
use crate::input::Source;
use crate::workload::Workload;

fn source(content: &Value) -> Source {
    Source { name: "test.json".into(), text: content.to_string() }
}

/// A file of tasks that need one core and little else, unless they say otherwise.
pub(crate) fn workload_file(tasks: Value) -> Value {
    json!({"defaults": {"cpu": 1, "ram": 1, "cmd": "true"}, "tasks": tasks})
}

pub(crate) fn workload(tasks: Value) -> Workload {
    Workload::parse(&source(&workload_file(tasks))).unwrap()
}

/// Hosts named `n1`, `n2` and so on, with plenty of RAM and no idle draw, unless they say otherwise.
pub(crate) fn hosts(mut hosts: Value) -> Vec<Host> {
    for (number, host) in (1..).zip(hosts.as_array_mut().unwrap()) {
        for (key, default) in [("name", json!(format!("n{number}"))), ("ram", json!(65536)), ("idle_watts", json!(0))] {
            host.as_object_mut().unwrap().entry(key).or_insert(default);
        }
    }
    parse_cluster(&source(&json!({"hosts": hosts}))).unwrap()
}

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
