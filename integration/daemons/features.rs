//! Roles, neighbours, maintenance and security.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::cluster::{Cluster, Plan, USUAL};
use crate::master::{list, tasks_of};
use crate::support::program::{Folder, GATED, eventually, outcomes};

#[test]
fn reserved_resources_and_gpus_serve_their_role_only() {
    let resources = "cpus:1;cpus(ops):2;mem:512;mem(ops):512;gpus:1;gpus(ops):1;watts:50;watts(ops):100";
    let cluster = Cluster::start(Plan { agents: 1, resources, ..USUAL });
    let folder = Folder::with(json!([{"cpu": 2.5, "ram": 1000, "gpus": 2, "watts": 120, "inst": 2}]));
    let run = format!("run w.json --master {} --unfit-grace 1s", cluster.url);
    folder.run(&run).expect(1).says("needs 2.5 cores, and the nearest, agent-1, has 1 core in all");
    folder.run(&format!("{run} --role ops/batch --name ops")).expect(0);
    assert_eq!(tasks_of(&cluster.state(), "ops")[0]["resources"]["gpus"], 2.0);
    folder.run(&format!("{run} --role 'no good'")).expect(3).says("refused the framework");
}

#[test]
fn a_second_framework_gets_its_share_and_counts_against_the_budget() {
    let cluster = Cluster::start(USUAL);
    let ours = Folder::with(json!([{"cmd": GATED, "cpu": 1, "watts": 100, "inst": 3}]));
    let theirs = Folder::with(json!([{"cmd": GATED, "cpu": 3, "watts": 0}, {"cmd": GATED, "cpu": 2, "watts": 70}]));
    let waiting = ours.start(&format!("run w.json --master {} --power-budget 250", cluster.url));
    ours.await_starts(1);
    waiting.await_saying("held back: power budget");
    let neighbour = theirs.start(&format!("run w.json --master {} --name neighbour", cluster.url));
    theirs.await_starts(2);
    waiting.await_saying("1 running, 2 waiting; 300 W of 250 W");
    ours.open_gate();
    waiting.await_saying("1 of 3 finished, 2 waiting; 200 W of 250 W");
    assert!(ours.logged("start") == 1 && cluster.metric("master/messages_decline_offers") < 20.0);
    theirs.open_gate();
    neighbour.wait().expect(0);
    waiting.wait().expect(0).says("over the budget of 250 W");
}

#[test]
fn a_busy_run_leaves_a_second_framework_its_turn() {
    let cluster = Cluster::start(USUAL);
    let busy = Folder::with(json!([{"cmd": "sleep 0.5", "cpu": 2, "inst": 100_000}]));
    let other = Folder::with(json!([{"cpu": 2, "inst": 6}]));
    let mut endless = busy.start(&format!("run w.json --master {} --name busy", cluster.url));
    endless.await_saying("4 running");
    other.run(&format!("run w.json --master {}", cluster.url)).expect(0);
    assert!(endless.is_running());
}

#[test]
fn offers_are_gathered_for_a_starving_task_and_merged() {
    let cluster = Cluster::start(Plan { agents: 1, ..USUAL });
    let small = json!({"cmd": "sleep 1.$WATTPACK_SLOT$WATTPACK_SLOT", "cpu": 1, "inst": 100_000});
    let folder = Folder::with(json!([small, {"cmd": GATED, "cpu": 4}]));
    let _run = folder.start(&format!("run w.json --master {} --earmark-after 10s --policy bin-packing", cluster.url));
    folder.await_starts(1);
    assert!(list(&folder.json("why task-2")["attempts"])[0]["start_s"].as_f64() >= Some(10.0));
}

#[test]
fn agents_without_figures_get_them_from_the_config_file() {
    let cluster = Cluster::start(Plan { resources: "cpus:4;mem:4096", attributes: "class:old", ..USUAL });
    let folder = Folder::with(json!([{"cmd": GATED, "watts": 40, "inst": 6}]));
    let command = format!("run w.json --master {} --power-budget 1kW", cluster.url);
    folder.run(&command).expect(2).says("idle draw of \"agent-");
    assert_eq!(cluster.frameworks(), (0, 0));
    folder.write("wattpack.toml", "[classes.old]\nwatts = 50\nidle_watts = 10\n[hosts.agent-2]\nwatts = 90");
    let run = folder.start(&command);
    run.await_saying("3 running, 3 waiting; 140 W of 1000 W; held back: host power limit");
    folder.open_gate();
    run.wait().expect(0);
}

#[test]
fn a_long_task_keeps_off_an_agent_that_is_due_for_maintenance() {
    let cluster = Cluster::start(USUAL);
    let folder =
        Folder::with(json!([{"runtime": "2h", "watts": 200, "inst": 3}, {"runtime": "1m", "host": "agent-1"}]));
    let start = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600) * 1_000_000_000;
    let window = json!({"machine_ids": [{"hostname": "agent-1", "ip": "127.0.0.1"}], "unavailability": {"start": {"nanoseconds": start}}});
    cluster.post("maintenance/schedule", &json!({"windows": [window]}).to_string());
    for (verb, key) in [("plan", "placements"), ("run", "attempts")] {
        let result = folder.json(&format!("{verb} w.json --master {}", cluster.url));
        assert!(list(&result[key]).iter().all(|at| (at["host"] == "agent-1") == (at["task"] == "task-2")), "{result}");
    }
    folder.set_tasks(json!([{"runtime": "2h", "host": "agent-1"}]));
    folder.run(&format!("plan w.json --master {}", cluster.url)).expect(0).says("agent-1 goes into maintenance in");
}

#[test]
fn a_user_that_the_agents_lack_fails_the_task_in_three_tries() {
    let cluster = Cluster::start(USUAL);
    let folder = Folder::with(json!([{"retries": 9}]));
    let summary =
        folder.run(&format!("run w.json --master {} --user nobody-has-this-name --json", cluster.url)).expect(1).json();
    assert_eq!((outcomes(&summary), list(&summary["attempts"]).len()), ([0, 1, 0], 3));
}

fn credentials(folder: &Folder) -> String {
    folder.write("secret", "sesame\r\n");
    folder.write("credentials", json!({"credentials": [{"principal": "ops", "secret": "sesame"}]}).to_string());
    folder.path("credentials").display().to_string()
}

#[test]
fn credentials_follow_the_redirect_to_the_leader() {
    let folder = Folder::with(json!([{}]));
    let credentials = credentials(&folder);
    let variables = &[
        ("MESOS_CREDENTIALS", &*credentials),
        ("MESOS_AUTHENTICATE_HTTP_FRAMEWORKS", "true"),
        ("MESOS_HTTP_FRAMEWORK_AUTHENTICATORS", "basic"),
    ];
    let cluster = Cluster::start(Plan { masters: 3, variables, ..USUAL });
    let run = format!("run w.json --master {}", cluster.masters[usize::from(cluster.leader() == "master-1")]);
    folder.run(&run).expect(3).says("asks for credentials");
    folder.run(&format!("{run} --principal ops --secret-file credentials")).expect(3).says("refused the credentials");
    folder.run(&format!("{run} --principal ops --secret-file secret")).expect(0);
}

#[test]
fn a_master_that_hides_its_agents_needs_a_cluster_file_or_credentials() {
    let folder = Folder::with(json!([{"cmd": "echo out", "name": "t", "watts": 150, "inst": 2}]));
    let credentials = credentials(&folder);
    let variables = &[
        ("MESOS_CREDENTIALS", &*credentials),
        ("MESOS_HTTP_CREDENTIALS", &*credentials),
        ("MESOS_AUTHENTICATE_HTTP_READWRITE", "true"),
    ];
    let cluster = Cluster::start(Plan { variables, ..USUAL });
    let run = format!("run w.json --master {} --power-budget 300", cluster.url);
    folder.run(&run).expect(3).says("--cluster FILE");
    folder.write(
        "c.json",
        json!({"hosts": [{"name": "agent", "count": 2, "cpu": 4, "ram": 4096, "idle_watts": 50}]}).to_string(),
    );
    assert_eq!(folder.json(&format!("{run} --cluster c.json"))["peak_watts"], 250.0);
    assert_eq!(tasks_of(&cluster.state(), "wattpack")[0]["resources"]["watts"], 150.0);
    folder.run(&format!("{run} --principal ops --secret-file secret")).expect(0);
    folder.run("logs t").expect(3).says("--agent-principal");
    folder.run("logs t --agent-principal ops --agent-secret-file secret").expect(0).says("out");
}

#[test]
fn tls_checks_both_sides_certificates() {
    let folder = Folder::with(json!([{"name": "t", "cmd": "echo over tls"}]));
    for name in ["good", "other"] {
        folder.make_certificate(name);
    }
    let [key, certificate] = ["good.key", "good.pem"].map(|name| folder.path(name).display().to_string());
    let variables = &[
        ("LIBPROCESS_SSL_ENABLED", "true"),
        ("LIBPROCESS_SSL_SUPPORT_DOWNGRADE", "true"),
        // The older name, which both releases know.
        ("LIBPROCESS_SSL_REQUIRE_CERT", "true"),
        ("LIBPROCESS_SSL_VERIFY_IPADD", "true"),
        ("LIBPROCESS_SSL_KEY_FILE", &*key),
        ("LIBPROCESS_SSL_CERT_FILE", &*certificate),
        ("LIBPROCESS_SSL_CA_FILE", &*certificate),
    ];
    let cluster = Cluster::start(Plan { variables, ..USUAL });
    let run = |flags: &str| folder.run(&format!("run w.json --master {} {flags}", cluster.url));
    run("--ca-file good.pem").expect(3).says("TLS with");
    run("--ca-file good.pem --cert-file other.pem --key-file other.key").expect(3).says("TLS with");
    run("--ca-file other.pem --cert-file good.pem --key-file good.key").expect(3).says("TLS with");
    run("--ca-file good.pem --cert-file good.pem --key-file good.key").expect(0);
    folder.run("logs t").expect(0).says("over tls");
}

#[test]
fn a_racks_limit_holds_and_lowering_it_requeues_what_is_preemptible() {
    let cluster = Cluster::start(Plan { attributes: "idle_watts:50;rack:07", ..USUAL });
    let folder = Folder::with(json!([{"name": "t", "cmd": GATED, "watts": 40, "inst": 5, "preemptible": true}]));
    folder.write("wattpack.toml", "[limits.rack]\n'07' = 260");
    let run = folder.start(&format!("run w.json --master {} --json", cluster.url));
    folder.await_starts(4);
    folder.run("why t").says("power limit of rack=07: needs 40 W");
    folder.run("budget 180 --on rack=7").expect(0);
    eventually("two are left", || folder.json("status")["running"] == 2);
    folder.open_gate();
    let summary = run.wait().expect(0).json();
    let preempted = list(&summary["attempts"]).iter().filter(|attempt| attempt["state"] == "preempted");
    assert_eq!((outcomes(&summary), preempted.count()), ([5, 0, 0], 2));
    let limit = &summary["limits"][0];
    assert_eq!(
        [&limit["name"], &limit["peak_watts"], &limit["limit_watts"]],
        [&json!("rack=07"), &json!(260.0), &json!(180.0)]
    );
}
