//! Querying a real master directly, without wattpack.

use std::process::Command;

use serde_json::Value;

/// The reply to a request as JSON, or null. With a body it is a POST.
pub fn request(url: &str, body: Option<&str>) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--max-time", "5", url]);
    if let Some(body) = body {
        curl.args(["--data", body]).args(body.starts_with('{').then_some("-HContent-Type: application/json"));
    }
    serde_json::from_slice(&curl.output().expect("these tests need curl").stdout).unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The tasks, ended or not, of every framework that is called `name`.
pub fn tasks_of(state: &Value, name: &str) -> Vec<Value> {
    let frameworks = list(&state["frameworks"]).iter().chain(list(&state["completed_frameworks"]));
    let named = frameworks.filter(|framework| framework["name"] == name);
    named
        .flat_map(|framework| list(&framework["tasks"]).iter().chain(list(&framework["completed_tasks"])))
        .cloned()
        .collect()
}
