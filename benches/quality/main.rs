//! Simulations of seeded random workloads, for the figures of quality in `docs/performance.md` that need no public data.

mod comparisons;
mod deadlines;
mod meters;
#[path = "../../tests/support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::program::{Ended, Folder};

/// Gives the JSON of `simulate` or `compare`.
fn play(command: &str, tasks: &Value, hosts: &Value, config: &str, flags: &str) -> Value {
    let folder = Folder::new();
    folder.write("w.json", support::workload_file(tasks.clone()).to_string());
    folder.write("c.json", json!({"hosts": hosts}).to_string());
    folder.write("wattpack.toml", config);
    let mut command = folder.command(&format!("{command} w.json --cluster c.json --json {flags}"));
    Ended::from(command.env("TZ", "UTC").output().unwrap()).json()
}

fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap()
}

fn mean(numbers: &[f64]) -> f64 {
    numbers.iter().sum::<f64>() / numbers.len() as f64
}

fn most(numbers: impl IntoIterator<Item = f64>) -> f64 {
    numbers.into_iter().fold(0.0, f64::max)
}

fn main() {
    comparisons::print();
    deadlines::print();
    meters::print_late_phases();
    meters::print_energy_errors();
}
