//! The promise, phases and group limits, over whole simulated runs that are judged by the true watts.

mod support;

use std::ops::RangeInclusive;

use serde_json::{Value, json};
use strum::VariantArray;
use support::program::Folder;
use wattpack::placement::policies::PolicyName;

const ROUGH_METERS: [&str; 2] = ["--meter-lag 2s --meter-noise 3%", "--meter-refresh 10s"];

fn folder(tasks: Value, hosts: Value, config: &str) -> Folder {
    let folder = Folder::new();
    folder.write("w.json", support::workload_file(tasks).to_string());
    folder.write("c.json", json!({"hosts": hosts}).to_string());
    folder.write("wattpack.toml", config);
    folder
}

fn simulate(folder: &Folder, flags: &str) -> Value {
    folder.json(&format!("simulate w.json --cluster c.json {flags}"))
}

/// Four hosts of 400 W, under a budget that leaves their tasks 800 W.
fn on_four_hosts(tasks: Value) -> Folder {
    let hosts = json!([{"name": "n", "count": 4, "cpu": 32, "ram": 999, "watts": 400, "idle_watts": 50}]);
    folder(tasks, hosts, "power_budget = 1000")
}

/// The highest draw, as a part of any limit.
fn fullest(run: &Value) -> f64 {
    let part = |limit: &Value| limit["peak_watts"].as_f64().unwrap() / limit["limit_watts"].as_f64().unwrap();
    run["limits"].as_array().unwrap().iter().map(part).reduce(f64::max).unwrap()
}

fn makespan(run: &Value) -> f64 {
    run["makespan_s"].as_f64().unwrap()
}

fn drawing(name: impl ToString, declared: f64, truth: f64, runtime: u32) -> Value {
    let name = name.to_string();
    json!({"name": name, "cmd": name, "watts": declared, "runtime": runtime, "actual": {"watts": truth}})
}

fn with(mut task: Value, more: Value) -> Value {
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    task
}

#[test]
fn a_task_within_the_promise_breaks_no_limit_however_many_were_right_before() {
    let setup = with(drawing("setup", 40.0, 40.0, 30), json!({"inst": 40, "cmd": "same"}));
    let after_setup = |more: Value| {
        let late = (0..30).map(|n| with(with(drawing(n, 40.0, 80.0, 60), json!({"after": "setup"})), more.clone()));
        late.chain([setup.clone()]).collect()
    };
    let cases: [(_, Value); 6] = [
        ("other commands", after_setup(json!({}))),
        ("the same command and figure", after_setup(json!({"cmd": "same"}))),
        ("the same command", after_setup(json!({"cmd": "same", "watts": 100, "actual": {"watts": 200}}))),
        ("short tasks", (0..100).map(|n| drawing(n, 20.0, 40.0, 2)).collect()),
        ("no watts", json!([with(drawing("t", 0.0, 20.0, 60), json!({"inst": 60, "cpu": 2}))])),
        ("gangs", (0..6).map(|n| with(drawing(n, 50.0, 100.0, 60), json!({"inst": 6, "gang": n}))).collect()),
    ];
    for (name, tasks) in cases {
        let folder = on_four_hosts(tasks);
        for (meter, allowed) in [("", 1.0), (ROUGH_METERS[0], 1.03), (ROUGH_METERS[1], 1.03)] {
            let top = fullest(&simulate(&folder, meter));
            assert!(top <= allowed, "{name}, {meter}: {top}");
        }
        assert!(fullest(&simulate(&folder, "--trust declared")) > 1.2, "{name} needs no margin");
    }
}

#[test]
fn three_times_the_figure_overshoots_a_little_and_that_is_told() {
    for (declared, truth) in [(0.0, 30.0), (20.0, 60.0), (80.0, 240.0)] {
        let top = fullest(&simulate(&on_four_hosts((0..40).map(|n| drawing(n, declared, truth, 100)).collect()), ""));
        assert!(top <= 1.15, "{declared} W: {top}");
    }
    let folder = on_four_hosts(json!([with(drawing("t", 100.0, 150.0, 60), json!({"inst": 4, "host": "n-2"}))]));
    let over = json!({"name": "host=n-2", "limit_watts": 400.0, "peak_watts": 600.0, "over_s": 60.0});
    assert_eq!(simulate(&folder, "--trust declared")["limits"][1], over);
    let run = folder.run("simulate w.json --cluster c.json --trust declared --report r.html");
    run.says("Over:   host=n-2 for 1m, at up to 600 W of 400 W");
    assert!(folder.read("r.html").contains("Over a limit: host=n-2"));
}

/// A `first` task, a gap, and then thirty that have its command and figure but draw `actual`.
fn after_one_alike(first: Value, actual: Value) -> Folder {
    let gap = with(drawing("gap", 1.0, 1.0, 30), json!({"after": "first"}));
    let late = (0..30).map(|n| with(first.clone(), json!({"name": n.to_string(), "after": "gap", "actual": actual})));
    on_four_hosts(late.chain([first.clone(), gap]).collect())
}

#[test]
fn one_task_neither_lowers_the_figure_nor_ends_the_steps_of_others_with_its_command() {
    let phases = json!({"watts": [{"for": "2m", "watts": 30}, {"watts": 100}]});
    assert!(fullest(&simulate(&after_one_alike(drawing("first", 100.0, 30.0, 600), phases), "")) <= 1.0);
    let tripled = json!({"watts": 120});
    assert!(fullest(&simulate(&after_one_alike(drawing("first", 40.0, 40.0, 600), tripled), "")) <= 1.15);
}

#[test]
fn a_task_that_declares_next_to_nothing_keeps_its_margin_through_a_quiet_start() {
    let phases = json!({"watts": [{"for": "60s", "watts": 2}, {"watts": 20}]});
    for declared in [0.0, 1.0] {
        let task = with(drawing("t", declared, 0.0, 200), json!({"inst": 60, "cpu": 2, "actual": phases}));
        assert!(fullest(&simulate(&on_four_hosts(json!([task])), "")) <= 1.0);
    }
}

#[test]
fn a_gang_is_one_step() {
    let gang = with(drawing("g", 50.0, 150.0, 100), json!({"inst": 4, "gang": "g", "after": "gap"}));
    let right = with(drawing("right", 100.0, 100.0, 999), json!({"inst": 4}));
    let hosts = json!([{"name": "n", "count": 4, "cpu": 32, "ram": 999, "idle_watts": 0}]);
    let folder = folder(json!([right, drawing("gap", 1.0, 1.0, 99), gang]), hosts, "power_budget = 820");
    assert!(fullest(&simulate(&folder, "")) <= 1.15);
}

#[test]
fn a_task_waits_for_a_host_or_rack_that_holds_its_whole_margin() {
    let host = |name, watts| json!({"name": name, "cpu": 9, "ram": 999, "watts": watts, "idle_watts": 0, "attributes": {"rack": name}});
    let tasks: Value = (0..3).map(|n| drawing(n, 300.0, 570.0, 60)).collect();
    for (small, config) in [(400, ""), (1000, "[limits.rack]\na = 400")] {
        let folder = folder(tasks.clone(), json!([host("a", small), host("b", 1000)]), config);
        for policy in PolicyName::VARIANTS {
            let run = simulate(&folder, &format!("--policy {policy} --power-budget 5000"));
            assert!(fullest(&run) <= 1.0 && makespan(&run) == 180.0, "{policy}: {}", run["limits"]);
        }
    }
}

/// The makespan of 150 instances, one task in five of which draws 1.9 times its figure, over that with the truth known.
fn cost_of_margins(instances: usize, runtimes: RangeInclusive<u32>, meter: &str, seed: u64) -> f64 {
    let mut rng = fastrand::Rng::with_seed(seed);
    let figure = |_| (f64::from(rng.u8(10..=80)), rng.u8(..5) == 0, rng.u32(runtimes.clone()));
    let figures: Vec<_> = (0..150 / instances).map(figure).collect();
    let time = |knows_truth: bool, flags| {
        let task = |(n, &(watts, is_low, runtime))| {
            let truth = if is_low { 1.9 * watts } else { watts };
            with(drawing(n, if knows_truth { truth } else { watts }, truth, runtime), json!({"inst": instances}))
        };
        makespan(&simulate(&on_four_hosts(figures.iter().enumerate().map(task).collect()), flags))
    };
    time(false, meter) / time(true, "--trust declared") - 1.0
}

#[test]
fn a_gang_waits_for_hosts_that_hold_its_whole_margins() {
    let hosts = json!([
        {"name": "weak", "count": 2, "cpu": 16, "ram": 99, "watts": 100}, {"name": "strong", "count": 2, "cpu": 16, "ram": 99, "watts": 200}]);
    let pair = |n| with(drawing(n, 80.0, 160.0, 60), json!({"gang": n, "inst": 2, "cpu": 16}));
    let run = simulate(&folder((0..3).map(pair).collect(), hosts, "power_budget = 400"), "");
    assert!(fullest(&run) <= 1.0, "{}", run["limits"]);
}

/// Each task and gang could have its whole margin, though some only on the larger hosts, or with the others off.
fn large_for_the_budget(rng: &mut fastrand::Rng) -> Value {
    let arrival = rng.choice([0, 3600]);
    let task = |n: u32| {
        let (cpu, is_gang) = (1 << rng.u32(..5), rng.u8(..3) == 0);
        let watts = f64::from(cpu * rng.u32(3..=6));
        let mut task = drawing(n, watts, watts * rng.choice([1.0, 1.95]).unwrap(), 60 * rng.u32(1..40));
        task["actual"]["arrival"] = json!(arrival);
        with(task, json!({"cpu": cpu, "inst": 2, "gang": (is_gang && cpu < 16).then_some(n), "project": rng.u8(..2)}))
    };
    (0..6).map(task).chain([drawing("first", 5.0, 5.0, 5)]).collect()
}

#[test]
fn under_sleep_hosts_go_off_before_a_margin_shrinks() {
    let hosts = json!([
        {"name": "large", "count": 2, "cpu": 16, "ram": 99, "watts": 200, "idle_watts": 90},
        {"name": "small", "count": 2, "cpu": 16, "ram": 99, "watts": 100, "idle_watts": 40}]);
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let folder = folder(large_for_the_budget(&mut rng), hosts.clone(), "power_budget = 330");
        let flags = rng.choice(["", "--keep-awake 1", "--sleep-after 1h"]).unwrap();
        let run = simulate(&folder, &format!("--sleep --policy first-fit {flags}"));
        assert!(fullest(&run) <= 1.0, "seed {seed}: {}", run["limits"]);
    }
}

#[test]
fn margins_cost_long_tasks_little_time() {
    for (instances, runtimes) in [(1, 60..=600), (15, 60..=600), (1, 1..=10), (15, 1..=10)] {
        let mean =
            |meter| (1..=3).map(|seed| cost_of_margins(instances, runtimes.clone(), meter, seed)).sum::<f64>() / 3.0;
        let costs = ["", ROUGH_METERS[0], ROUGH_METERS[1]].map(mean);
        println!("tasks of {instances} instances and {runtimes:?} s: {:.0?}% longer", costs.map(|cost| 100.0 * cost));
        assert!(costs[0] <= if *runtimes.start() >= 60 { 0.08 } else { 2.5 });
    }
}

#[test]
fn a_task_with_phases_is_admitted_by_its_peak() {
    let phases = json!({"watts": [{"for": "100s", "watts": 40}, {"watts": 90}]});
    for declared in [50.0, 90.0, 150.0] {
        let folder =
            on_four_hosts(json!([with(drawing("t", declared, 0.0, 150), json!({"inst": 40, "actual": phases}))]));
        for meter in ["", ROUGH_METERS[0], ROUGH_METERS[1]] {
            let run = simulate(&folder, meter);
            // Eight fit at once, which makes five waves. A slow gauge lowers no figure here, and keeps a margin at each start.
            let waves = if meter == ROUGH_METERS[1] { 10.0 } else { 9.0 };
            let (top, time) = (fullest(&run), makespan(&run));
            assert!(top <= 1.03 && time <= waves * 150.0, "{declared} W, {meter}: {top} {time}");
        }
    }
}

fn assert_kept(folder: &Folder, allowed: [f64; 3]) {
    for (meter, allowed) in ["", ROUGH_METERS[0], ROUGH_METERS[1]].into_iter().zip(allowed) {
        let top = fullest(&simulate(folder, meter));
        assert!(top <= allowed, "{meter}: {top}");
    }
}

fn doubling_after(time: &str, watts: f64) -> Value {
    json!({"watts": [{"for": time, "watts": watts}, {"watts": 2.0 * watts}]})
}

#[test]
fn a_sweep_that_doubles_its_draw_late_breaks_no_limit() {
    let task = |name| with(drawing(name, 40.0, 0.0, 300), json!({"actual": doubling_after("2m", 40.0)}));
    assert_kept(&on_four_hosts(json!([with(task(0), json!({"inst": 60}))])), [1.0, 1.03, 1.03]);
    let one_by_one = on_four_hosts((0..60).map(task).collect());
    assert!(fullest(&simulate(&one_by_one, "")) <= 1.0);
}

#[test]
fn once_a_task_has_shown_a_late_phase_the_others_of_its_run_are_watched_as_long() {
    let task = |n: u32| {
        let watts = 30.0 + f64::from(n);
        let after = (n > 0).then_some("0");
        with(drawing(n, watts, 0.0, 200), json!({"actual": doubling_after("1m", watts), "after": after}))
    };
    assert!(fullest(&simulate(&on_four_hosts((0..40).map(task).collect()), "")) <= 1.0);
}

#[test]
fn later_waves_keep_a_margin_for_a_spike_at_the_start() {
    let phases = json!({"watts": [{"for": 7, "watts": 20}, {"for": 5, "watts": 160}, {"watts": 80}]});
    for declared in [80.0, 160.0] {
        let task = with(drawing("t", declared, 0.0, 300), json!({"inst": 40, "actual": phases}));
        assert_kept(&on_four_hosts(json!([task])), [1.0, 1.03, 1.03]);
    }
}

#[test]
fn a_host_that_is_never_empty_does_not_take_a_task_for_its_base_load() {
    let watts =
        [(10, 50), (4, 280), (3, 80), (1500, 450), (10, 20)].map(|(s, watts)| json!({"for": s, "watts": watts}));
    let task = with(drawing("t", 900.0, 0.0, 1527), json!({"inst": 40, "actual": {"watts": watts}}));
    let hosts = json!([{"name": "n", "count": 12, "cpu": 8, "ram": 99, "idle_watts": 350}]);
    let run = simulate(&folder(json!([task]), hosts, "power_budget = 7150"), "");
    assert!(fullest(&run) <= 1.0 && makespan(&run) <= 9.0 * 1527.0, "{} {}", fullest(&run), makespan(&run));
}

#[test]
fn short_tasks_far_over_their_figure_are_learned_under_a_slow_gauge() {
    let folder = on_four_hosts(json!([with(drawing("t", 20.0, 100.0, 8), json!({"inst": 1000}))]));
    let run = simulate(&folder, ROUGH_METERS[1]);
    assert!(run["over_budget_s"].as_f64().unwrap() <= 0.1 * makespan(&run), "{}", run["limits"]);
}

#[test]
fn a_gang_too_large_for_whole_margins_starts_with_what_the_hosts_can_give() {
    let run =
        simulate(&on_four_hosts(json!([with(drawing("g", 130.0, 130.0, 60), json!({"inst": 6, "gang": "g"}))])), "");
    assert_eq!(makespan(&run), 60.0);
}

fn host(name: &str, cpu: u32, attributes: Value) -> Value {
    json!({"name": name, "cpu": cpu, "ram": 999, "idle_watts": 0, "attributes": attributes})
}

/// `x` takes from the rack of `y` and from the feed of `z`, so whatever runs there wastes as much again.
fn crossed_groups(tasks: Value) -> Folder {
    let hosts = [("x", "r0", "a"), ("y", "r0", "b"), ("z", "r1", "a")];
    let hosts = hosts.map(|(name, rack, feed)| host(name, 32, json!({"rack": rack, "feed": feed})));
    folder(tasks, json!(hosts), "[limits.rack]\n'*' = 400\n[limits.feed]\na = '0.4kW'\nb = 400")
}

#[test]
fn every_policy_keeps_overlapping_groups_and_optimize_strands_no_watts() {
    let folder = crossed_groups(
        json!([{"watts": 50, "runtime": 100, "inst": 60}, {"watts": 50, "runtime": 100, "inst": 4, "gang": "g"}]),
    );
    for policy in PolicyName::VARIANTS {
        let run = simulate(&folder, &format!("--policy {policy} --trust declared"));
        assert!(fullest(&run) == 1.0 && run["limits"].as_array().unwrap().len() >= 4, "{policy}");
    }
    let folder = crossed_groups(json!([{"watts": 50, "runtime": 100, "inst": 64}]));
    assert_eq!(makespan(&simulate(&folder, "--trust declared")), 400.0);
}

#[test]
fn optimize_sends_hot_tasks_where_the_watts_are() {
    let hosts = json!([host("a", 8, json!({"rack": "poor"})), host("b", 8, json!({"rack": "rich"}))]);
    let tasks = json!([{"watts": 100, "runtime": 100, "inst": 8}, {"watts": 10, "runtime": 100, "inst": 8}]);
    let folder = folder(tasks, hosts, "[limits.rack]\npoor = 200\nrich = 800");
    assert_eq!(makespan(&simulate(&folder, "--trust declared")), 100.0);
}

#[test]
fn the_limit_that_binds_is_named_and_so_is_one_that_matches_no_host() {
    let task =
        |name: &str, gang: Option<&str>| json!({"name": name, "host": "z", "watts": 150, "inst": 2, "gang": gang});
    let folder = crossed_groups(json!([
        with(task("first", None), json!({"priority": 1})),
        task("one", None),
        task("many", Some("g"))
    ]));
    let plan = || folder.run("plan w.json --cluster c.json").expect(0);
    plan().says("power limit of feed=a: needs 150 W").says("power limit of feed=a: the 2 members of gang");
    folder.write("wattpack.toml", "[limits.rak]\nr0 = 1\n[limits.rack]\nr9 = 1");
    plan().says("[limits.\"rak\"] in the config file matches no host").says("\"r9\" under [limits.\"rack\"]");
}

#[test]
fn auto_caps_only_the_rack_that_is_over() {
    let hosts = json!([host("a", 4, json!({"rack": "r0"})), host("b", 4, json!({"rack": "r1"}))]);
    let tasks = json!([
        with(drawing("hot", 50.0, 60.0, 300), json!({"inst": 4, "host": "a"})),
        with(drawing("right", 50.0, 50.0, 300), json!({"inst": 4, "host": "b"}))
    ]);
    let run = simulate(&folder(tasks, hosts, "[limits.rack]\n'*' = 200"), "--trust declared --powercap auto");
    let on_time = run["attempts"].as_array().unwrap().iter().filter(|attempt| attempt["end_s"] == 300.0);
    assert_eq!(on_time.map(|attempt| &attempt["host"]).collect::<Vec<_>>(), ["b"; 4]);
    assert!(run["limits"][0]["over_s"].as_f64() < Some(5.0), "{}", run["limits"]);
}

#[test]
fn a_schedule_that_was_never_broken_is_not_told_as_broken() {
    let schedule = "[budget_schedule]\n'Mon-Fri 08:00' = 200\n'Sat 00:00' = 'none'";
    let folder =
        folder(json!([{"watts": 100, "runtime": "5h", "inst": 12}]), json!([host("n", 8, json!({}))]), schedule);
    let run = folder.run("simulate w.json --cluster c.json --trust declared --start-at 'Mon 02:00'").expect(0);
    assert!(!run.says("Peak:   800 W;").stdout.contains("Over"));
}

#[test]
fn an_idle_host_is_metered_to_the_end() {
    let hosts = json!([{"name": "n", "count": 2, "cpu": 4, "ram": 999, "idle_watts": 100}]);
    let run = simulate(&folder(json!([{"watts": 50, "runtime": "1h"}]), hosts, ""), "--power-budget 400");
    assert_eq!(run["energy_by_host"][1]["meter_j"].as_f64().map(|joules| (joules / 1000.0).round()), Some(360.0));
}
