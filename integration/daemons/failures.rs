//! Whatever breaks, each instance runs once and the budget holds, as checked from the tasks' own log.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, Plan, USUAL};
use crate::master::list;
use crate::proxy;
use crate::support::program::{Background, Folder, GATED, eventually, outcomes};

const QUICK_TO_GIVE_UP: &[(&str, &str)] =
    &[("MESOS_AGENT_PING_TIMEOUT", "2secs"), ("MESOS_MAX_AGENT_PING_TIMEOUTS", "3")];

/// Six tasks, of which the budget lets three run. Returns once those three do.
fn three_of_six(master: &str) -> (Folder, Background) {
    let folder = Folder::with(json!([{"name": "t", "cmd": GATED, "watts": 100, "inst": 6}]));
    let run = folder.start(&format!("run w.json --master {master} --power-budget 400 --json"));
    folder.await_starts(3);
    (folder, run)
}

fn assert_each_ran_once(folder: &Folder, run: Background) {
    folder.open_gate();
    let summary = run.wait().expect(0).json();
    assert_eq!(outcomes(&summary), [6, 0, 0]);
    let logged = (folder.logged("start"), folder.logged("end"), folder.most_at_once());
    assert_eq!(logged, (6, 6, 3), "{}", summary["attempts"]);
}

#[test]
fn a_killed_scheduler_adopts_its_tasks_with_the_same_master_and_budget() {
    let cluster = Cluster::start(USUAL);
    let (folder, mut run) = three_of_six(&cluster.url);
    for signal in [Signal::KILL, Signal::HUP, Signal::TERM] {
        run.stop(signal);
        run = folder.start("run w.json --json");
        run.await_saying("3 running, 3 waiting; 400 W of 400 W");
    }
    assert_each_ran_once(&folder, run);
    assert_eq!(cluster.frameworks(), (1, 0));
}

#[test]
fn tasks_that_end_while_no_scheduler_runs_are_not_repeated() {
    let cluster = Cluster::start(USUAL);
    let other = Cluster::start(USUAL);
    let (folder, run) = three_of_six(&cluster.url);
    run.stop(Signal::KILL);
    folder.open_gate();
    eventually("they end", || folder.logged("end") == 3);
    folder.run(&format!("run w.json --master {}", other.url)).expect(2).says("was not started on");
    assert_each_ran_once(
        &folder,
        folder.start(&format!("run w.json --json --master {}", cluster.url.replace("127.0.0.1", "localhost"))),
    );
}

#[test]
fn a_new_leader_is_found_through_zookeeper_and_through_a_list() {
    let mut cluster = Cluster::start(Plan { masters: 3, ..USUAL });
    for master in [cluster.url.clone(), cluster.masters.join(",")] {
        let (folder, run) = three_of_six(&master);
        cluster.await_all_masters_voting();
        let leader = cluster.leader();
        cluster.kill(&leader);
        run.await_saying("subscribed again");
        cluster.launch(&leader);
        assert_each_ran_once(&folder, run);
    }
}

#[test]
fn a_restarted_agent_keeps_its_tasks() {
    let mut cluster = Cluster::start(USUAL);
    let (folder, run) = three_of_six(&cluster.url);
    // An agent may drop a task whose start it has yet to store, as the guarantees say.
    eventually("the master knows that they run", || cluster.metric("/tasks_running") == 3.0);
    for agent in ["agent-1", "agent-2"] {
        cluster.kill(agent);
        cluster.launch(agent);
    }
    assert_each_ran_once(&folder, run);
}

#[test]
fn a_silent_stream_is_given_up_after_five_heartbeats() {
    let cluster = Cluster::start(USUAL);
    let (address, faults) = proxy::start(&cluster.url);
    let (folder, run) = three_of_six(&address);
    faults.silence_first_stream.store(true, SeqCst);
    assert_each_ran_once(&folder, run);
    assert_eq!(faults.streams.load(SeqCst), 2);
}

#[test]
fn a_launch_in_doubt_runs_once_whether_or_not_it_arrived() {
    let cluster = Cluster::start(USUAL);
    let (address, faults) = proxy::start(&cluster.url);
    faults.lose_launch.store(true, SeqCst);
    faults.lose_launch_answer.store(true, SeqCst);
    let (folder, run) = three_of_six(&address);
    assert_each_ran_once(&folder, run);
    assert_eq!(faults.streams.load(SeqCst), 3);
}

/// The host on which the one task has started.
fn host_of_first(folder: &Folder) -> String {
    folder.await_starts(1);
    folder.read("log").split_whitespace().nth(3).unwrap().to_owned()
}

#[test]
fn a_task_on_a_lost_agent_is_replaced_and_killed_when_the_agent_returns() {
    let cluster = Cluster::start(Plan { variables: QUICK_TO_GIVE_UP, ..USUAL });
    let folder = Folder::with(json!([{"name": "t", "cmd": GATED}]));
    let run = folder.start(&format!("run w.json --master {} --unreachable-grace 2s", cluster.url));
    let host = host_of_first(&folder);
    cluster.signal(&host, Signal::STOP);
    folder.await_starts(2);
    cluster.signal(&host, Signal::CONT);
    eventually("the older copy is killed", || folder.json("why t")["attempts"][0]["state"] == "killed");
    folder.open_gate();
    run.wait().expect(0).says("is unreachable");
    assert_eq!((folder.logged("start"), folder.logged("end")), (2, 1));
}

#[test]
fn the_watts_of_a_lost_agent_count_until_it_is_forgotten() {
    let mut cluster = Cluster::start(Plan { variables: QUICK_TO_GIVE_UP, ..USUAL });
    let folder = Folder::with(json!([{"name": "t", "cmd": GATED, "watts": 100}]));
    let run = folder.start(&format!("run w.json --master {} --unreachable-grace 1s --power-budget 250", cluster.url));
    let host = host_of_first(&folder);
    cluster.kill(&host);
    run.await_saying("1 waiting; 200 W of 250 W; held back: power budget");
    assert_eq!((folder.logged("start"), &folder.json("status")["unreachable_hosts"]), (1, &json!([host])));
    assert_eq!(folder.json(&format!("forget {host}"))["power"]["idle"], 50.0);
    folder.await_starts(2);
    folder.open_gate();
    run.wait().expect(0);
}

#[test]
fn a_cancelled_task_on_a_lost_agent_is_not_retried_until_the_agent_is_forgotten() {
    let mut cluster = Cluster::start(Plan { variables: QUICK_TO_GIVE_UP, ..USUAL });
    let folder = Folder::with(json!([{"cmd": GATED, "at_most_once": true}]));
    let run = folder.start(&format!("run w.json --master {} --json", cluster.url));
    let host = host_of_first(&folder);
    cluster.kill(&host);
    run.await_saying("is unreachable");
    folder.run("cancel").expect(0).says("may still run");
    assert!(run.wait().expect(1).json()["makespan_s"].as_f64() > Some(1.0));
    folder.run("run w.json --retry-failed").expect(2).says(&format!("wattpack forget {host}"));
    folder.run(&format!("forget {host}")).expect(0);
    folder.open_gate();
    folder.run("run w.json --retry-failed").expect(0);
}

#[test]
fn an_agent_that_leaves_is_no_longer_counted() {
    let cluster = Cluster::start(USUAL);
    let folder = Folder::with(json!([{"cmd": GATED, "watts": 100}]));
    let run = folder.start(&format!("run w.json --master {} --power-budget 250", cluster.url));
    let host = host_of_first(&folder);
    let agent = list(&cluster.state()["slaves"]).iter().find(|agent| agent["hostname"] == *host).unwrap()["id"].clone();
    cluster.post(
        "api/v1",
        &json!({"type": "MARK_AGENT_GONE", "mark_agent_gone": {"agent_id": {"value": agent}}}).to_string(),
    );
    folder.await_starts(2);
    run.await_saying("1 running; 150 W of 250 W");
    folder.open_gate();
    run.wait().expect(0);
}

#[test]
fn offers_that_time_out_cost_no_retry() {
    let cluster = Cluster::start(Plan { variables: &[("MESOS_OFFER_TIMEOUT", "1secs")], ..USUAL });
    let [blocker, folder] = [2, 4].map(|inst| Folder::with(json!([{"cmd": GATED, "cpu": 4, "inst": inst}])));
    let _blocking = blocker.start(&format!("run w.json --master {} --name blocker", cluster.url));
    blocker.await_starts(2);
    let run = folder.start(&format!("run w.json --master {} --json", cluster.url));
    run.await_saying("hosts are full");
    // Frozen, it sits on the offers that now come until they are rescinded.
    run.signal(Signal::STOP);
    blocker.open_gate();
    folder.open_gate();
    eventually("offers are rescinded", || cluster.metric("/offers/rescinded") >= 4.0);
    assert_eq!((outcomes(&run.stop(Signal::CONT).expect(0).json()), folder.logged("start")), ([4, 0, 0], 4));
}

#[test]
fn a_removed_framework_is_replaced() {
    let cluster = Cluster::start(USUAL);
    let (folder, run) = three_of_six(&cluster.url);
    cluster.post("teardown", &format!("frameworkId={}", cluster.state()["frameworks"][0]["id"].as_str().unwrap()));
    folder.await_starts(6);
    folder.open_gate();
    assert_eq!(outcomes(&run.wait().expect(0).says("removed our framework").json()), [6, 0, 0]);
    assert_eq!((folder.logged("end"), cluster.frameworks()), (6, (2, 0)));
}

#[test]
fn a_superseded_scheduler_steps_down() {
    let cluster = Cluster::start(USUAL);
    let (folder, first) = three_of_six(&cluster.url);
    first.await_saying("3 running");
    first.signal(Signal::STOP);
    assert!(
        std::process::Command::new("cp")
            .args(["-a", ".wattpack", "copy"])
            .current_dir(folder.path(""))
            .status()
            .unwrap()
            .success()
    );
    let second = folder.start("run w.json --state copy --json");
    second.await_saying("Resuming");
    first.stop(Signal::CONT).expect(3).says("steps down");
    assert_each_ran_once(&folder, second);
}

#[test]
fn a_full_disk_stops_launches_and_loses_nothing() {
    let cluster = Cluster::start(USUAL);
    let folder = Folder::with(json!([{"name": "t", "cmd": GATED, "watts": 100, "inst": 6}]));
    let _disk = SmallDisk::mount(&folder);
    let run = folder.start(&format!("run w.json --master {} --power-budget 400 --json", cluster.url));
    folder.await_starts(3);
    // An agent holds back a task's end until its start is acknowledged.
    let has_started = |attempt: &&serde_json::Value| attempt["state"] == "running";
    eventually("all starts are stored", || {
        list(&folder.json("why t")["attempts"]).iter().filter(has_started).count() == 3
    });
    std::thread::sleep(Duration::from_secs(1));
    // A reader keeps the write-ahead log from being used again, so that the next commit needs more space.
    let reader = rusqlite::Connection::open(folder.path(".wattpack/state.db")).unwrap();
    reader.execute_batch("BEGIN; CREATE TEMP TABLE seen AS SELECT * FROM attempts").unwrap();
    assert!(std::fs::write(folder.path(".wattpack/filler"), vec![0; 8 << 20]).is_err());
    folder.open_gate();
    run.await_saying("3 of 6 finished, 3 waiting; 100 W of 400 W; held back: the state cannot be written");
    assert_eq!(folder.logged("start"), 3);
    run.stop(Signal::KILL);
    drop(reader);
    std::fs::remove_file(folder.path(".wattpack/filler")).unwrap();
    assert_each_ran_once(&folder, folder.start("run w.json --json"));
}

#[test]
fn on_this_machine_a_full_disk_makes_output_wait() {
    let folder = Folder::with(json!([{"name": "t", "cmd": format!("{GATED}; seq 100000"), "watts": 100, "inst": 6}]));
    let _disk = SmallDisk::mount(&folder);
    let run = folder.start("run w.json --power-budget 300 --json");
    folder.await_starts(3);
    assert!(std::fs::write(folder.path(".wattpack/filler"), vec![0; 8 << 20]).is_err());
    folder.open_gate();
    eventually("they write", || folder.logged("end") == 3);
    std::thread::sleep(Duration::from_secs(1));
    std::fs::remove_file(folder.path(".wattpack/filler")).unwrap();
    assert_each_ran_once(&folder, run);
    assert_eq!(folder.run("logs t").stdout.lines().count(), 6 * 100_002);
}

/// The state folder, on a file system of 8 MiB.
struct SmallDisk(std::path::PathBuf);

impl SmallDisk {
    fn mount(folder: &Folder) -> Self {
        let path = folder.path(".wattpack");
        std::fs::create_dir(&path).unwrap();
        let mount =
            std::process::Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(&path).status();
        assert!(mount.unwrap().success());
        Self(path)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
