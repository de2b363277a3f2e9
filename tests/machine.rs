//! This machine as users have it: folders that move, processes that are killed or stopped, and what a task sees.

mod support;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use serde_json::json;
use support::program::{Ended, Folder, GATED, eventually, outcomes};

fn run_in(folder: &Folder, inner: impl AsRef<Path>, line: &str) -> Ended {
    folder.command(line).current_dir(folder.path("").join(inner)).output().unwrap().into()
}

/// A run in `before/` that has been interrupted. Its task notes where it runs.
fn interrupted_in_a_subfolder(flags: &str) -> Folder {
    let folder = Folder::with(json!([{"cmd": format!("{GATED}; touch done")}]));
    fs::create_dir(folder.path("before")).unwrap();
    let mut command = folder.command(&format!("run ../w.json {flags}"));
    let mut run =
        command.current_dir(folder.path("before")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    folder.await_starts(1);
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
    folder.open_gate();
    folder
}

#[test]
fn a_run_goes_on_in_the_folder_that_it_was_moved_or_copied_to() {
    for program in [&["mv"][..], &["cp", "-a"]] {
        let folder = interrupted_in_a_subfolder("");
        let mut command = Command::new(program[0]);
        assert!(
            command
                .args(&program[1..])
                .args(["before", "after"])
                .current_dir(folder.path(""))
                .status()
                .unwrap()
                .success()
        );
        run_in(&folder, "after", "run ../w.json").expect(0);
        assert!(folder.path("after/done").exists() && !folder.path("before/done").exists(), "{program:?}");
    }
}

#[test]
fn a_run_whose_folder_is_gone_is_refused_by_that_name() {
    let folder = interrupted_in_a_subfolder("--state ../state");
    folder.run("status --state state").expect(0);
    fs::rename(folder.path("before"), folder.path("after")).unwrap();
    folder.run("run w.json --state state").expect(2).says("before, which is not there");
    fs::rename(folder.path("after"), folder.path("before")).unwrap();
    folder.run("run w.json --state state").expect(0).says("on this machine, in /");
}

#[test]
fn tasks_wait_while_their_folder_is_away() {
    let folder =
        Folder::with(json!([{"name": "a", "cmd": "mv \"$HERE/in\" \"$HERE/away\""}, {"after": "a", "inst": 9}]));
    fs::create_dir(folder.path("in")).unwrap();
    let mut command = folder.command(&format!("run ../w.json --state {}", folder.path("state").display()));
    let mut run = command
        .current_dir(folder.path("in"))
        .stdout(Stdio::null())
        .stderr(fs::File::create(folder.path("said")).unwrap())
        .spawn()
        .unwrap();
    eventually("it names the folder", || folder.read("said").contains("/in cannot be entered"));
    fs::rename(folder.path("away"), folder.path("in")).unwrap();
    assert!(run.wait().unwrap().success());
}

#[test]
fn odd_paths_work_or_are_named() {
    let folder = Folder::with(json!([{"name": "t", "cmd": "echo hello"}]));
    let odd = "-a b'\"$x?#%41:\né";
    fs::create_dir(folder.path(odd)).unwrap();
    run_in(&folder, odd, "run ../w.json").expect(0);
    assert_eq!(run_in(&folder, odd, "logs t").stdout, "hello\n");
    let latin = OsStr::from_bytes(b"caf\xe9");
    fs::create_dir(folder.path("").join(latin)).unwrap();
    run_in(&folder, latin, "run ../w.json").expect(2).says("caf\\xE9\" is not UTF-8");
}

/// One process leaves the session, and one drops its environment. Each fails if an earlier copy still has its lock.
const TWO_LOCKS: &str = r#"echo $PPID >parent; hold='touch $0.held; until [ -e gate ]; do sleep 0.05; done'
setsid flock -n a sh -c "$hold" a & first=$!; env -i flock -n b sh -c "$hold" b && wait $first"#;

#[test]
fn nothing_runs_beside_its_replacement_when_a_supervisor_is_killed() {
    for with_scheduler in [false, true] {
        let folder =
            Folder::with(json!([{"cmd": TWO_LOCKS.replace("env -i", if with_scheduler { "" } else { "env -i" })}]));
        let mut run = folder.start("run w.json --json");
        let are_held = || folder.path("a.held").exists() && folder.path("b.held").exists();
        eventually("both locks are held", are_held);
        for file in ["a.held", "b.held"] {
            fs::remove_file(folder.path(file)).unwrap();
        }
        if with_scheduler {
            run.signal(Signal::STOP);
        }
        kill_process(Pid::from_raw(folder.read("parent").trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        if with_scheduler {
            run.stop(Signal::KILL);
            run = folder.start("run w.json --json");
        }
        eventually("the replacement has both locks, or has failed", || are_held() || !run.is_running());
        folder.open_gate();
        assert_eq!(outcomes(&run.wait().expect(0).json()), [1, 0, 0]);
    }
}

#[test]
fn a_task_dies_with_its_supervisor_though_no_scheduler_is_left() {
    let folder = Folder::with(json!([{"cmd": "echo $PPID >parent; flock lock sh -c 'touch held; sleep 600'; true"}]));
    let run = folder.start("run w.json");
    eventually("the lock is held", || folder.path("held").exists());
    run.signal(Signal::STOP);
    kill_process(Pid::from_raw(folder.read("parent").trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    run.stop(Signal::KILL);
    eventually("the lock is free", || fs::File::open(folder.path("lock")).unwrap().try_lock().is_ok());
}

#[test]
fn a_task_that_kills_its_supervisor_each_time_fails_in_the_end() {
    let run = Folder::with(json!([{"cmd": "kill -9 $PPID; sleep 999"}])).run("run w.json");
    run.expect(1).says("lost on attempt 5. its supervisor process has died");
}

#[test]
fn ctrl_z_pauses_tasks_with_wattpack() {
    let folder = Folder::with(json!([{"cmd": format!("echo $$ >pid; {GATED}")}]));
    let mut command = folder.command("run w.json --json");
    let run = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    folder.await_starts(1);
    let is_stopped = |pid: &str| fs::read_to_string(format!("/proc/{}/stat", pid.trim())).unwrap().contains(") T ");
    kill_process(Pid::from_child(&run), Signal::TSTP).unwrap();
    eventually("both are stopped", || is_stopped(&run.id().to_string()) && is_stopped(&folder.read("pid")));
    folder.open_gate();
    kill_process(Pid::from_child(&run), Signal::CONT).unwrap();
    let attempts = Ended::from(run.wait_with_output().unwrap()).expect(0).json()["attempts"].clone();
    assert!(attempts[0]["paused_s"].as_f64() > Some(0.0) && attempts[1].is_null(), "{attempts}");
}

#[test]
fn a_task_sees_only_its_gpus_and_has_threads_by_its_cores_unless_the_user_says_otherwise() {
    let cmd = "echo \"${CUDA_VISIBLE_DEVICES-unset}|$OMP_NUM_THREADS|$MKL_NUM_THREADS|$GOMAXPROCS\"";
    let folder = Folder::with(json!([
        {"name": "gpu", "gpus": 1, "cpu": 1, "cmd": cmd},
        {"name": "cpu", "cmd": cmd},
        {"name": "own", "cmd": cmd, "env": {"OMP_NUM_THREADS": "7"}},
    ]));
    let mut command = folder.command("run w.json");
    command
        .envs([("CUDA_VISIBLE_DEVICES", "GPU-a"), ("GOMAXPROCS", "5")])
        .env_remove("OMP_NUM_THREADS")
        .env_remove("MKL_NUM_THREADS");
    Ended::from(command.output().unwrap()).expect(0);
    let seen = ["gpu", "cpu", "own"].map(|task| folder.run(&format!("logs {task}")).stdout);
    assert_eq!(seen, ["GPU-a|1|1|5\n", "|1|1|5\n", "|7||5\n"]);
}

#[test]
fn output_in_json_is_whole_across_the_pieces_that_it_is_read_in() {
    let cmd = "printf x; yes é | tr -d '\\n' | head -c 3000000; printf '\\377\"\\303' >&2";
    let folder = Folder::with(json!([{"name": "t", "inst": 2, "cmd": cmd}]));
    folder.run("run w.json").expect(0);
    let expected = format!("x{}", "é".repeat(1_500_000));
    let attempt = &folder.json("logs t")["attempts"][1];
    assert!(attempt["stdout"] == *expected && attempt["stderr"] == "\u{fffd}\"\u{fffd}" && attempt["instance"] == 1);
    let pieces = folder.run("logs t -f --instance 0 --json").stdout;
    let piece = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["stdout"].as_str().unwrap().to_owned();
    assert!(pieces.lines().map(piece).collect::<String>() == expected);
}

#[test]
fn a_retry_goes_by_its_own_files_last_run_from_whatever_folder() {
    let folder = Folder::new();
    let tasks = json!([
        {"name": "a", "cmd": "echo ran >>a", "cpu": 0.1, "ram": 8},
        {"name": "b", "cmd": "test -e go && echo ran >>b", "cpu": 0.1, "ram": 8},
    ]);
    for inner in ["x", "y"] {
        fs::create_dir(folder.path(inner)).unwrap();
        fs::write(folder.path(inner).join("w.json"), tasks.to_string()).unwrap();
    }
    run_in(&folder, "x", "run w.json --state ../state").expect(1);
    run_in(&folder, "y", "run w.json --state ../state --retry-failed").expect(2).says("in other folders");
    fs::write(folder.path("x/go"), "").unwrap();
    for _ in 0..2 {
        run_in(&folder, ".", "run x/w.json --state state --retry-failed").expect(0);
    }
    assert_eq!([folder.read("x/a"), folder.read("x/b")], ["ran\n", "ran\n"]);
}

#[test]
fn a_copy_of_a_live_state_folder_does_not_run_the_same_tasks_beside_it() {
    let folder = Folder::with(json!([{"cmd": GATED}]));
    let run = folder.start("run w.json");
    folder.await_starts(1);
    assert!(
        Command::new("cp").args(["-a", ".wattpack", "copy"]).current_dir(folder.path("")).status().unwrap().success()
    );
    folder.run("run w.json --state copy").expect(2).says("would run twice");
    folder.open_gate();
    run.wait().expect(0);
}

#[test]
fn a_limit_on_file_sizes_costs_a_task_only_its_output() {
    let folder = Folder::with(json!([{"cmd": "echo ran >>count; seq 1000000"}]));
    let mut command = folder.command("run w.json");
    let limit = Rlimit { current: Some(3_000_000), maximum: Some(3_000_000) };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Fsize, limit)?)) };
    Ended::from(command.output().unwrap()).expect(0).says("lacks some output: File too large");
    assert_eq!(folder.read("count"), "ran\n");
}
