//! What attempts really use, the progress that they report, and when a run is expected to end.

mod support;

use serde_json::json;
use support::program::{Folder, GATED, eventually};
use support::scene::{Scene, budget};
use wattpack::engine::{Adjustment, Event, PartDone, Settings, SleepSettings};
use wattpack::units::Span;

/// Holds 64 MiB for as long as its reader takes nothing.
const HOLDS_MEMORY: &str = "dd if=/dev/zero bs=64M count=1 2>/dev/null";

#[test]
fn exit_codes_cpu_and_memory_are_kept_and_bad_declarations_pointed_out() {
    let folder = Folder::with(json!([
        {"name": "small", "ram": 16, "cmd": format!("for i in 1 2 3; do {HOLDS_MEMORY} | sleep 2.5 & done; wait")},
        {"name": "large", "ram": 2048, "cmd": "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done"},
        {"name": "killed", "cmd": "kill -9 $$"},
    ]));
    folder
        .run("run w.json")
        .expect(1)
        .says("`ram` of \"small\" is far too low")
        .says("`ram` of \"large\" is far too high");
    let attempt = |task| folder.json(&format!("why {task}"))["attempts"][0].clone();
    assert!((192.0..260.0).contains(&attempt("small")["peak_ram_mib"].as_f64().unwrap()), "{}", attempt("small"));
    assert!(attempt("large")["cpu_s"].as_f64().unwrap() > 0.02 && attempt("large")["exit_code"] == 0);
    assert_eq!(attempt("killed")["exit_code"], 137);
    assert_eq!(folder.json("profile")["misdeclared"].as_array().unwrap().len(), 2);
}

#[test]
fn reported_progress_gives_a_run_its_end() {
    let folder = Folder::with(json!([{"cmd": format!("echo 1% >$WATTPACK_PROGRESS_FILE; {GATED}")}]));
    let _run = folder.start("run w.json");
    folder.await_starts(1);
    eventually("it is read", || folder.json("status")["tasks"][0]["progress"] == 0.01);
    let status = folder.json("status");
    let ratio = status["time_left_s"].as_f64().unwrap() / status["elapsed_s"].as_f64().unwrap();
    assert!((10.0..=99.0).contains(&ratio), "{status}");
    folder.run("status").says("Ends:   in about").says("1% done");
}

#[test]
fn the_expected_end_is_near_the_true_one() {
    let tasks = json!([
        {"name": "a", "inst": 50, "watts": 30, "runtime": 100},
        {"name": "b", "inst": 7, "cpu": 3, "watts": 30, "runtime": 40},
        {"after": ["a", "b"], "runtime": 300},
    ]);
    let new = || Scene::new(tasks.clone(), json!([{"name": "n", "count": 2, "cpu": 4}]), budget(150));
    let end = new().until(9000).attempts.values().filter_map(|attempt| attempt.ended).max().unwrap().0 / 1000;
    let mut scene = new();
    for now in (5..end).step_by(150) {
        let left = scene.until(now).engine.status().time_left(1).unwrap().as_f64();
        assert!((left - (end - now) as f64).abs() <= 0.15 * end as f64, "{left} s at {now} of {end}");
    }
}

#[test]
fn the_expected_end_of_a_large_run_is_kept_for_a_moment() {
    let tasks = (0..2000).map(|n| json!({"cmd": n, "runtime": 100})).collect();
    let mut scene = Scene::new(tasks, json!([{"name": "n", "cpu": 4}]), Settings::for_known_hosts());
    let before = scene.until(1).engine.status().time_left(1);
    scene.handle(Event::Adjust { run: 1, task: None, adjustment: Adjustment::Hold });
    assert!(before.is_some() && scene.engine.status().time_left(1) == before);
    assert_eq!(scene.until(2).engine.status().time_left(1), None);
}

#[test]
fn a_host_is_woken_once_progress_shows_that_a_task_will_not_end_in_time() {
    let wakes_with = |progress: Option<&str>| {
        let tasks = json!([{"cpu": 2, "runtime": 230}, {"cpu": 2, "not_before": 200, "runtime": 10}]);
        let sleep = Some(SleepSettings { after: Some(Span::whole(30)), ..SleepSettings::default() });
        let hosts = json!([{"name": "n", "count": 2, "cpu": 2, "idle_watts": 100, "boot_time": 60}]);
        let mut scene = Scene::new(tasks, hosts, Settings { sleep, ..Settings::default() });
        scene.until(190);
        progress.into_iter().for_each(|part| scene.handle(Event::Progressed(1, PartDone::parse(part).unwrap())));
        scene.until(220).calls.iter().any(|call| format!("{call:?}").contains("PowerOn"))
    };
    assert_eq!([None, Some("10%")].map(wakes_with), [false, true]);
}
