//! The wall clock is set under the program by libfaketime, while the time since the boot goes on as it was.

use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::program::{Ended, Folder, GATED, eventually};

const HOUR: i64 = 3600;

/// Sets the clock of every [`faked`] command to this many hours after some midnight in UTC.
fn set_clock(folder: &Folder, hours: i64) {
    let now = jiff::Timestamp::now().as_second();
    folder.write("clock.new", format!("{:+}\n", 1_900_022_400 + hours * HOUR - now));
    std::fs::rename(folder.path("clock.new"), folder.path("clock")).unwrap();
}

fn faked(folder: &Folder, line: &str) -> Command {
    let mut libraries =
        std::fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path().join("faketime/libfaketimeMT.so.1"));
    let mut command = folder.command(line);
    command.env("LD_PRELOAD", libraries.find(|library| library.exists()).expect("install faketime"));
    command.env("FAKETIME_TIMESTAMP_FILE", folder.path("clock"));
    command.envs([("FAKETIME_NO_CACHE", "1"), ("DONT_FAKE_MONOTONIC", "1"), ("TZ", "UTC")]);
    command
}

fn start(folder: &Folder, line: &str) -> Child {
    faked(folder, line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn result(child: Child) -> Value {
    Ended::from(child.wait_with_output().unwrap()).expect(0).json()
}

#[test]
fn a_schedule_follows_the_clock_both_ways_and_no_duration_does() {
    let folder = Folder::with(json!([{"watts": 100, "cmd": GATED, "timeout": "1h"}]));
    folder.write("wattpack.toml", "[budget_schedule]\n'08:00' = 200\n'20:00' = 'none'");
    set_clock(&folder, 22);
    let run = start(&folder, "run w.json --json");
    folder.await_starts(1);
    for (hours, budget) in [(34, json!(200.0)), (-2, Value::Null), (10, json!(200.0))] {
        set_clock(&folder, hours);
        eventually("the budget follows", || folder.json("budget")["budget"] == budget);
    }
    folder.open_gate();
    let summary = result(run);
    assert!(summary["finished"] == 1 && summary["makespan_s"].as_f64() < Some(600.0), "{summary}");
}

#[test]
fn a_clock_that_is_set_back_between_two_processes_spoils_no_backoff_and_no_history() {
    let folder = Folder::with(json!([{"watts": 100, "retries": 9, "cmd": "echo start >>log; test -e gate"}]));
    set_clock(&folder, 48);
    let mut first = start(&folder, "run w.json");
    eventually("it waits to be tried again", || folder.run("why task-1").stdout.contains("will be tried again"));
    first.kill().unwrap();
    first.wait().unwrap();
    set_clock(&folder, 0);
    folder.open_gate();
    let summary = result(start(&folder, "run w.json --json"));
    let starts: Vec<_> =
        summary["attempts"].as_array().unwrap().iter().map(|attempt| attempt["start_s"].as_f64()).collect();
    assert!(
        starts.is_sorted() && starts.last() > Some(&Some(1.0)) && summary["makespan_s"].as_f64() < Some(600.0),
        "{summary}"
    );

    result(start(&folder, "run w.json --json"));
    let runs = folder.json("runs");
    let hours =
        [0, 1].map(|run| (runs["runs"][run]["started_ms"].as_i64().unwrap() / 1000 + 60 - 1_900_022_400) / HOUR);
    assert_eq!(hours, [0, 48], "each run shows when it started by the wall clock");
}

#[test]
fn a_time_zone_that_cannot_be_found_is_an_error() {
    let folder = Folder::with(json!([{}]));
    folder.write("wattpack.toml", "[budget_schedule]\n'08:00' = 200");
    Ended::from(folder.command("run w.json").env("TZ", "Asia/Tokio").output().unwrap())
        .expect(2)
        .says("\"Asia/Tokio\" cannot be found");
}
