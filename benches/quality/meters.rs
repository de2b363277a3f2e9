//! What meters cannot show: a phase that has yet to begin, and each task's part of a shared host's draw.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{mean, most, number, play};

const SEEDS: [u64; 3] = [1, 2, 3];

/// One task in five doubles its draw in the first half of its life.
pub fn print_late_phases() {
    let hosts = json!([{"name": "n", "count": 4, "cpu": 32, "ram": 999, "watts": 400, "idle_watts": 50}]);
    for seed in SEEDS {
        let mut rng = Rng::with_seed(seed);
        let task = |n| {
            let (watts, runtime) = (rng.u32(10..=80), rng.u32(60..=600));
            let later = if rng.u8(..5) == 0 { 2 * watts } else { watts };
            let phases = json!([{"for": rng.u32(1..=runtime / 2), "watts": watts}, {"watts": later}]);
            json!({"cmd": format!("step {n}"), "watts": watts, "runtime": runtime, "actual": {"watts": phases}})
        };
        let run = play("simulate", &(0..150).map(task).collect(), &hosts, "", "--power-budget 1000");
        println!(
            "late phases: over the budget for {:.1}% of the time, with a peak of {:.0}% of it",
            100.0 * number(&run, "over_budget_s") / number(&run, "makespan_s"),
            number(&run, "peak_watts") / 10.0
        );
    }
}

/// Tasks draw 20 to 60% over their declarations.
pub fn print_energy_errors() {
    let hosts = json!([{"name": "n", "count": 4, "cpu": 32, "ram": 999, "idle_watts": 60}]);
    for (count, instances) in [(5, 60), (20, 10), (200, 1)] {
        for seed in SEEDS {
            let mut rng = Rng::with_seed(seed);
            let task = |n| {
                let watts = rng.u32(20..=60);
                json!({"name": n, "cmd": format!("step {n}"), "cpu": 2, "inst": instances, "watts": watts,
                    "runtime": rng.u32(60..=180), "actual": {"watts": watts * rng.u32(120..=160) / 100}})
            };
            let tasks = (0..count).map(task).collect();
            let run = play("simulate", &tasks, &hosts, "", "--power-budget 1500 --meter-lag 2s --meter-noise 3%");
            let errors = energy_errors(&run, &tasks);
            let of_attempts: Vec<_> = errors.values().flatten().map(|error| error.abs()).collect();
            println!(
                "energy of {count} tasks of {instances}: off by {:.1}% for an attempt and {:.1}% for the worst task, {} s over the budget",
                mean(&of_attempts),
                most(errors.values().map(|errors| mean(errors).abs())),
                run["over_budget_s"]
            );
        }
    }
}

/// By task, of each of its attempts, in percent.
fn energy_errors(run: &Value, tasks: &Value) -> BTreeMap<usize, Vec<f64>> {
    let mut errors = BTreeMap::<_, Vec<_>>::new();
    for attempt in run["attempts"].as_array().unwrap() {
        let position: usize = attempt["task"].as_str().unwrap().parse().unwrap();
        let truth =
            number(&tasks[position]["actual"], "watts") * (number(attempt, "end_s") - number(attempt, "start_s"));
        errors.entry(position).or_default().push(100.0 * (number(attempt, "energy_j") / truth - 1.0));
    }
    errors
}
