//! The worked examples of Lotus and YACS, and Elektron's switching and command line.

mod support;

use serde_json::{Value, json};
use support::program::Folder;
use wattpack::engine::Attempt;
use wattpack::placement::policies::{Criterion, PolicyName, PolicyTable, Rule, SwitchingPlan, Tuning};
use wattpack::simulation::{Simulation, Trial};

fn attempts(policy: PolicyName, switching: SwitchingPlan, tasks: Value, hosts: Value) -> Vec<(String, Attempt)> {
    let workload = support::workload(tasks);
    let mut attempts = Vec::new();
    let simulation = Simulation::run(
        &workload,
        Trial::on(support::hosts(hosts)),
        policy.build(Tuning { switching, ..Tuning::default() }),
        drop,
    );
    let history = simulation.history();
    history.each_attempt(|attempt| attempts.push((history.task_of(attempt).into(), attempt.clone()))).unwrap();
    attempts
}

fn lotus(tasks: Value, hosts: Value) -> String {
    let attempts = attempts(PolicyName::LowestUtilization, SwitchingPlan::default(), tasks, hosts);
    attempts.iter().filter(|(task, _)| task == "t").map(|(_, attempt)| &*attempt.host).collect()
}

#[test]
fn lotuss_examples() {
    let tasks = json!([
        {"host": "A", "cpu": 2, "ram": "4GiB", "runtime": 9},
        {"host": "B", "cpu": 2, "ram": "24GiB", "runtime": 9},
        {"name": "t", "inst": 4, "cpu": 2, "ram": "4GiB", "runtime": 9},
    ]);
    assert_eq!(lotus(tasks, json!([{"name": "B", "cpu": 16}, {"name": "A", "cpu": 8, "ram": "32GiB"}])), "ABBA");
    let three = ["C", "A", "B"].map(|name| json!({"name": name, "cpu": 8}));
    assert_eq!(lotus(json!([{"name": "t", "inst": 6, "cpu": 2, "runtime": 9}]), json!(three)), "ABCABC");
}

#[test]
fn lowest_utilization_counts_watts_and_goes_on_past_a_task_that_does_not_fit() {
    let tasks =
        json!([{"gpus": 1, "inst": 2, "runtime": 9, "watts": 0}, {"name": "t", "inst": 4, "watts": 50, "runtime": 9}]);
    let hosts = json!([{"name": "A", "cpu": 99, "watts": 100}, {"name": "B", "cpu": 99, "watts": 400}, {"name": "C", "cpu": 99, "gpus": 1}]);
    assert_eq!(lotus(tasks, hosts), "ABBB");
}

#[test]
fn yacss_example_with_its_slots() {
    let tasks = json!([{"name": "s", "inst": 3, "runtime": 5}, {"name": "m", "cpu": 2, "inst": 2, "runtime": 9}, {"name": "big", "cpu": 6, "runtime": 9}]);
    let attempts = attempts(
        PolicyName::MostCores,
        SwitchingPlan::default(),
        tasks,
        json!([{"name": "A", "cpu": 4}, {"name": "B", "cpu": 8}]),
    );
    let starts: Vec<_> =
        attempts.iter().map(|(task, at)| format!("{task}@{}{}:{}", at.host, at.slot, at.launched.0 / 1000)).collect();
    assert_eq!(starts.join(" "), "big@B0:0 m@A0:0 m@A1:0 s@B0:0 s@B1:0 s@B0:5");
}

/// The watts of the tasks in the order of their start, on a host that takes three at a time.
fn switched(plan: SwitchingPlan, tasks: &[(u32, u32)]) -> Vec<i64> {
    let tasks =
        tasks.iter().map(|(watts, inst)| json!({"watts": watts, "inst": inst, "runtime": 9, "cpu": 1})).collect();
    let attempts = attempts(PolicyName::Switching, plan, tasks, json!([{"name": "n", "cpu": 3}]));
    attempts.iter().map(|(_, attempt)| attempt.need.watts.thousandths() / 1000).collect()
}

#[test]
fn each_window_is_sorted_by_itself_and_the_ring_turns_both_ways() {
    let tasks = [2, 3, 1, 5, 6, 4, 8, 9, 7].map(|watts| (watts, 1));
    let by = |criterion, first| switched(SwitchingPlan { criterion, first, ..SwitchingPlan::default() }, &tasks);
    assert_eq!(by(Criterion::RoundRobin, None), [3, 1, 2, 6, 4, 5, 7, 8, 9]);
    assert_eq!(by(Criterion::RevRoundRobin, None), [1, 2, 3, 6, 4, 5, 9, 7, 8]);
    // First-fit is outside the ring, which is then entered at its start.
    assert_eq!(by(Criterion::RoundRobin, Some(Rule::FirstFit))[..5], [2, 3, 1, 6, 5]);
}

#[test]
fn the_mix_of_a_fixed_window_chooses_its_policy() {
    let first_three =
        |tasks| switched(SwitchingPlan { window: Some(12), ..SwitchingPlan::default() }, tasks)[..3].to_vec();
    assert_eq!(first_three(&[(10, 4), (90, 8), (500, 9)]), [90, 10, 90]);
    assert_eq!(first_three(&[(10, 10), (90, 8)]), [90, 10, 10]);
    assert_eq!(first_three(&[(90, 1), (10, 99)]), [10, 10, 10]);
}

#[test]
fn a_policy_table_is_checked_when_it_is_read() {
    let parse = |table: Value| PolicyTable::parse(&support::source(&table)).map_err(|error| error.cause);
    let row = |figure: f64| json!({"taskDist": figure, "varCpuShare": 0.5});
    let shipped = json!({"bin-packing": row(10.0), "max-min": row(0.416), "max-greedymins": row(6.667), "first-fit": row(0.0), "other": row(1.0)});
    assert_eq!(parse(shipped), Ok(PolicyTable::default()));
    assert!(parse(json!({"maxmin": row(1.0)})).unwrap_err().contains("did you mean \"max-min\""));
    assert!(parse(json!({"max-min": row(0.0)})).unwrap_err().contains("no policy has"));
    assert!(parse(json!({"max-min": row(-1.0)})).unwrap_err().contains("not a number from 0 up"));
}

#[test]
fn a_bad_table_or_flag_starts_nothing_and_the_policies_are_listed() {
    let folder = Folder::with(json!([{}]));
    folder.run("run w.json --policy-table none.json").expect(2).says("none.json");
    folder.run("-m h -workload w.json -schedPolicyy x").expect(2).says("did you mean \"schedPolicy\"");
    folder.run("-workload w.json").expect(2).says("-master is required");
    folder.run("-lsp").expect(0).says("Scheduling Policies\n-------------------\nbin-packing\n");
    assert!(!folder.path(".wattpack").exists());
}
