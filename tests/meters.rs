//! The real program with meters and caps: a powercap tree of files, and mock servers.

mod support;

use rustix::process::Signal;
use serde_json::{Value, json};
use support::powercap::{Draw, LIMIT_UW, Powercap};
use support::program::{Background, Folder, GATED, eventually};
use support::service::{Service, block_on, http};
use wiremock::matchers::{basic_auth, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

/// Its counters wrap every few seconds.
const HOT: Draw = Draw { idle: 30.0, per_task: 50.0, range_joules: 400 };

fn start_meter(folder: &Folder, flags: &str) -> (Background, String) {
    folder.write("token", "s3cret\n");
    let meter = folder.start(&format!("meter --listen 127.0.0.1:0 --state meter {flags}"));
    let address = meter.await_saying("Serving readings on ").split(',').next().unwrap().to_owned();
    (meter, format!("http://{address}"))
}

fn cap(url: &str, token: &str, percent: u32, seconds: u32) -> u16 {
    let headers = [("authorization", &*format!("Bearer {token}")), ("content-type", "application/json")];
    http(&format!("PUT {url}/cap"), &headers, json!({"percent": percent, "seconds": seconds}).to_string()).0
}

fn await_host(service: &Service, holds: impl Fn(&Value) -> bool) {
    eventually("the host is as expected", || holds(&service.get("hosts")["hosts"][0]));
}

#[test]
fn rapl_corrects_a_declaration_and_later_runs_remember_it() {
    let folder = Folder::with(json!([{"name": "hot", "inst": 2, "watts": 20, "cmd": GATED}]));
    let _tree = Powercap::start(&folder, HOT);
    let run = folder.start("run w.json --idle-watts 30 --warm-up 1s --json");
    folder.await_starts(2);
    let counted = |power: &Value| ["ours", "unlisted"].map(|part| power[part].as_f64().unwrap()).iter().sum::<f64>();
    eventually("the true draw is counted", || (90.0..125.0).contains(&counted(&folder.json("status")["power"])));
    eventually("it has been watched", || folder.json("status")["makespan_s"].as_f64() > Some(6.0));
    folder.open_gate();
    let summary = run.wait().expect(0).json();
    let host = &summary["energy_by_host"][0];
    assert!(
        host["tasks_j"].as_f64() > host["idle_j"].as_f64() && summary["measured_peak_watts"].as_f64() < Some(200.0),
        "{summary}"
    );

    folder.run("profile w.json -o measured.json").expect(0);
    let watts =
        serde_json::from_str::<Value>(&folder.read("measured.json")).unwrap()["tasks"][0]["watts"].as_f64().unwrap();
    assert!((40.0..75.0).contains(&watts), "{watts}");
    assert_eq!(folder.json("run w.json")["attempts"][0]["watts_basis"], "measured");
    folder.run("profile w.json --forget").expect(0);
    assert_eq!(folder.json("run w.json --meter none")["attempts"][0]["watts_basis"], "declared");
}

#[test]
fn a_counter_that_stops_is_no_reading_and_declared_figures_count() {
    let folder = Folder::with(json!([{"watts": 45, "cmd": GATED}]));
    let mut tree = Powercap::start(&folder, HOT);
    let service = Service::start(&folder, "--idle-watts 30 --power-budget 200");
    await_host(&service, |host| host["measured_watts"].as_f64().is_some_and(|watts| (25.0..35.0).contains(&watts)));
    tree.stop();
    service.process.await_saying("has no reading, so it counts by declared figures");
    folder.run("submit w.json").expect(0);
    // Its margin outlasts the meter by a minute.
    await_host(&service, |host| host["measured_watts"].is_null() && host["counted_watts"] == 30.0 + 3.0 * 45.0);
    assert_eq!(service.get("budget")["ours"], 45.0);
}

#[test]
fn the_earlier_limit_comes_back_when_a_cap_lapses_at_exit_and_after_a_kill() {
    let folder = Folder::new();
    let tree = Powercap::start(&folder, HOT);
    let (meter, url) = start_meter(&folder, "--token-file token");
    assert_eq!([cap(&url, "wrong", 50, 1), cap(&url, "s3cret", 0, 1), cap(&url, "s3cret", 50, 9999)], [401, 400, 400]);
    assert_eq!((cap(&url, "s3cret", 95, 600), tree.limit()), (200, LIMIT_UW), "a cap never raises a limit");
    assert_eq!((cap(&url, "s3cret", 50, 600), tree.limit()), (200, 100_000_000));
    cap(&url, "s3cret", 25, 1);
    eventually("the cap lapses", || tree.limit() == LIMIT_UW);

    cap(&url, "s3cret", 50, 600);
    folder.run("meter --listen 127.0.0.1:0 --state meter --token-file token").expect(3).says("another meter");
    meter.stop(Signal::KILL);
    assert_eq!(tree.limit(), 100_000_000);
    let (meter, url) = start_meter(&folder, "--token-file token");
    assert_eq!(tree.limit(), LIMIT_UW);
    cap(&url, "s3cret", 50, 600);
    meter.stop(Signal::TERM).expect(0);
    assert_eq!(tree.limit(), LIMIT_UW);
}

#[test]
fn without_a_token_the_meter_stays_on_loopback_and_caps_nothing() {
    let folder = Folder::new();
    let tree = Powercap::start(&folder, HOT);
    folder.run("meter --listen 0.0.0.0:0 --state meter").expect(2).says("only on loopback");
    let (_meter, url) = start_meter(&folder, "");
    assert_eq!((cap(&url, "any", 50, 600), tree.limit()), (409, LIMIT_UW));
    assert!(http(&format!("GET {url}/metrics"), &[], "").1.contains("wattpack_meter_joules_total"));
}

#[test]
fn auto_caps_through_the_meter_when_the_budget_falls_and_lifts_the_cap_at_the_end() {
    let folder = Folder::with(json!([{"inst": 2, "watts": 50, "cmd": GATED}]));
    let tree = Powercap::start(&folder, HOT);
    let (_meter, url) = start_meter(&folder, "--token-file token");
    let run = folder.start(&format!(
        "run w.json --idle-watts 30 --power-budget 300 --powercap auto --meter {url} --meter-secret-file token"
    ));
    folder.await_starts(2);
    assert_eq!(tree.limit(), LIMIT_UW);
    folder.run("budget 100W").expect(0);
    eventually("the host is capped", || (1..110_000_000).contains(&tree.limit()));
    folder.open_gate();
    assert!(!run.wait().expect(0).says("is capped to").stderr.contains("s3cret"));
    assert_eq!(tree.limit(), LIMIT_UW);
}

#[test]
fn a_cap_that_a_command_set_is_lifted_by_the_next_start_after_a_kill() {
    let folder = Folder::with(json!([{"cmd": GATED}]));
    let _tree = Powercap::start(&folder, HOT);
    let run = folder.start(
        "run w.json --powercap extrema --hi-threshold 60 --lo-threshold 5 --cap-command 'echo {percent} >>caps'",
    );
    run.await_saying("is capped to 50%");
    run.stop(Signal::KILL);
    assert_eq!(folder.read("caps"), "50.00\n");
    folder.run("cancel").expect(0);
    assert_eq!(folder.read("caps"), "50.00\n100.00\n");
}

#[test]
fn redfish_is_found_from_its_chassis_and_a_refusal_shows_no_password() {
    let server = block_on(MockServer::start());
    let folder = Folder::new();
    let link = |path: &str| json!({"@odata.id": format!("/redfish/v1/Chassis/{path}")});
    let resources = [
        ("", json!({"Members": [link("backplane"), link("answers-404"), link("1")]})),
        ("/backplane", json!({})),
        ("/1", json!({"EnvironmentMetrics": link("1/EnvironmentMetrics"), "Power": link("1/Power")})),
        ("/1/EnvironmentMetrics", json!({"PowerWatts": {"Reading": null}})),
        ("/1/Power", json!({"PowerControl": [{"PowerConsumedWatts": 344}]})),
    ];
    for (at, body) in resources {
        let asked =
            Mock::given(method("GET")).and(path(format!("/redfish/v1/Chassis{at}"))).and(basic_auth("root", "hunter2"));
        block_on(asked.respond_with(ResponseTemplate::new(200).set_body_json(body)).mount(&server));
    }
    folder.write("password", "hunter2\n");
    let flags =
        format!("--meter redfish+{} --meter-user root --meter-secret-file password --idle-watts 100", server.uri());
    let service = Service::start(&folder, &flags);
    // Load that is not ours counts against the budget too.
    await_host(&service, |host| host["measured_watts"] == 344.0 && host["counted_watts"].as_f64() > Some(330.0));
    block_on(
        Mock::given(method("GET"))
            .respond_with(ResponseTemplate::new(401).set_body_string("hunter2?"))
            .with_priority(1)
            .mount(&server),
    );
    await_host(&service, |host| host["measured_watts"].is_null());
    let asked = || block_on(server.received_requests()).unwrap().len();
    let when_refused = asked();
    std::thread::sleep(std::time::Duration::from_millis(2500));
    assert_eq!(asked(), when_refused, "a refused login is not tried again at once");
    assert!(!service.process.stop(Signal::TERM).says("401").stderr.contains("hunter2"));
}
