//! `optimize` against the best other policy, at each goal, on workloads like `examples/night.json`.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{mean, most, number, play};

const SEEDS: u64 = 12;
const GOALS: [(&str, &str); 3] =
    [("makespan", "makespan_s"), ("energy", "energy_j"), ("turnaround", "mean_completion_s")];
/// Each with its flags, and whether it has GPUs.
const KINDS: [(&str, &str, bool); 4] = [
    ("no budget", "", false),
    ("a budget, with margins", "--power-budget 450", false),
    ("a budget, without margins", "--power-budget 450 --trust declared", false),
    ("a GPU host", "", true),
];

fn hosts(has_gpus: bool) -> Value {
    let mut hosts = vec![
        json!({"name": "fast", "count": 2, "cpu": 16, "ram": 64, "watts": 120, "idle_watts": 50, "attributes": {"class": "fast"}}),
        json!({"name": "efficient", "count": 2, "cpu": 8, "ram": 32, "watts": 80, "idle_watts": 30, "attributes": {"class": "efficient"}}),
    ];
    hosts.extend(
        has_gpus.then(|| json!({"name": "gpu", "cpu": 16, "ram": 64, "gpus": 2, "watts": 400, "idle_watts": 80})),
    );
    hosts.into()
}

fn tasks(rng: &mut Rng, has_gpus: bool) -> Value {
    let task = |n: u32| {
        let cpu = 1 << rng.u32(..4);
        let watts = cpu * rng.u32(6..=10);
        json!({"name": n, "cmd": format!("step {n}"), "cpu": cpu, "ram": cpu * rng.u32(1..=4), "watts": watts,
            "class_to_watts": {"efficient": watts * 2 / 3}, "inst": rng.u32(1..=96 / cpu), "runtime": 60 * rng.u32(2..=10 * cpu),
            "after": (n > 0 && rng.u8(..3) == 0).then(|| rng.u32(..n)), "gpus": u8::from(has_gpus && n == 0)})
    };
    (0..6).map(task).collect()
}

/// By how much `optimize` is worse than the best other policy. It is negative for a gain.
fn loss(rows: &[Value], goal: &str, figure: &str) -> f64 {
    let ours = rows.iter().find(|row| row["policy"] == "optimize" && row["goal"] == goal).unwrap();
    let others = rows.iter().filter(|row| row["policy"] != "optimize").map(|row| number(row, figure));
    number(ours, figure) / others.fold(f64::INFINITY, f64::min) - 1.0
}

pub fn print() {
    for (kind, flags, has_gpus) in KINDS {
        let compare = |seed| play("compare", &tasks(&mut Rng::with_seed(seed), has_gpus), &hosts(has_gpus), "", flags);
        let results: Vec<_> = (0..SEEDS).map(compare).collect();
        for (goal, figure) in GOALS {
            let losses: Vec<_> = results
                .iter()
                .map(|result| 100.0 * loss(result["policies"].as_array().unwrap(), goal, figure))
                .collect();
            let lost = losses.iter().filter(|&&loss| loss > 0.0).count();
            println!(
                "{kind}, for {goal}: gains {:.1}% on average, and loses {lost} of {SEEDS}, by up to {:.2}%",
                -mean(&losses),
                most(losses.iter().copied())
            );
        }
    }
}
