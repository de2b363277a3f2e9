//! `optimize` over whole simulated runs, and the commands that show them.

mod support;

use proptest::prelude::*;
use serde_json::{Value, json};
use support::program::{Folder, outcomes};
use wattpack::engine::Attempt;
use wattpack::history::Totals;
use wattpack::placement::policies::{Goal, PolicyName, Tuning};
use wattpack::resources::Resources;
use wattpack::simulation::{Simulation, Trial};
use wattpack::units::{Span, Watts};

fn simulate(
    policy: PolicyName,
    goal: Goal,
    tasks: &Value,
    hosts: &Value,
    budget: Option<i64>,
) -> (Totals, Vec<Attempt>) {
    let workload = support::workload(tasks.clone());
    let hosts = support::hosts(hosts.clone());
    let mut trial = Trial::on(hosts);
    trial.settings.budget = budget.map(Watts::whole);
    let simulation = Simulation::run(&workload, trial, policy.build(Tuning { goal, ..Tuning::default() }), drop);
    let history = simulation.history();
    let mut attempts = Vec::new();
    history.each_attempt(|attempt| attempts.push(attempt.clone())).unwrap();
    assert_eq!(history.counts().open(), 0);
    (history.totals().unwrap(), attempts)
}

fn optimize(goal: Goal, tasks: Value, hosts: Value) -> (Totals, Vec<Attempt>) {
    simulate(PolicyName::Optimize, goal, &tasks, &hosts, None)
}

fn makespan(tasks: Value, hosts: Value) -> f64 {
    optimize(Goal::Makespan, tasks, hosts).0.makespan.as_f64()
}

fn hosts_used(attempts: &[Attempt]) -> Vec<&str> {
    attempts.iter().map(|attempt| &*attempt.host).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// First-fit in falling order needs three hosts of 10 for these. Two are enough.
fn awkward_six() -> Value {
    [4, 4, 3, 3, 3, 3].into_iter().map(|cpu| json!({"cpu": cpu, "runtime": 100})).collect()
}

#[test]
fn a_long_narrow_task_is_not_left_for_last() {
    let tasks = json!([{"cpu": 7, "inst": 100, "runtime": 10}, {"cpu": 0.1, "runtime": 900}, {"cpu": 1, "inst": 100, "runtime": 10}]);
    assert!(makespan(tasks, json!([{"name": "n", "cpu": 8}])) <= 1120.0);
}

#[test]
fn the_critical_path_goes_first() {
    let link = |n: usize| json!({"name": n, "runtime": 10, "after": (n > 0).then(|| n - 1)});
    let tasks = std::iter::once(json!({"inst": 15, "runtime": 100})).chain((0..50).map(link)).collect();
    assert_eq!(makespan(tasks, json!([{"name": "n", "cpu": 4}])), 500.0);
}

#[test]
fn a_constrained_task_gets_its_only_host_first() {
    let tasks = json!([{"inst": 10, "runtime": 11}, {"inst": 11, "runtime": 10, "host": "a"}]);
    assert_eq!(makespan(tasks, json!([{"name": "a", "cpu": 1}, {"name": "b", "cpu": 1}])), 110.0);
}

#[test]
fn gpu_hosts_are_left_to_the_tasks_that_need_them() {
    let tasks = json!([{"cpu": 8, "runtime": 200}, {"gpus": 1, "runtime": 100}]);
    assert_eq!(makespan(tasks, json!([{"name": "gpu", "cpu": 8, "gpus": 4}, {"name": "plain", "cpu": 8}])), 200.0);
}

#[test]
fn a_tighter_packing_saves_a_wave() {
    assert_eq!(makespan(awkward_six(), json!([{"name": "n", "count": 2, "cpu": 10}])), 100.0);
}

#[test]
fn the_energy_goal_uses_the_fewest_hosts() {
    assert_eq!(
        hosts_used(&optimize(Goal::Energy, awkward_six(), json!([{"name": "n", "count": 6, "cpu": 10}])).1).len(),
        2
    );
    let hosts = json!([{"name": "small", "count": 6, "cpu": 4}, {"name": "large", "cpu": 20}]);
    assert_eq!(hosts_used(&optimize(Goal::Energy, awkward_six(), hosts).1), ["large"]);
}

#[test]
fn the_cheap_class_goes_to_the_task_that_saves_most() {
    let tasks = json!([{"runtime": 10, "watts": 100, "class_to_watts": {"B": 90}}, {"runtime": 10, "watts": 60, "class_to_watts": {"B": 10}}]);
    let hosts = |cheap| json!([{"name": "a", "cpu": 2, "attributes": {"class": "A"}}, {"name": "b", "cpu": cheap, "attributes": {"class": "B"}}]);
    assert_eq!([2, 1].map(|cheap| optimize(Goal::Energy, tasks.clone(), hosts(cheap)).0.energy_j), [1000.0, 1100.0]);
}

#[test]
fn the_turnaround_goal_runs_short_work_first() {
    let tasks = json!([{"runtime": 100}, {"runtime": 10}, {"runtime": 40}]);
    assert_eq!(optimize(Goal::Turnaround, tasks, json!([{"name": "n", "cpu": 1}])).0.mean_completion, Span::whole(70));
}

#[test]
fn a_finished_instance_corrects_a_wrong_runtime_for_all_that_run_the_same() {
    let liar = json!({"cmd": "lie", "inst": 2, "runtime": 1, "actual": {"runtime": 50}});
    let tasks = json!([liar, liar, {"cmd": "honest", "inst": 2, "runtime": 10}]);
    let (_, attempts) = optimize(Goal::Turnaround, tasks, json!([{"name": "n", "cpu": 1}]));
    assert_eq!(attempts.iter().map(|attempt| attempt.task.index).collect::<Vec<_>>(), [0, 2, 2, 0, 1, 1]);
}

#[test]
fn tasks_that_declare_different_runtimes_are_not_learned_as_one() {
    let tasks = json!([{"runtime": 300}, {"runtime": 200}, {"runtime": 10}, {"runtime": 100}]);
    let (_, attempts) = optimize(Goal::Turnaround, tasks, json!([{"name": "n", "cpu": 1}]));
    assert_eq!(attempts.iter().map(|attempt| attempt.task.index).collect::<Vec<_>>(), [2, 3, 1, 0]);
}

#[test]
fn the_turnaround_goal_starts_a_long_task_that_unlocks_many_short_ones() {
    let tasks = json!([{"inst": 5, "runtime": 100}, {"name": "gate", "runtime": 200}, {"inst": 50, "runtime": 1, "after": "gate"}]);
    assert_eq!(optimize(Goal::Turnaround, tasks, json!([{"name": "n", "cpu": 1}])).1[0].task.index, 1);
}

#[test]
fn several_long_and_large_tasks_each_get_their_turn() {
    let tasks =
        json!([{"cpu": 4, "inst": 4, "runtime": 3600}, {"inst": 3000, "runtime": 37}, {"runtime": 11, "watts": 1}]);
    let (_, attempts) =
        simulate(PolicyName::BinPacking, Goal::Makespan, &tasks, &json!([{"name": "n", "cpu": 4}]), None);
    let last_start = attempts.iter().rfind(|attempt| attempt.task.index == 0).unwrap().launched.0 / 1000;
    assert!(last_start < 3 * 3600 + 4 * 400, "{last_start}");
}

#[test]
fn no_policy_or_goal_lets_small_tasks_starve_a_large_one() {
    let small = (0..400).map(|n| json!({"cmd": format!("small {n}"), "runtime": 30 + n % 17, "watts": 1}));
    let tasks: Value = [
        json!({"name": "gate", "runtime": 5, "watts": 0, "priority": 1}),
        json!({"cpu": 4, "runtime": 60, "after": "gate"}),
    ]
    .into_iter()
    .chain(small)
    .collect();
    let policies =
        [PolicyName::BinPacking, PolicyName::MaxMin, PolicyName::FirstFit].map(|policy| (policy, Goal::Makespan));
    for (policy, goal) in
        policies.into_iter().chain([Goal::Makespan, Goal::Turnaround].map(|goal| (PolicyName::Optimize, goal)))
    {
        let (_, attempts) = simulate(policy, goal, &tasks, &json!([{"name": "n", "cpu": 4}]), None);
        let started = attempts.iter().find(|attempt| attempt.task.index == 1).unwrap().launched.0 / 1000;
        assert!(started < 450, "{policy:?} for {goal:?} started it after {started} s");
    }
}

proptest! {
    #![proptest_config(support::seeded(24))]

    #[test]
    fn every_goal_runs_all_that_fits_once_within_the_limits_and_the_same_way_twice(
        tasks in prop::collection::vec((1..8u8, 1..60u8, 1..4u8, 1..900u16, 0..8u8), 1..10),
        budget in 60..400i64,
        goal in prop::sample::select(&[Goal::Makespan, Goal::Energy, Goal::Turnaround]),
    ) {
        let instances: usize = tasks.iter().map(|task| usize::from(task.2)).sum();
        let tasks = tasks.into_iter().map(|(cpu, watts, inst, runtime, kind)| json!({
            "cpu": cpu, "watts": watts, "inst": inst, "runtime": (kind > 0).then_some(runtime), "actual": {"runtime": runtime / 2},
            "host": (kind == 1).then_some("a"), "priority": kind / 6, "class_to_watts": (kind % 2 == 0).then(|| json!({"B": watts / 2})),
        })).collect();
        let hosts = json!([{"name": "a", "count": 3, "cpu": 8, "watts": 90}, {"name": "b", "count": 2, "cpu": 8, "watts": 90, "attributes": {"class": "B"}}]);
        let (totals, attempts) = simulate(PolicyName::Optimize, goal, &tasks, &hosts, Some(budget));
        prop_assert!(attempts.len() == instances && totals.peak_watts <= Watts::whole(budget));
        for attempt in &attempts {
            let beside = attempts.iter().filter(|other| other.host == attempt.host && other.launched <= attempt.launched && Some(attempt.launched) < other.ended);
            let used: Resources = beside.map(|other| other.need).sum();
            prop_assert!(used.fits_in(&support::hosts(hosts.clone())[0].total));
        }
        prop_assert_eq!(attempts, simulate(PolicyName::Optimize, goal, &tasks, &hosts, Some(budget)).1);
    }
}

fn with_cluster(tasks: Value) -> Folder {
    let folder = Folder::with(tasks);
    folder.write(
        "c.json",
        json!({"hosts": [{"name": "<n>", "count": 2, "cpu": 4, "ram": 999, "idle_watts": 10}]}).to_string(),
    );
    folder
}

#[test]
fn simulate_counts_actual_figures_and_timeouts_and_touches_no_state() {
    let folder = with_cluster(json!([
        {"runtime": 1, "watts": 1, "actual": {"runtime": 100, "watts": 30}},
        {"runtime": 99, "watts": 0, "timeout": 5},
        {"runtime": 1, "cpu": 5},
    ]));
    let summary = folder.run("simulate w.json --cluster c.json --json").expect(1).json();
    assert_eq!(
        json!([summary["makespan_s"], summary["energy_j"], summary["peak_watts"]]),
        json!([100.0, 5000.0, 50.0])
    );
    assert_eq!((outcomes(&summary), &summary["failures"][0]["message"]), ([1, 1, 1], &json!("timed out after 5.0 s")));
    assert!(!folder.path(".wattpack").exists());
    folder.run("simulate w.json").expect(2).says("--cluster");
    folder.set_tasks(json!([{"name": "vague"}]));
    folder.run("simulate w.json --cluster c.json").expect(2).says("task \"vague\"").says("add `runtime`");
}

#[test]
fn runtimes_are_remembered_by_what_ran_and_used_offline_only_when_asked() {
    let tasks = |names: [&str; 2]| json!([{"name": names[0], "cmd": "true", "runtime": 900}, {"name": names[1], "cmd": "sleep 1", "runtime": 0.001}]);
    let folder = with_cluster(tasks(["a", "b"]));
    folder.run("run w.json").expect(0);
    folder.set_tasks(tasks(["quick", "slow"]));
    let first =
        |flags: &str| folder.json(&format!("plan w.json --goal turnaround {flags}"))["placements"][0]["task"].clone();
    assert_eq!([first(""), first("--cluster c.json"), first("--cluster c.json --learned")], ["quick", "slow", "quick"]);
}

#[test]
fn compare_covers_every_policy_and_goal() {
    let folder = with_cluster(json!([{"runtime": 10, "cpu": 1, "inst": 8}]));
    let policies = folder.json("compare w.json --cluster c.json --report page.html")["policies"].clone();
    let makespans: Vec<_> =
        policies.as_array().unwrap().iter().map(|run| format!("{} {}", run["policy"], run["makespan_s"])).collect();
    assert_eq!((makespans.len(), &*makespans[0], &*makespans[3]), (10, "\"optimize\" 10.0", "\"first-fit\" 12.0"));
    assert!(folder.read("page.html").contains("optimize, turnaround"));
}

const HOSTILE: &str = "=cmd|'<script>alert(1)</script>\",\n";

#[test]
fn a_report_needs_no_network_and_keeps_users_text_as_text() {
    let folder = with_cluster(
        json!([{"name": HOSTILE, "cmd": "sleep 0.1; exit 3", "runtime": 1}, {"name": "next", "after": HOSTILE, "runtime": 1}]),
    );
    folder.run("run w.json --power-budget 50").expect(1);
    let stored = folder.run("report").expect(0).says("Command exited with status 3").says("did not finish").stdout;
    for page in [stored, folder.run("simulate w.json --cluster c.json --format html").expect(0).stdout] {
        assert!(
            page.contains("&lt;script&gt;")
                && !["<script", "<n>", "://", "url(", "NaN", "inf\""].iter().any(|sign| page.contains(sign))
        );
    }
}

#[test]
fn csv_has_the_attempts_and_a_power_series_that_adds_up() {
    let folder = with_cluster(json!([{"name": HOSTILE, "runtime": 10, "watts": 30, "inst": 3}]));
    let text =
        folder.run("simulate w.json --cluster c.json --power-budget 90 --trust declared --format csv").expect(0).stdout;
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let column = |record, name: &str| {
        rows.iter().filter(|row| row["record"] == record).map(|row| row[name].clone()).collect::<Vec<_>>()
    };
    assert_eq!(column("attempt", "task"), vec![format!("'{HOSTILE}"); 3]);
    assert_eq!([column("power", "watts"), column("power", "energy_j")], [["80.0", "50.0"], ["800.0", "500.0"]]);
}
