//! Sweeps, lists of commands, folders and output files, on this machine.

mod support;

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use support::program::{Folder, GATED, outcomes};
use support::{source, workload, workload_file};
use wattpack::workload::Workload;

fn with_inputs(tasks: Value, names: &[&str]) -> Folder {
    let folder = Folder::with(tasks);
    fs::create_dir(folder.path("in")).unwrap();
    names.iter().for_each(|name| folder.write(&format!("in/{name}"), ""));
    folder
}

fn sorted_log(folder: &Folder) -> Vec<String> {
    let mut lines: Vec<_> = folder.read("log").lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn lists_multiply_in_the_order_written_and_are_only_counted() {
    let each = r#"{"z": {"range": [1, 1000000]}, "a": [0.10, "x"]}"#;
    let text = format!(r#"[{{"cmd": "x", "cpu": 1, "ram": 1, "inst": 3, "each": {each}}}]"#);
    let task = &Workload::parse(&wattpack::input::Source { name: "w".into(), text }).unwrap().tasks[0];
    let values = |instance| task.params(instance).0.into_values().collect::<Vec<_>>().join(" ");
    assert_eq!(
        (task.instances, [0, 2, 3, 6, 5_999_999].map(values)),
        (6_000_000, ["1 0.10", "1 0.10", "1 x", "2 0.10", "1000000 x"].map(String::from))
    );
}

#[test]
fn mistakes_in_a_sweep_are_named() {
    let refusals = [
        (json!([{"each": {"a": []}}]), "the list is empty"),
        (json!([{"each": {"a": {"range": [2, 1]}}}]), "FIRST no higher"),
        (json!([{"each": {"instance": [1]}}]), "another name"),
        (json!([{"each": {"a": {"range": [1, 1e9]}}}]), "limit of 100000000"),
        (json!([{"each": {"a": {"lines": "/etc/passwd"}}}]), "read only by a wattpack command"),
        (json!([{"each": {"a": [1, 2], "b": [1, 2]}, "stdout": "{a}.log"}]), "overwrite"),
        (json!([{"stdout": "log"}, {"stderr": "log"}]), "writes the same file"),
        (json!([{"each": {"a": ["x[$(id)]"]}, "cmd": "echo $(({a}))"}]), "whole numbers"),
        (
            json!([{"each": {"a": [1, 2]}, "stdout": "{a}"}, {"each": {"b": [2, 3]}, "stdout": "{b}"}]),
            "writes the same file, \"2\"",
        ),
        (json!([{"each": {"a": [1, 11], "b": [1, 11]}, "stdout": "{a}{b}"}]), "two instances write \"111\""),
        (json!([{"stdout": "log"}, {"stdout": "./log"}]), "writes the same file"),
        (json!([{"each": {"alpha": [1]}, "cmd": "fit {alhpa}"}]), "spells that \"alpha\""),
        (json!([{"each": {"a": ["010"]}, "cmd": "echo $(({a}))"}]), "no 0 in front"),
        (json!([{"each": {"a": [1]}, "cmd": "cat <<E\n{a}\nE"}]), "WATTPACK_PARAM_a"),
        (json!([{"each": {"File": [1]}, "cmd": "wc {file}"}]), "`each` spells that \"File\""),
        (json!([{"name": "a", "after": "a*"}]), "no other task matches"),
    ];
    for (tasks, cause) in refusals {
        let error = Workload::parse(&source(&workload_file(tasks))).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn after_takes_a_pattern_unless_a_task_has_that_very_name() {
    let tasks = json!([{"name": "fit-1"}, {"name": "fit-2"}, {"name": "f*"}, {"name": "fit-all", "after": "fit-*"}, {"after": "f*"}]);
    let workload = workload(tasks);
    assert_eq!((&*workload.tasks[3].after, &*workload.tasks[4].after), (&[0, 1][..], &[2][..]));
}

#[test]
fn values_stay_text_and_paths_are_from_the_workload_file() {
    let names = ["$(touch pwned)", "it's", "two  words"];
    let cmd = r#"test -f {f} && printf '%s|%s|%s\n' {f} "<{f}>" '{other} {learning rate}'"#;
    let tasks = json!([{"cmd": cmd, "cwd": ".", "stdout": "out/{instance}", "each": {"f": {"glob": "./in/*"}, "learning rate": {"lines": "rates"}}}]);
    let study = with_inputs(tasks, &[&names[..], &[".hidden"]].concat());
    study.write("rates", "\u{feff} 1e-3 \r\n\r\n");
    let elsewhere = Folder::new();
    assert_eq!(outcomes(&elsewhere.json(&format!("run {}", study.path("w.json").display()))), [3, 0, 0]);
    for (instance, name) in names.iter().enumerate() {
        assert_eq!(study.read(&format!("out/{instance}")), format!("./in/{name}|<./in/{name}>|{{other}} 1e-3\n"));
    }
    assert!(!study.path("pwned").exists());
    elsewhere.run("logs --instance 1").expect(0).says("its output is in").says("/out/1");
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it() {
    let folder = Folder::with(json!([{"each": "p.csv"}]));
    for text in ["a,b\n1,\"x, y\"\n", "\u{feff}a;b;\r\n\r\n1; x, y;\r\n;;\r\n", "a\tb\r1\tx, y"] {
        folder.write("p.csv", text);
        assert_eq!(folder.json("run w.json")["attempts"][0]["params"], json!({"a": "1", "b": "x, y"}), "{text:?}");
    }
    folder.write("p.csv", "a,b\n1,2\n0,5,3\n");
    folder.run("run w.json").expect(2).says("p.csv, line 3: it has 3 cells");
}

#[test]
fn a_failure_names_its_parameters_and_shows_output_that_went_to_a_file() {
    let folder = Folder::with(
        json!([{"name": "t", "cmd": "echo bad {n} >&2; exit {n}", "each": {"n": [0, 7]}, "stderr": "{n}.err"}]),
    );
    folder.run("run w.json").expect(1).says("\"t\" instance 1 (n=7) on").says("| bad 7");
    folder.run("status --only failed").says("instance 1 (n=7) failed on");
    assert_eq!((folder.read("7.err"), &folder.json("status --only running")["tasks"]), ("bad 7\n".into(), &json!([])));
}

#[test]
fn resuming_and_retrying_keep_the_lists_and_remaining_takes_up_what_is_new() {
    let cmd = format!("({GATED}) >/dev/null; test -s {{f}} && echo did {{f}} >>done");
    let folder = with_inputs(json!([{"name": "t", "cmd": cmd, "each": {"f": {"glob": "in/*"}}}]), &["b", "c"]);
    folder.write("in/b", "x");
    let run = folder.start("run w.json");
    folder.await_starts(2);
    run.stop(Signal::KILL);
    folder.write("in/a", "x");
    folder.open_gate();
    assert_eq!(outcomes(&folder.run("run w.json --json").expect(1).json()), [1, 1, 0]);
    folder.write("in/c", "x");
    assert_eq!(
        outcomes(&folder.run("run w.json --retry-failed --json").expect(0).says("whose lists are kept").json()),
        [2, 0, 0]
    );
    assert_eq!(folder.read("done"), "did in/b\ndid in/c\n");
    for _ in 0..2 {
        assert_eq!(outcomes(&folder.json("run w.json --remaining")), [3, 0, 0]);
        assert_eq!(folder.read("done"), "did in/b\ndid in/c\ndid in/a\n");
    }
}

#[test]
fn remaining_finds_instances_by_their_parameters_unless_they_use_their_number() {
    let tasks = |values: &[u8]| json!([{"name": "a", "cmd": "echo a{n} >>log; echo {n}", "each": {"n": values}}, {"name": "b", "cmd": "echo b{n}-{instance} >>log", "each": {"n": values}}]);
    let folder = Folder::with(tasks(&[1, 2]));
    folder.run("run w.json --remaining").expect(0);
    folder.set_tasks(tasks(&[1, 0, 2]));
    folder.run("run w.json --remaining").expect(0);
    assert_eq!(sorted_log(&folder), ["a0", "a1", "a2", "b0-1", "b1-0", "b2-1", "b2-2"]);
    assert_eq!(folder.run("logs --all").expect(0).stdout, "1\n0\n2\n");
}

#[test]
fn remaining_knows_an_unnamed_task_and_a_value_that_returns_and_redoes_what_comes_after() {
    let folder = Folder::new();
    let run_with = |values: &[u8]| {
        let join = json!({"name": "join", "cmd": "echo join >>log", "after": "task-1"});
        let once = json!({"cmd": "echo once >>log", "after": "join", "at_most_once": true});
        folder.set_tasks(json!([{"cmd": "echo {n} >>log", "each": {"n": values}}, join, once]));
        folder.write("log", "");
        folder.run("run w.json --remaining").expect(0);
        sorted_log(&folder).join(" ")
    };
    assert_eq!(
        [&[1, 2][..], &[1], &[2, 1], &[3, 2, 1], &[3, 2, 1]].map(run_with),
        ["1 2 join once", "", "", "3 join", ""]
    );
    assert_eq!(folder.json("status")["run"], 4);
}

#[test]
fn remaining_knows_a_file_under_another_name() {
    let folder = Folder::with(json!([{"cmd": "echo moved >>log", "cwd": "."}]));
    folder.write("copy.json", folder.read("w.json"));
    folder.write("list", "echo a >>log");
    for line in ["w.json", "copy.json", "--commands list --watts 33"] {
        folder.run(&format!("run --remaining {line}")).expect(0);
    }
    folder.write("list", "echo a >>log\necho b >>log");
    folder.run("run --remaining --commands ./list").expect(0).says("Peak:   33 W");
    assert_eq!(folder.read("log"), "moved\na\nb\n");
}

#[test]
fn a_parameter_may_be_a_relative_or_an_absolute_folder() {
    let (study, elsewhere) = (with_inputs(json!([]), &[]), Folder::new());
    study.set_tasks(json!([{"cmd": "touch here", "cwd": "{d}", "each": {"d": ["in", elsewhere.path("")]}}]));
    Folder::new().run(&format!("run {}", study.path("w.json").display())).expect(0);
    assert!(study.path("in/here").exists() && elsewhere.path("here").exists());
}

#[test]
fn remaining_goes_on_from_an_unfinished_run_of_an_earlier_version() {
    let first = json!({"name": "first", "cmd": "echo first >>log"});
    let folder = Folder::with(json!([first, {"name": "second", "cmd": GATED, "after": "first"}]));
    let run = folder.start("run w.json --remaining");
    folder.await_starts(1);
    run.stop(Signal::KILL);
    folder.set_tasks(json!([first, {"name": "second", "cmd": "echo mended >>log"}, {"cmd": "echo added >>log"}]));
    folder.run("hold second").expect(0);
    folder.run("run w.json --remaining").expect(2).says("would not keep its holds");
    folder.run("release").expect(0);
    assert_eq!(outcomes(&folder.json("run w.json --remaining")), [3, 0, 0]);
    assert_eq!(["first", "start", "mended", "added"].map(|line| folder.logged(line)), [1; 4]);
}

#[test]
fn commands_need_no_file_of_json() {
    let folder = Folder::new();
    folder.write("list", "# comment\r\necho a >>log\r\n\r\ntest -e fixed\r\necho a >>log\r\n");
    folder
        .run("run --commands list --cpu 0.1 --label nightly")
        .expect(1)
        .says("\"test -e fixed\"")
        .says("wattpack retry");
    folder.write("fixed", "");
    assert_eq!((outcomes(&folder.json("retry")), sorted_log(&folder).len()), ([3, 0, 0], 2));
    assert_eq!(folder.json("status")["label"], "nightly");
    folder.run("run --watts 7 -- printf '%s|' 'a b' '$HOME'").expect(0).says("Peak:   7 W");
    assert_eq!(folder.run("logs").stdout, "a b|$HOME|");
    folder.run("run w.json --cpu 2").expect(2).says("`defaults`");
}

#[test]
fn a_local_run_with_nothing_left_asks_no_server() {
    let folder = Folder::with(json!([{}]));
    folder.run("run w.json").expect(0);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    folder.write("wattpack.toml", format!("server = 'http://{}'", listener.local_addr().unwrap()));
    drop(listener);
    folder.run("run w.json --remaining").expect(0).says("Nothing is left");
}
