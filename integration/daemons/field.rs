//! Gangs, fair shares, the spreading and switching policies, and Elektron's command line.

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, Plan, USUAL};
use crate::master::{list, tasks_of};
use crate::support::program::{Folder, GATED, outcomes};

#[test]
fn the_examples_gang_connects_across_agents() {
    let cluster = Cluster::start(Plan { resources: "cpus:0.5;mem:512;watts:200", ..USUAL });
    let folder = Folder::new();
    let summary =
        folder.json(&format!("run {}/examples/gang.json --master {}", env!("CARGO_MANIFEST_DIR"), cluster.url));
    assert_eq!(list(&summary["attempts"]).iter().filter(|attempt| attempt["host"] == "agent-1").count(), 2);
    folder.run("logs server").says("3 workers found a slope of 1.500");
}

#[test]
fn a_gang_outlives_its_scheduler_and_runs_again_whole_when_a_member_fails() {
    let cluster = Cluster::start(USUAL);
    let flaky = format!("test $WATTPACK_ATTEMPT = 2 && exit; {GATED}; false");
    let folder = Folder::with(json!([
        {"name": "flaky", "gang": "g", "cpu": 3, "watts": 60, "cmd": flaky, "retries": 1},
        {"name": "peer", "gang": "g", "cpu": 3, "watts": 60, "cmd": "echo start >>$HERE/log; test $WATTPACK_ATTEMPT = 2 || sleep 999"},
    ]));
    let run = format!("run w.json --master {} --power-budget 220", cluster.url);
    let first = folder.start(&run);
    folder.await_starts(2);
    first.stop(Signal::KILL);
    folder.open_gate();
    let summary = folder.json(&run);
    let mut states: Vec<_> = list(&summary["attempts"])
        .iter()
        .map(|attempt| format!("{} {}", attempt["attempt"], attempt["state"]))
        .collect();
    states.sort();
    assert_eq!(states, [r#"1 "failed""#, r#"1 "killed""#, r#"2 "finished""#, r#"2 "finished""#]);
}

#[test]
fn a_gang_is_seated_by_the_fault_domain_where_agents_have_no_such_attributes() {
    let domain = r#"{"fault_domain": {"region": {"name": "north"}, "zone": {"name": "z1"}}}"#;
    let cluster = Cluster::start(Plan { variables: &[("MESOS_DOMAIN", domain)], ..USUAL });
    let folder = Folder::with(json!([{"gang": "g", "inst": 2, "constraints": {"domain": "north", "rack": "z1"}}]));
    folder.run(&format!("run w.json --master {} --unfit-grace 1s", cluster.url)).expect(0);
}

#[test]
fn shares_and_slots_hold_across_a_restart() {
    let cluster = Cluster::start(Plan { agents: 1, ..USUAL });
    let cmd = format!("echo slot $WATTPACK_TASK $WATTPACK_SLOT >>$HERE/log; {GATED}");
    let folder = Folder::with(json!(
        ["a", "b"].map(|name| json!({"name": name, "project": name, "cpu": 0.5, "watts": 10, "inst": 6, "cmd": cmd}))
    ));
    folder.write("wattpack.toml", "[projects.a]\nshare = 300");
    let run = format!("run w.json --master {} --policy most-cores --power-budget", cluster.url);
    let first = folder.start(&format!("{run} 90"));
    folder.await_starts(4);
    assert_eq!([folder.logged("start a"), folder.logged("start b")], [3, 1]);
    first.stop(Signal::KILL);
    let second = folder.start(&format!("{run} 130"));
    folder.await_starts(8);
    assert_eq!(
        ["start a", "start b", "slot a 5", "slot b 0", "slot b 1"].map(|line| folder.logged(line)),
        [6, 2, 1, 1, 1]
    );
    folder.open_gate();
    second.wait().expect(0);
}

#[test]
fn lowest_utilization_spreads_over_the_agents() {
    let cluster = Cluster::start(USUAL);
    let folder = Folder::with(json!([{"inst": 4, "cmd": "sleep 1"}]));
    let summary = folder.json(&format!("run w.json --master {} --policy lowest-utilization", cluster.url));
    let hosts: Vec<_> = list(&summary["attempts"]).iter().map(|attempt| &attempt["host"]).collect();
    assert_eq!(hosts, ["agent-1", "agent-2", "agent-1", "agent-2"]);
}

#[test]
fn elektrons_command_lines_run_as_they_are_typed() {
    let cluster = Cluster::start(USUAL);
    let folder = Folder::with(json!([{"watts": 90, "inst": 3}, {"watts": 10, "inst": 5}]));
    folder
        .run(&format!("-master {} -workload w.json -sp max-min -waar -cmw -p mine", cluster.url))
        .expect(0)
        .says("-logPrefix has no meaning here");
    assert_eq!(
        tasks_of(&cluster.state(), "wattpack").iter().filter(|task| task["resources"]["watts"] == 90.0).count(),
        3
    );
    folder.write("table.json", r#"{"max-min": {"taskDist": 0.4}, "first-fit": {"taskDist": 2}}"#);
    folder
        .run(&format!("-m {} -w w.json -ssp -spConfig table.json -spsCriteria taskDist -fixSw -swSize 3", cluster.url))
        .expect(0);
    assert_eq!(outcomes(&folder.json("status")), [8, 0, 0]);
}
