//! A project server: it hands out a numbered series of tasks, and prints their results.
//!
//!     cargo run --example project_server -- 127.0.0.1:8700 1000
//!
//! See docs/fetch.md. A real one would keep its ledger on disk, and check a token.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::State;
use axum::{Json, Router, routing::post};
use serde::Deserialize;
use serde_json::{Value, json};

const SECONDS_EACH: f64 = 2.0;

#[derive(Deserialize)]
struct Request {
    request: String,
    want: HashMap<String, Want>,
    results: Vec<TaskResult>,
}

#[derive(Deserialize)]
struct Want {
    seconds: f64,
    instances: u64,
}

#[derive(Deserialize)]
struct TaskResult {
    name: String,
    state: String,
}

#[derive(Default)]
struct EnergyBreakdown {
    unsent: Range<u64>,
    /// By the request's id. One that comes again did not get its reply, and must get the same tasks.
    sent: HashMap<String, Range<u64>>,
    reported: HashSet<String>,
}

async fn work(State(ledger): State<Arc<Mutex<EnergyBreakdown>>>, Json(request): Json<Request>) -> Json<Value> {
    let EnergyBreakdown { unsent, sent, reported } = &mut *ledger.lock().unwrap_or_else(PoisonError::into_inner);
    for TaskResult { name, state } in request.results {
        // A result comes again if its confirmation was lost.
        if reported.insert(name.clone()) {
            println!("{name} {state}");
        }
    }
    let wanted =
        request.want.get("cpu").map_or(0, |want| want.instances.max((want.seconds / SECONDS_EACH).ceil() as u64));
    let numbers = sent.entry(request.request).or_insert_with(|| {
        let first = unsent.start;
        unsent.start = unsent.end.min(first.saturating_add(wanted));
        first..unsent.start
    });
    let task = |number| json!({"name": format!("unit-{number}"), "env": {"UNIT": number}});
    Json(json!({
        "defaults": {"cmd": "sleep 2; echo $UNIT | sha256sum", "cpu": 1, "ram": 32, "watts": 15, "runtime": SECONDS_EACH},
        "tasks": numbers.clone().map(task).collect::<Vec<_>>(),
    }))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let listener = tokio::net::TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:8700")).await?;
    let count = arguments.next().map_or(Ok(1000), |count| count.parse())?;
    eprintln!("Serving {count} tasks at http://{}/work", listener.local_addr()?);
    let ledger = Arc::new(Mutex::new(EnergyBreakdown { unsent: 0..count, ..EnergyBreakdown::default() }));
    Ok(axum::serve(listener, Router::new().route("/work", post(work)).with_state(ledger)).await?)
}
