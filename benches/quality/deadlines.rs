//! Whether waiting for cheap power makes a task late that would have been on time.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{most, number, play};

const SEEDS: u64 = 400;
const TARIFF: &str = "[tariff]\n'00:00' = 0.4\n'11:00' = 0.1\n'14:00' = 0.5\n'22:00' = 0.2\n";

/// Runtimes are off by up to a fifth.
fn tasks(rng: &mut Rng) -> Value {
    let count = rng.u32(3..=20);
    let task = |n: u32| {
        let (cpu, runtime) = (1 << rng.u32(..4), 60 * rng.u32(5..=120));
        json!({"name": n, "cmd": format!("step {n}"), "cpu": cpu, "watts": 8 * cpu, "inst": rng.u32(1..=6), "runtime": runtime,
            "deadline": 3600 * rng.u32(6..=30), "after": (n > 0 && rng.u8(..4) == 0).then(|| rng.u32(..n)),
            "actual": {"runtime": runtime * rng.u32(80..=120) / 100}})
    };
    (0..count).map(task).collect()
}

/// In minutes, of the task that is latest.
fn lateness(run: &Value, tasks: &Value) -> f64 {
    let late_by = |attempt: &Value| {
        let position: usize = attempt["task"].as_str().unwrap().parse().unwrap();
        (number(attempt, "end_s") - number(&tasks[position], "deadline")) / 60.0
    };
    most(run["attempts"].as_array().unwrap().iter().map(late_by))
}

pub fn print() {
    let (mut on_time, mut late) = (0, Vec::new());
    for seed in 0..SEEDS {
        let tasks = tasks(&mut Rng::with_seed(seed));
        let hosts = json!([{"name": "n", "count": 1 + seed % 4, "cpu": 16, "ram": 64, "idle_watts": 50}]);
        let lateness_with = |flags| lateness(&play("simulate", &tasks, &hosts, TARIFF, flags), &tasks);
        if lateness_with("") == 0.0 {
            on_time += 1;
            late.extend(Some((seed, lateness_with("--goal cost").ceil())).filter(|&(_, minutes)| minutes > 0.0));
        }
    }
    println!("of {on_time} workloads that are on time, these seeds are late under --goal cost, by minutes: {late:?}");
}
