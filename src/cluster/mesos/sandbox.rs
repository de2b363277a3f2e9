//! A task's output, from its sandbox on the agent.

use reqwest::StatusCode;

use super::address::server_url;
use super::http::{self, MesosClient, MesosError};
use super::task_info::task_id;
use super::{MesosSettings, wire};
use crate::cluster::{Chunk, Stream};
use crate::engine::Attempt;

/// The framework's id, and the agent's port and IP address.
pub(super) fn locator(offer: &wire::Offer, framework: &str) -> String {
    let address = offer.url.as_ref().map(|url| &url.address);
    format!(
        "{framework} {} {}",
        address.map_or(5051, |address| address.port),
        address.map_or("", |address| address.ip())
    )
}

pub(super) async fn read(
    http: &MesosClient,
    settings: &MesosSettings,
    attempt: &Attempt,
    stream: Stream,
    offset: u64,
) -> Result<Option<Chunk>, MesosError> {
    let [framework, port, ip] = attempt.locator.splitn(3, ' ').collect::<Vec<_>>()[..] else { return Ok(None) };
    let path = format!("/frameworks/{framework}/executors/{}/runs/latest/{}", task_id(attempt.id).value, stream.name());
    let query = wire::Query {
        read_file: Some(wire::query::ReadFile { path, offset }),
        ..http::query(wire::query::Kind::ReadFile)
    };
    // An agent's name may not resolve from here, and its certificate may not cover its IP address.
    let mut first_failure = None;
    for root in [ip, &attempt.host_name].into_iter().filter_map(|host| server_url(settings.address.scheme, host, port))
    {
        let agent = http.agent(root);
        match agent.post("api/v1", &query, None).await {
            Ok(response) if response.status() == StatusCode::NOT_FOUND => return Ok(None),
            Ok(response) if http::is_denial(&response) => {
                return Err(MesosError::fatal("the agent refused us: check --agent-principal and --agent-secret-file"));
            }
            Ok(response) => {
                return Ok(agent.answer(response).await?.file.map(|file| Chunk { data: file.data, size: file.size }));
            }
            Err(failure) => drop(first_failure.get_or_insert(failure)),
        }
    }
    first_failure.map_or(Ok(None), Err)
}
