//! Launches on this machine from a queue of 100,000 tasks, with and without 50 clients that submit and poll.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::program::{Folder, eventually};
use support::service::{Service, block_on};
use tokio::task::JoinSet;

const CLIENTS: u32 = 50;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const POLLS_PER_SUBMISSION: u32 = 10;
/// Quiet and busy turns alternate, so that both see the same machine.
const TURNS: u32 = 4;
const TURN: Duration = Duration::from_secs(5);

fn finished(service: &Service) -> f64 {
    let metrics = service.call("GET /metrics", &[], "").1;
    let count = metrics.lines().find_map(|line| line.strip_prefix("wattpack_attempts_total{state=\"finished\"} "));
    count.map_or(0.0, |count| count.parse().unwrap())
}

/// Gives the runs that it has submitted. Any error ends the benchmark.
async fn client(url: String, token: String, number: u32) -> Vec<u64> {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let mut runs = Vec::new();
    let ask = async |request: reqwest::RequestBuilder| -> Value {
        request.bearer_auth(&token).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    };
    let start = tokio::time::Instant::now() + POLL_INTERVAL * number / CLIENTS;
    for poll in 0..TURN.div_duration_f64(POLL_INTERVAL) as u32 {
        tokio::time::sleep_until(start + POLL_INTERVAL * poll).await;
        if (poll + number).is_multiple_of(POLLS_PER_SUBMISSION) {
            let tasks = json!([{"cmd": "true", "cpu": 0.25, "ram": 1, "inst": 3, "project": format!("user-{number}")}]);
            runs.extend(ask(http.post(format!("{url}/api/v1/runs")).json(&tasks)).await["run"].as_u64());
        }
        ask(http.get(format!("{url}/api/v1/runs/{}", runs.last().filter(|_| poll % 2 == 0).unwrap_or(&1)))).await;
    }
    runs
}

fn main() {
    let folder =
        Folder::with((0..100_000).map(|number| json!({"cpu": 0.25, "inst": 10, "env": {"N": number}})).collect());
    let service = Service::start(&folder, "");
    folder.run("submit w.json").expect(0);
    eventually("launches have begun", || finished(&service) > 1000.0);

    let mut launches = [0.0; 2];
    let mut seconds = [0.0; 2];
    let mut runs = Vec::new();
    for busy in (0..2 * TURNS as usize).map(|turn| turn % 2) {
        let before = finished(&service);
        let began = Instant::now();
        runs.extend(block_on(async {
            let clients =
                (0..CLIENTS * busy as u32).map(|number| client(service.url.clone(), service.token.clone(), number));
            tokio::join!(JoinSet::from_iter(clients).join_all(), tokio::time::sleep(TURN)).0.concat()
        }));
        launches[busy] += finished(&service) - before;
        seconds[busy] += began.elapsed().as_secs_f64();
    }
    assert_eq!(runs.len() as u32, CLIENTS * TURNS);
    for run in runs {
        assert_eq!(service.await_end_of(run as u32)["finished"], 3);
    }
    let [quiet, busy] = [0, 1].map(|busy| launches[busy] / seconds[busy]);
    println!(
        "launches a second: {quiet:.0} alone and {busy:.0} with {CLIENTS} clients, a ratio of {:.2}",
        busy / quiet
    );
}
