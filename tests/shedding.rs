//! What happens to running tasks when a limit is exceeded: in virtual time, and with real processes on this machine.

mod support;

use std::time::Duration;

use jiff::tz::TimeZone;
use rustix::process::Signal;
use serde_json::{Value, json};
use support::program::{Folder, eventually};
use support::scene::{Scene, budget, budget_change};
use support::service::Service;
use wattpack::cluster::model::MeterModel;
use wattpack::engine::{AttemptState, Call, Event, Settings, ShedMode};
use wattpack::power::{BudgetRequest, Reading, Schedule};
use wattpack::units::{Span, Time, Watts};

fn one_host(tasks: Value, settings: Settings) -> Scene {
    Scene::new(tasks, json!([{"name": "n", "cpu": 32}]), settings)
}

fn pausing(watts: i64) -> Settings {
    Settings { shedding: ShedMode::Pause, ..budget(watts) }
}

fn long(name: &str, more: Value) -> Value {
    let mut task = json!({"name": name, "cmd": name, "watts": 100, "runtime": 1000});
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    task
}

fn preempted(scene: &Scene) -> Vec<&str> {
    let attempts = scene.attempts.values().filter(|attempt| attempt.state == AttemptState::Preempted);
    attempts.map(|attempt| scene.workload.tasks[attempt.task.index as usize].name.as_str()).collect()
}

#[test]
fn the_lowest_priority_goes_first_then_the_least_work_and_it_costs_no_retry() {
    let tasks = json!([
        long("first", json!({"runtime": 50})),
        long("old", json!({"preemptible": true})),
        long("young", json!({"preemptible": true, "after": "first"})),
        long("vital", json!({"preemptible": true, "after": "first", "priority": 1})),
        long("low", json!({"preemptible": true, "priority": -1})),
        long("unwilling", json!({"priority": -2})),
    ]);
    let mut scene = one_host(tasks, budget(500));
    scene.until(100).handle(budget_change(300));
    assert_eq!(preempted(scene.until(106)), ["low", "young"]);
    assert_eq!(scene.engine.status().load().total(), Watts::whole(300));
    assert_eq!(scene.until(4000).outcomes(), [6, 0, 0]);
}

#[test]
fn shed_takes_any_task_but_an_at_most_once_one_and_a_gang_whole_and_only_under_its_own_limit() {
    let hosts =
        json!([{"name": "a", "cpu": 9, "attributes": {"rack": 1}}, {"name": "b", "cpu": 9, "attributes": {"rack": 2}}]);
    let tasks = json!([
        long("once", json!({"host": "a", "at_most_once": true, "preemptible": true, "priority": -1})),
        long("here", json!({"host": "a", "gang": "g"})),
        long("there", json!({"host": "b", "gang": "g"})),
        long("elsewhere", json!({"host": "b", "priority": -1})),
    ]);
    let mut scene = Scene::new(tasks, hosts, budget(999));
    let request =
        BudgetRequest { scope: "rack=1".parse().unwrap(), watts: Some(Watts::whole(150)), ..Default::default() };
    scene.until(10).handle(Event::Budget(request.clone()));
    assert_eq!(preempted(scene.until(100)), [""; 0]);
    assert!(scene.notices.contains("rack=1 is at 200 W, over its limit of 150 W"), "{}", scene.notices);
    scene.handle(Event::Budget(BudgetRequest { shed: true, ..request }));
    assert_eq!(preempted(scene.until(106)), ["here", "there"]);
}

#[test]
fn a_pause_loses_nothing_counts_towards_no_timeout_and_ends_with_the_change() {
    let tasks =
        json!([long("t", json!({"inst": 2, "runtime": 100, "timeout": 110})), long("next", json!({"after": "t"}))]);
    let mut scene = one_host(tasks, pausing(200));
    let request = BudgetRequest { watts: Some(Watts::ZERO), duration: Some(Span::whole(500)), ..Default::default() };
    scene.until(30).handle(Event::Budget(request));
    assert!(scene.until(31).why("t").contains("is paused"));
    assert_eq!(scene.until(700).starts("next"), [600]);
    assert_eq!(scene.of("t").iter().map(|attempt| attempt.joules(scene.now)).collect::<Vec<_>>(), [10_000.0; 2]);
    assert_eq!(scene.runtimes, [Span::whole(100); 2]);
}

#[test]
fn a_paused_task_goes_on_before_a_new_one_starts_unless_it_cannot_fit_at_all() {
    let tasks = json!([long("big", json!({"inst": 2, "priority": 1})), long("small", json!({"watts": 10}))]);
    let mut scene = one_host(tasks.clone(), pausing(200));
    scene.until(10).handle(budget_change(150));
    assert_eq!(scene.until(1500).starts("small"), [1000]);
    let mut scene = one_host(tasks, pausing(200));
    scene.until(10).handle(budget_change(50));
    assert_eq!(scene.until(1500).starts("small"), [13]);
}

#[test]
fn a_suspend_of_this_machine_counts_towards_no_timeout() {
    let mut scene = one_host(json!([long("t", json!({"timeout": 100}))]), pausing(200));
    scene.until(90).handle(Event::Suspended(Span::whole(80)));
    assert_eq!(
        (scene.until(179).count(|call| matches!(call, Call::Kill { .. })), scene.until(190).outcomes()),
        (0, [0, 1, 0])
    );
}

#[test]
fn a_task_of_unknown_length_that_can_be_shed_starts_before_a_fall_and_is_gone_by_then() {
    let steps = [("00:00".into(), None), ("00:00:08".into(), Some(Watts::whole(50))), ("00:01".into(), None)];
    let schedule = Some(Schedule::new(&steps.into(), TimeZone::UTC).unwrap());
    let tasks = json!([{"name": "willing", "watts": 100, "preemptible": true}, {"name": "unwilling", "watts": 100}]);
    let mut scene = one_host(tasks, Settings { schedule, ..Settings::default() });
    assert_eq!(scene.until(100).starts("willing"), [0, 60]);
    assert!(scene.of("willing")[0].ended <= Some(Time(8000)) && scene.starts("unwilling").is_empty());
}

/// A task of 20 W under an exact meter, to which another program adds 90 W for five seconds.
fn scheduled(steps: &[(&str, i64)]) -> Settings {
    let steps = steps.iter().map(|&(at, watts)| (at.into(), Some(Watts::whole(watts)))).collect();
    Settings { schedule: Some(Schedule::new(&steps, TimeZone::UTC).unwrap()), ..budget(9999) }
}

fn of_unknown_length(name: &str, more: Value) -> Value {
    let mut task = long(name, more);
    task["preemptible"] = true.into();
    task.as_object_mut().unwrap().remove("runtime");
    task["cmd"] = "long".into();
    task
}

#[test]
fn before_each_fall_a_task_runs_for_as_long_as_its_own_grace_allows() {
    let slow = of_unknown_length("slow", json!({"kill_grace": "5m", "priority": -1}));
    let tasks = json!([slow, of_unknown_length("quick", json!({"inst": 3}))]);
    let mut scene = one_host(tasks, scheduled(&[("00:00", 500), ("00:10", 400), ("00:11", 100)]));
    let kills = [357, 359, 654, 656]
        .map(|at| scene.until(at).attempts.values().filter(|attempt| attempt.stop.is_some()).count());
    assert_eq!(kills, [0, 1, 1, 3]);
}

#[test]
fn a_preempted_task_waits_for_a_period_that_is_longer_than_the_one_it_had() {
    let steps = [("00:00", 100), ("01:20", 0), ("02:00", 100), ("03:25", 0)];
    let mut scene = one_host(json!([of_unknown_length("t", json!({}))]), scheduled(&steps));
    assert_eq!((scene.until(13_000).starts("t"), scene.outcomes()), (vec![0, 7200], [1, 0, 0]));
}

#[test]
fn a_gang_is_not_preempted_once_its_unwilling_member_has_finished() {
    let unwilling = long("a", json!({"gang": "g", "runtime": 10}));
    let mut scene = one_host(json!([unwilling, long("b", json!({"gang": "g", "preemptible": true}))]), budget(200));
    scene.until(50).handle(budget_change(50));
    assert_eq!(preempted(scene.until(100)), [""; 0]);
}

#[test]
fn a_paused_task_is_not_overtaken_by_one_of_a_lower_priority_and_says_if_it_cannot_fit() {
    let tasks = json!([
        long("top", json!({"priority": 2})),
        long("large", json!({"priority": 1})),
        long("small", json!({"watts": 10}))
    ]);
    let mut scene = one_host(tasks, pausing(300));
    scene.until(10).handle(budget_change(0));
    assert!(
        scene.until(20).notices.contains("task \"large\" draws 100 W and the limits leave 0 W, so it stays paused")
    );
    scene.handle(budget_change(150));
    assert_eq!(scene.until(30).engine.status().load().total(), Watts::whole(100));
}

#[test]
fn a_task_that_cannot_be_paused_counts_again_and_another_gives_way() {
    let mut scene = one_host(json!([long("t", json!({"inst": 2}))]), pausing(200));
    let paused = |scene: &Scene| {
        scene
            .of("t")
            .iter()
            .map(|attempt| attempt.pauses.last().is_some_and(|pause| pause.until.is_none()))
            .collect::<Vec<_>>()
    };
    scene.until(10).handle(budget_change(100));
    assert_eq!(paused(scene.until(11)), [false, true]);
    scene.handle(Event::PauseFailed(scene.of("t")[1].id));
    assert_eq!(paused(scene.until(16)), [true, false]);
    assert!(scene.notices.contains("could not be paused"));
}

#[test]
fn a_meter_whose_first_request_fails_is_waited_for_a_little_longer() {
    let mut scene =
        one_host(json!([long("gap", json!({"runtime": 10})), long("t", json!({"after": "gap"}))]), budget(200));
    let host = scene.until(9).of("gap")[0].host.clone();
    scene.handle(Event::MeterStarted(host.clone()));
    scene.handle(Event::Reading(host, Err(std::sync::Arc::new(std::fmt::Error))));
    assert_eq!(scene.until(20).starts("t"), [12]);
}

fn with_burst(settings: Settings) -> Scene {
    let task = long("t", json!({"watts": 20, "cpu": 32, "runtime": 40, "inst": 3, "preemptible": true}));
    let mut scene = one_host(json!([task]), Settings { shared: false, ..settings });
    scene.master.add_meters(MeterModel { never_rests: true, ..MeterModel::default() });
    scene.distort = |reading: &mut Reading| {
        if (20_001..=25_000).contains(&reading.to.0) {
            reading.watts += Watts::whole(90);
        }
    };
    scene.until(200);
    scene
}

#[test]
fn another_programs_burst_stops_no_task_and_does_not_become_a_figure() {
    for scene in [with_burst(budget(100)), with_burst(pausing(100))] {
        let watts: Vec<_> = scene.of("t").iter().map(|attempt| attempt.need.watts.as_f64()).collect();
        assert!(
            scene.outcomes() == [3, 0, 0] && watts.len() == 3 && watts.iter().all(|&watts| watts < 25.0),
            "{watts:?}"
        );
        assert!(scene.notices.contains("over the budget of 100 W"));
    }
}

#[test]
fn a_burst_during_the_warm_up_leaves_no_task_paused_for_good() {
    let task = long("t", json!({"watts": 40, "runtime": 60}));
    let mut scene = one_host(json!([task]), Settings { shared: false, ..pausing(100) });
    scene.master.add_meters(MeterModel { never_rests: true, ..MeterModel::default() });
    scene.distort = |reading: &mut Reading| {
        if (2_001..=5_000).contains(&reading.to.0) {
            reading.watts += Watts::whole(90);
        }
    };
    assert_eq!(scene.until(200).outcomes(), [1, 0, 0], "{}", scene.notices);
    assert_eq!(scene.of("t")[0].pauses.len(), 1);
}

#[test]
fn an_agent_of_unknown_idle_draw_that_joins_later_is_named_and_counted_high() {
    let mut scene = one_host(json!([long("t", json!({"inst": 9, "runtime": 100}))]), budget(300));
    let mut late = support::hosts(json!([{"name": "late", "cpu": 16}])).remove(0);
    late.idle = None;
    scene.until(10).master.add_agent(late);
    assert_eq!(scene.until(150).starts("t"), [0, 0, 0, 100]);
    assert_eq!(scene.notices.matches("the idle draw of \"late\" is unknown, so it counts as 160 W").count(), 1);
    assert_eq!(scene.until(800).outcomes(), [9, 0, 0]);
}

/// It beats from a child in a session of its own, which a signal to the task's group would miss.
const BEATING: &str = r#"echo "start $$" >>log; setsid sh -c 'until [ -e gate ]; do echo >>beat.$WATTPACK_INSTANCE; sleep 0.02; done' & wait"#;

/// The instances that beat within a fifth of a second.
fn beating(folder: &Folder) -> Vec<u32> {
    let beats = || [0, 1].map(|instance| folder.read(&format!("beat.{instance}")).len());
    let before = beats();
    std::thread::sleep(Duration::from_millis(200));
    (0..)
        .zip(before.into_iter().zip(beats()))
        .filter(|(_, (before, after))| after > before)
        .map(|(instance, _)| instance)
        .collect()
}

#[test]
fn on_this_machine_every_process_of_a_task_is_paused_until_the_change_ends() {
    let folder = Folder::with(json!([{"name": "t", "inst": 2, "watts": 100, "cmd": BEATING}]));
    let run = folder.start("run w.json --power-budget 200 --json");
    eventually("both run", || beating(&folder) == [0, 1]);
    folder.run("budget 100 --for 3s").expect(0).says("which holds for");
    eventually("the younger is paused", || beating(&folder) == [0]);
    eventually("it goes on", || beating(&folder) == [0, 1]);
    folder.open_gate();
    let summary = run.wait().expect(0).json();
    assert_eq!(
        summary["limits"],
        json!([{"name": "budget", "limit_watts": 200.0, "peak_watts": 200.0, "over_s": 0.0}])
    );
    assert!(folder.logged("start") == 2 && summary["attempts"][1]["paused_s"].as_f64() > Some(2.5), "{summary}");
}

#[test]
fn a_wattpack_that_is_stopped_or_killed_leaves_nothing_paused() {
    for signal in [Signal::TERM, Signal::KILL] {
        let folder = Folder::with(json!([{"watts": 100, "cmd": BEATING, "kill_grace": 999}]));
        let run = folder.start("run w.json --power-budget 200");
        folder.await_starts(1);
        folder.run("budget 1").expect(0);
        let status = format!("/proc/{}/status", folder.read("log").trim().trim_start_matches("start "));
        eventually("it is paused", || std::fs::read_to_string(&status).unwrap().contains("(stopped)"));
        run.stop(signal);
        eventually("it is gone", || !std::path::Path::new(&status).exists());
    }
}

#[test]
fn an_excess_that_nothing_can_shed_is_in_the_status_the_metrics_and_the_page() {
    let folder = Folder::with(json!([{"watts": 0, "cmd": BEATING}]));
    let service = Service::start(&folder, "--power-budget 200 --idle-watts 80");
    folder.run("submit w.json").expect(0);
    folder.await_starts(1);
    folder.run("budget 5 --on rack=nowhere").expect(2).says("no host has the attribute rack=nowhere");
    folder.run("budget 50").expect(0).says("The cluster is at 80 W, over its limit of 50 W");
    eventually("the time over is stored", || folder.json("status")["limits"][0]["over_s"].as_f64() > Some(0.0));
    folder.run("status").says("at up to 80 W of 50 W");
    assert!(service.call("GET /metrics", &[], "").1.contains("wattpack_limits_exceeded 1"));
    assert!(service.call("GET /page", &[], "").1.contains("The cluster is at 80 W, over its limit of 50 W"));
}

#[test]
fn a_budget_that_a_flag_has_replaced_never_comes_back() {
    let folder = Folder::new();
    for (flag, change, expected) in [(1000, "none", Value::Null), (2000, "", json!(2000.0)), (1000, "", json!(1000.0))]
    {
        let service = Service::start(&folder, &format!("--power-budget {flag}"));
        assert_eq!(folder.json(&format!("budget {change}"))["budget"], expected);
        service.process.stop(Signal::TERM).expect(0);
    }
}
