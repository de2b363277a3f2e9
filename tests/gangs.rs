//! Gangs start, fail and run again as one.

mod support;

use serde_json::{Value, json};
use support::program::{Folder, outcomes};
use support::scene::{Scene, budget};
use wattpack::engine::{AttemptState, Call, Event, Settings};

fn pair_of_hosts() -> Value {
    json!([{"name": "n", "count": 2, "cpu": 2}])
}

#[test]
fn a_gang_waits_for_room_for_all_and_is_charged_at_once() {
    let tasks = json!([{"name": "first", "priority": 1, "runtime": 30, "watts": 10}, {"name": "g", "gang": "g", "inst": 3, "watts": 30}]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), budget(95));
    assert_eq!(
        scene.until(20).why("g"),
        "the 3 members of gang \"g\" start together and need 90 W, and the hosts and the budget leave 85 W"
    );
    assert_eq!(scene.until(99).starts("g"), [30; 3]);
}

#[test]
fn a_member_that_fails_takes_the_gang_down_and_all_of_it_runs_again() {
    let tasks = json!([
        {"name": "quick", "gang": "g", "runtime": 1},
        {"name": "bad", "gang": "g", "runtime": 5, "cmd": "false", "retries": 1},
        {"name": "slow", "gang": "g", "runtime": 99},
        {"name": "next", "after": "quick"},
    ]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    assert_eq!(scene.until(4).outcomes(), [0, 0, 0]);
    scene.until(999);
    assert_eq!(["quick", "bad", "slow"].map(|task| scene.starts(task)), [[0, 9]; 3]);
    assert_eq!((scene.of("slow")[0].message.as_str(), scene.outcomes()), ("stopped with its gang", [0, 3, 1]));
}

#[test]
fn a_member_that_cannot_start_costs_no_retry_and_the_gang_tries_other_hosts() {
    let hosts = json!([{"name": "a", "cpu": 1}, {"name": "broken", "cpu": 1}, {"name": "far", "cpu": 1, "attributes": {"domain": "d"}}]);
    let mut scene = Scene::new(json!([{"name": "g", "gang": "g", "inst": 2}]), hosts, Settings::default());
    assert_eq!((scene.until(99).hosts("g"), scene.outcomes()), ("a broken a far".into(), [2, 0, 0]));
}

#[test]
fn two_gangs_that_each_need_most_hosts_run_in_turn() {
    let tasks = json!([{"name": "a", "gang": "a", "inst": 3}, {"name": "b", "gang": "b", "inst": 3}]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    assert_eq!([scene.until(99).starts("a"), scene.starts("b")], [[0; 3], [10; 3]]);
}

#[test]
fn gangs_that_wait_for_a_full_rack_keep_no_other_rack_idle() {
    let rack = |rack| json!({"name": rack, "count": 2, "cpu": 1, "attributes": {"rack": rack}});
    let gang =
        |name: String, rack| json!({"name": name, "cmd": name, "gang": name, "inst": 2, "constraints": {"rack": rack}});
    let tasks = (0..80).map(|n| gang(format!("a{n}"), "a")).chain((0..2).map(|n| gang(format!("b{n}"), "b")));
    let mut scene = Scene::new(tasks.collect(), json!([rack("a"), rack("b")]), Settings::default());
    assert_eq!([scene.until(15).starts("b0"), scene.starts("b1")], [[0; 2], [10; 2]]);
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_gang() {
    let small = (0..4).map(|n| json!({"inst": 500, "runtime": 11 + 2 * n, "cmd": n}));
    let gate = [
        json!({"name": "gate", "priority": 1, "runtime": 5}),
        json!({"name": "g", "gang": "g", "inst": 4, "after": "gate"}),
    ];
    let mut scene = Scene::new(gate.into_iter().chain(small).collect(), pair_of_hosts(), Settings::default());
    let starts = scene.until(400).starts("g");
    assert!(starts.len() == 4 && starts.iter().all(|start| *start == starts[0]), "{starts:?}");
}

#[test]
fn no_offer_is_held_or_asked_for_while_a_gang_cannot_fit() {
    let tasks = json!([{"priority": 1, "runtime": 200}, {"name": "g", "gang": "g", "inst": 4}]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    scene.until(199);

    assert!(
        (1..=3).contains(&scene.count(|call| matches!(call, Call::Decline { .. })))
            && scene.count(|call| *call == Call::Revive) <= 2
    );
    assert_eq!(scene.until(300).starts("g"), [200; 4]);
}

#[test]
fn a_gang_that_can_never_fit_is_given_up_whole_and_one_task_cancels_its_gang() {
    let tasks = json!([
        {"name": "wide", "gang": "w", "inst": 5},
        {"name": "huge", "gang": "h", "cpu": 9}, {"name": "peer", "gang": "h"},
        {"name": "x", "gang": "c", "runtime": 999}, {"name": "y", "gang": "c", "runtime": 999},
    ]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    scene.until(5).handle(Event::Cancel { run: 1, task: Some(3) });
    assert_eq!((scene.until(99).outcomes(), scene.of("y")[0].state), ([0, 0, 9], AttemptState::Killed));
    assert!(scene.why("wide").contains("to take the 5 members of gang \"w\" at once"));
    assert!(scene.why("peer").starts_with("is in gang \"h\" with \"huge\", which can never fit a host"));
}

#[test]
fn the_examples_server_and_workers_connect_on_this_machine() {
    let folder = Folder::new();
    folder.run(concat!("run ", env!("CARGO_MANIFEST_DIR"), "/examples/gang.json")).expect(0);
    folder.run("logs server").says("3 workers found a slope of 1.500");
    folder.run("logs worker --instance 2").says("worked with 127.0.0.1:3");
}

#[test]
fn a_retry_runs_all_of_a_gang_unless_all_of_it_had_finished() {
    let logging =
        |name, gang: Option<&str>, cmd| json!({"name": name, "gang": gang, "cmd": format!("echo {name} >>log; {cmd}")});
    let folder = Folder::with(json!([
        logging("a", None, "true"),
        logging("b", None, "false"),
        logging("c", Some("done"), "true")
    ]));
    folder.run("run w.json").expect(1);
    folder.set_tasks(json!([
        logging("a", Some("g"), "true"),
        logging("b", Some("g"), "true"),
        logging("c", Some("done"), "true")
    ]));
    assert_eq!(outcomes(&folder.json("run w.json --retry-failed")), [3, 0, 0]);
    assert_eq!(["a", "b", "c"].map(|task| folder.logged(task)), [2, 2, 1]);
}
