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
