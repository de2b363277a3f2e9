//! Small batches, which `optimize` lays out ahead.

mod support;

use fastrand::Rng;
use serde_json::{Value, json};
use strum::VariantArray;
use wattpack::engine::SleepSettings;
use wattpack::layout;
use wattpack::placement::policies::{Goal, PolicyName, Tuning};
use wattpack::simulation::{Simulation, Trial};
use wattpack::units::{Span, Watts};

/// By the goal. A policy is as commands use it if it `lays_out`.
fn cost(tasks: &Value, trial: &Trial, name: PolicyName, goal: Goal, lays_out: bool) -> f64 {
    let (workload, tuning) = (support::workload(tasks.clone()), Tuning { goal, ..Tuning::default() });
    let policy = if lays_out { layout::policy(name, tuning, &trial.settings) } else { name.build(tuning) };
    let simulation = Simulation::run(&workload, trial.clone(), policy, drop);
    assert!(simulation.history().counts().are_all_finished());
    let totals = simulation.history().totals().unwrap();
    match goal {
        Goal::Energy => totals.energy_j,
        Goal::Turnaround => totals.mean_completion.as_f64(),
        _ => totals.makespan.as_f64(),
    }
}

/// The makespan with a layout, over that without.
fn ratio(tasks: Value, hosts: Value) -> f64 {
    let mut trial = Trial::on(support::hosts(hosts));
    trial.settings.starvation = Span::whole(1_000_000);
    let [with, without] =
        [true, false].map(|lays_out| cost(&tasks, &trial, PolicyName::Optimize, Goal::Makespan, lays_out));
    with / without
}

fn pipeline(rng: &mut Rng, most_error: f64) -> Value {
    let task = |n: usize| {
        let after: Vec<_> = (0..rng.usize(..3)).filter(|_| n > 3).map(|_| rng.usize(..n)).collect();
        let runtime = f64::from(rng.u16(60..1800));
        let actual = (runtime * (1.0 + most_error).powf(2.0 * rng.f64() - 1.0)).round();
        json!({"name": n, "cmd": format!("step {n}"), "cpu": rng.u8(1..=6), "ram": rng.u8(1..=6), "inst": rng.choice([1, 1, 3]),
            "after": after, "runtime": runtime, "actual": {"runtime": actual}})
    };
    (0..16).map(task).collect()
}

fn ratios(most_error: f64) -> Vec<f64> {
    let hosts = |seed| json!([{"name": "n", "count": 1 + seed % 3, "cpu": 8, "ram": 8}]);
    let ratios: Vec<_> =
        (0..24).map(|seed| ratio(pipeline(&mut Rng::with_seed(seed), most_error), hosts(seed))).collect();
    let worst = ratios.iter().copied().fold(0.0, f64::max);
    println!("runtimes off by up to {most_error}: a mean of {:.3}, and {worst:.3} at worst", mean(&ratios));
    ratios
}

fn mean(numbers: &[f64]) -> f64 {
    numbers.iter().sum::<f64>() / numbers.len() as f64
}

#[test]
fn with_true_runtimes_a_layout_ends_sooner_and_never_later() {
    let ratios = ratios(0.0);
    assert!(mean(&ratios) < 0.98 && ratios.iter().all(|&ratio| ratio < 1.002), "{ratios:?}");
}

#[test]
fn with_wrong_runtimes_a_layout_costs_next_to_nothing() {
    let ratios = ratios(1.0);
    assert!(mean(&ratios) < 1.02, "{ratios:?}");
}

#[test]
fn optimize_loses_to_no_other_policy_at_its_own_goal() {
    let hosts = json!([
        {"name": "fast", "cpu": 16, "ram": 64, "watts": 160, "idle_watts": 50, "attributes": {"class": "fast"}},
        {"name": "slow", "cpu": 8, "ram": 32, "watts": 100, "idle_watts": 30, "attributes": {"class": "slow"}}]);
    let mut losses_without = 0;
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let task = |n: u8| {
            let (cpu, watts) = (rng.choice([1, 2, 4, 8]).unwrap(), rng.u8(5..10));
            json!({"cmd": format!("step {n}"), "inst": rng.u8(1..8), "cpu": cpu, "watts": cpu * watts, "project": n % 2,
                "class_to_watts": {"slow": cpu * 5}, "runtime": rng.u16(240..3600)})
        };
        let tasks = (0..3).map(task).collect();
        let mut trial = Trial::on(support::hosts(hosts.clone()));
        // A budget brings meters, and so margins.
        trial.settings.budget = (seed % 2 == 0).then_some(Watts::whole(300));
        let goal = [Goal::Makespan, Goal::Energy, Goal::Turnaround][seed as usize % 3];
        let others = PolicyName::VARIANTS.iter().filter(|&&name| name != PolicyName::Optimize);
        let best = 1.001 * others.map(|&name| cost(&tasks, &trial, name, goal, true)).fold(f64::MAX, f64::min);
        let [with, without] = [true, false].map(|lays_out| cost(&tasks, &trial, PolicyName::Optimize, goal, lays_out));
        assert!(with <= best, "seed {seed}: {with} against {best}");
        losses_without += u32::from(without > best);
    }
    assert!(losses_without > 0, "these batches are too easy to show anything");
}

#[test]
fn small_tasks_only_backfill_beside_the_critical_path_of_a_pipeline() {
    // They end at different times, so the host is never empty by chance.
    let small = |n: u32| json!({"cmd": format!("small {n}"), "inst": 60, "runtime": 20 + n});
    let chain = [
        json!({"name": "first", "cmd": "first", "runtime": 50}),
        json!({"name": "wide", "cmd": "wide", "cpu": 4, "runtime": 50, "after": "first"}),
        json!({"cmd": "last", "runtime": 3000, "after": "wide"}),
    ];
    let mut trial = Trial::on(support::hosts(json!([{"name": "n", "cpu": 4, "ram": 99, "idle_watts": 50}])));
    let tasks = (0..4).map(small).chain(chain).collect();
    for sleep in [None, Some(SleepSettings::default())] {
        trial.settings.sleep = sleep;
        let [with, without] =
            [true, false].map(|lays_out| cost(&tasks, &trial, PolicyName::Optimize, Goal::Makespan, lays_out));
        assert!(with < 3130.0 && without > 3350.0, "{with} and {without}");
    }
}

#[test]
fn short_tasks_do_not_keep_tasks_off_the_gpus_under_turnaround() {
    let folder = support::program::Folder::new();
    let hosts = json!([{"name": "plain", "cpu": 8, "ram": 64}, {"name": "gpu", "cpu": 8, "ram": 64, "gpus": 2}]);
    folder.write("c.json", json!({"hosts": hosts}).to_string());
    // The first is laid out, and the second is too large for that.
    for short in [200, 2000] {
        let tasks = json!([{"name": "short", "inst": short, "runtime": "2m", "cmd": "./short"},
            {"name": "train", "inst": 4, "cpu": 4, "gpus": 1, "runtime": "10m"}]);
        folder.write("w.json", support::workload_file(tasks).to_string());
        let run = folder.json("simulate w.json --cluster c.json --goal turnaround");
        let trainings = run["attempts"].as_array().unwrap().iter().filter(|attempt| attempt["task"] == "train");
        assert_eq!(
            trainings.map(|attempt| attempt["start_s"].as_f64().unwrap()).collect::<Vec<_>>(),
            [0.0, 0.0, 600.0, 600.0]
        );
    }
}
