//! wattpack against the cluster of `docker-compose.yml`. Run with `integration/run`.

mod master;
#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

use master::{list, tasks_of};
use rustix::process::Signal;
use serde_json::{Value, json};
use support::program::{Folder, eventually, outcomes};

const RUN: &str = "run w.json --master localhost:5050 --user nobody-has-this-name";

/// One test's tasks would count against another's budget.
fn cluster_to_ourselves() -> MutexGuard<'static, ()> {
    static CLUSTER: Mutex<()> = Mutex::new(());
    CLUSTER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn state() -> Value {
    master::request("http://127.0.0.1:5050/state", None)
}

#[test]
fn the_quickstart_keeps_to_the_budget_claims_its_watts_and_tears_down() {
    let _cluster = cluster_to_ourselves();
    let folder = Folder::new();
    folder.write("w.json", include_str!("../examples/quickstart.json"));
    let summary =
        folder.run(&format!("{RUN} --name quick --power-budget 200W --json")).expect(0).says("held back").json();
    assert_eq!(outcomes(&summary), [12, 0, 0]);
    assert!((150.0..=200.0).contains(&summary["peak_watts"].as_f64().unwrap()), "{summary}");
    let watts = |of: &[Value], at: &str| of.iter().map(|each| each.pointer(at).unwrap().as_f64().unwrap()).sum::<f64>();
    assert_eq!(watts(&tasks_of(&state(), "quick"), "/resources/watts"), watts(list(&summary["attempts"]), "/watts"));
    assert!(list(&state()["frameworks"]).is_empty());
    folder.run("logs primes --instance 0").expect(0).says("13848 primes from 0 to 149999");
}

#[test]
fn constraints_class_watts_disk_and_ports_reach_the_agent() {
    let _cluster = cluster_to_ourselves();
    let folder = Folder::with(json!([
        {"name": "b", "constraints": {"class": "efficient"}, "class_to_watts": {"efficient": 7}, "ports": 2, "disk": 10,
            "cmd": "echo", "args": ["$HOME; it's text"], "env": {"A": 1}},
        {"name": "a", "host": "agent-a", "ports": 1, "cmd": "echo $WATTPACK_HOST:$WATTPACK_PORTS"},
    ]));
    folder.run(&format!("{RUN} --name placed")).expect(0).says("assumed 10 W a core for 1 of 2");
    let task = tasks_of(&state(), "placed").into_iter().find(|task| task["name"] == "b-0").unwrap();
    assert_eq!(
        json!(["watts", "disk", "ports"].map(|name| &task["resources"][name])),
        json!([7.0, 10.0, "[31500-31501]"])
    );
    folder.run("logs a").expect(0).says("agent-a:31000");
    folder.run("logs b").expect(0).says("$HOME; it's text");
}

#[test]
fn failures_timeouts_and_misfits_are_reported_with_output_from_the_sandbox() {
    let _cluster = cluster_to_ourselves();
    let folder = Folder::with(json!([
        {"name": "bad", "cmd": "seq 100000; exit 3"},
        {"name": "flaky", "cmd": "test $WATTPACK_ATTEMPT = 2", "retries": 1},
        {"name": "slow", "cmd": "sleep 999", "timeout": 1},
        {"name": "hot", "watts": 121},
    ]));
    let ended = folder.run(&format!("{RUN} --unfit-grace 2s")).expect(1).says("1 of 4 finished, 2 failed, 1 not run");
    ended.says("exited with status 3").says("  | 100000").says("timed out").says("agent-a, has 120 W in all");
}

#[test]
fn a_simulation_agrees_with_the_real_run_on_makespan() {
    let task = |seconds, watts, inst| json!({"cmd": format!("sleep {seconds}"), "runtime": seconds, "cpu": 1, "watts": watts, "inst": inst});
    let _cluster = cluster_to_ourselves();
    let folder = Folder::with(json!([task(20, 60, 2), task(15, 35, 4), task(10, 20, 6)]));
    let host = |name, watts, idle| json!({"name": name, "cpu": 4, "ram": 8192, "watts": watts, "idle_watts": idle});
    folder.write("c.json", json!({"hosts": [host("agent-a", 120, 50), host("agent-b", 80, 30)]}).to_string());
    // The real agents have no meters, and so no margins.
    let [simulated, real] = ["simulate w.json --cluster c.json --trust declared", RUN]
        .map(|command| folder.json(&format!("{command} --power-budget 240W"))["makespan_s"].as_f64().unwrap());
    println!("makespan: {simulated} s simulated, {real} s on Mesos");
    assert!((real / simulated - 1.0).abs() <= 0.1);
    folder.run("report").expect(0).says("agent-b");
}

#[test]
fn plan_reads_the_cluster_without_subscribing() {
    let _cluster = cluster_to_ourselves();
    let folder = Folder::with(json!([{"watts": 50, "inst": 9}]));
    let plan = folder.json("plan w.json --master localhost:5050 --name planner");
    assert_eq!((list(&plan["placements"]).len(), &plan["power"]["idle"]), (3, &json!(80.0)));
    assert!(!state().to_string().contains("planner"));
}

#[test]
fn an_interrupted_run_goes_on_refuses_a_twin_and_can_be_cancelled() {
    let _cluster = cluster_to_ourselves();
    let [folder, twin] = [(); 2].map(|()| Folder::with(json!([{"name": "t", "cmd": "echo up; sleep 999"}])));
    let running = || tasks_of(&state(), "left").iter().filter(|task| task["state"] == "TASK_RUNNING").count();
    let run = folder.start(&format!("{RUN} --name left"));
    eventually("the task runs", || running() == 1);
    run.stop(Signal::INT).expect(130).says("To cancel: wattpack cancel");
    twin.run(&format!("{RUN} --name left")).expect(3).says("already on this master").says("pass another --name");
    assert_eq!((running(), &folder.json("status")["state"]), (1, &json!("detached")));
    folder.run("logs t").expect(0).says("up");
    assert_eq!(outcomes(&folder.json("cancel")), [0, 0, 1]);
    assert_eq!((running(), list(&state()["frameworks"]).len()), (0, 0));
}
