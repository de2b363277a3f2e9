//! Switching a host off and on: by the user's commands, or through its management controller. Nothing is ever forced.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde_json::{Value, json};

use super::MeterClient;
use super::client::Refusal;
use super::client::follow;
use super::settings::{fill, url_for, word_of};
use crate::host::Host;
use crate::shell_command;
use crate::units::Span;

const COMMAND_TIMEOUT: Span = Span::whole(120);
const ALL_SYSTEMS: &str = "/redfish/v1/Systems";
/// A busy controller can take ten seconds to answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// So that the answer comes before the engine gives up.
const LONGEST_WATCH: Duration = Duration::from_secs(280);

#[derive(Debug)]
pub(crate) enum PowerSwitch {
    /// For a shell, with `{host}` or any `{attribute}`.
    Commands {
        sleep: String,
        wake: String,
    },
    Redfish {
        url: String,
        http: MeterClient,
    },
}

impl PowerSwitch {
    /// Whether the host could be switched both ways, as far as that shows without trying.
    pub(crate) fn check(&self, host: &Host) -> Result<()> {
        match self {
            Self::Commands { sleep, wake } => {
                [sleep, wake].into_iter().try_for_each(|line| line_for(line, host).map(drop))
            }
            Self::Redfish { url, .. } => url_for(url, host).map(drop),
        }
    }

    /// Says whether it is known to be off by now.
    pub(crate) async fn off(&self, host: &Host) -> Result<bool> {
        match self {
            Self::Commands { sleep, .. } => {
                shell_command::run(&line_for(sleep, host)?, COMMAND_TIMEOUT).await.map(|()| false)
            }
            Self::Redfish { url, http } => ManagedSystem::find(http, url_for(url, host)?).await?.shut_down().await,
        }
    }

    /// Only a controller can tell.
    pub(crate) async fn is_known_to_be_on(&self, host: &Host) -> bool {
        let Self::Redfish { url, http } = self else { return false };
        let Ok(url) = url_for(url, host) else { return false };
        ManagedSystem::find(http, url).await.is_ok_and(|system| system.resource["PowerState"] != "Off")
    }

    pub(crate) async fn on(&self, host: &Host) -> Result<()> {
        match self {
            Self::Commands { wake, .. } => shell_command::run(&line_for(wake, host)?, COMMAND_TIMEOUT).await,
            Self::Redfish { url, http } => {
                let system = ManagedSystem::find(http, url_for(url, host)?).await?;
                ensure!(system.resource["PowerState"] != "PoweringOff", "it is still going off");
                system.reset("On", "On").await
            }
        }
    }
}

fn line_for(template: &str, host: &Host) -> Result<String> {
    fill(template, |name| word_of(host, name))
}

/// Redfish's `ComputerSystem`, as it was last read.
struct ManagedSystem {
    http: MeterClient,
    url: Url,
    resource: Value,
}

impl ManagedSystem {
    async fn find(http: &MeterClient, url: Url) -> Result<Self> {
        let mut system = Self { http: http.clone().with_timeout(REQUEST_TIMEOUT), url, resource: Value::Null };
        if system.url.path().len() <= ALL_SYSTEMS.len() + 1 {
            let all = system.get(ALL_SYSTEMS).await?;
            let [only] = all["Members"].as_array().map_or(&[][..], Vec::as_slice) else {
                bail!("its controller does not have exactly one system: add the path of one to the URL");
            };
            system.url.set_path(only["@odata.id"].as_str().context("its system has no path")?);
        }
        system.resource = system.get(system.url.path()).await?;
        Ok(system)
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.http.json(self.http.client.get(follow(&self.url, path))).await
    }

    /// A controller may refuse a reset to the state that the system has, so none is sent then.
    async fn reset(&self, reset_type: &str, to_state: &str) -> Result<()> {
        if self.resource["PowerState"] == to_state {
            return Ok(());
        }
        let action = &self.resource["Actions"]["#ComputerSystem.Reset"];
        let target = action["target"].as_str().context("its system has no reset action")?;
        let allowed = action["ResetType@Redfish.AllowableValues"].as_array();
        ensure!(
            allowed.is_none_or(|allowed| allowed.contains(&json!(reset_type))),
            "its controller does not offer {reset_type}"
        );
        self.http
            .send(self.http.client.post(follow(&self.url, target)).json(&json!({"ResetType": reset_type})))
            .await
            .map(drop)
    }

    async fn shut_down(&self) -> Result<bool> {
        self.reset("GracefulShutdown", "Off").await?;
        let began = Instant::now();
        while began.elapsed() < LONGEST_WATCH {
            tokio::time::sleep(POLL_INTERVAL).await;
            match self.get(self.url.path()).await {
                Ok(resource) if resource["PowerState"] == "Off" => return Ok(true),
                // Each further request would count towards a lockout.
                Err(error) if error.is::<Refusal>() => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use wiremock::matchers::{method, path};
    use wiremock::{Mock, MockServer, ResponseTemplate};

    use super::*;
    use crate::resources::Resources;
    use crate::web::Login;

    /// Gives the outcome of switching, and what was posted. The system shows each state once, and then the last.
    async fn switch(is_on: bool, states: &[&str], allowed: &[&str]) -> (Result<bool>, Vec<Value>) {
        let server = MockServer::start().await;
        let reply = |body: Value| ResponseTemplate::new(200).set_body_json(body);
        let members = json!({"Members": [{"@odata.id": "/redfish/v1/Systems/a"}]});
        Mock::given(path(ALL_SYSTEMS)).respond_with(reply(members)).mount(&server).await;
        for state in states {
            let action = json!({"target": "/reset", "ResetType@Redfish.AllowableValues": allowed});
            let system = json!({"PowerState": state, "Actions": {"#ComputerSystem.Reset": action}});
            Mock::given(path("/redfish/v1/Systems/a"))
                .respond_with(reply(system))
                .up_to_n_times(1)
                .mount(&server)
                .await;
        }
        Mock::given(method("POST")).and(path("/reset")).respond_with(ResponseTemplate::new(204)).mount(&server).await;
        let switch =
            PowerSwitch::Redfish { url: server.uri(), http: MeterClient::new(reqwest::Client::new(), Login::None) };
        let host = Host::new("n1", Resources::default());
        let outcome = if is_on { switch.on(&host).await.map(|()| true) } else { switch.off(&host).await };
        let requests = server.received_requests().await.unwrap();
        (outcome, requests.iter().filter_map(|request| request.body_json().ok()).collect())
    }

    #[tokio::test]
    async fn redfish_shuts_down_gracefully_or_not_at_all_and_waits_to_see_it() {
        let (outcome, posted) = switch(false, &["On", "PoweringOff", "Off"], &["ForceOff", "GracefulShutdown"]).await;
        assert_eq!((outcome.unwrap(), posted), (true, vec![json!({"ResetType": "GracefulShutdown"})]));
        let (outcome, posted) = switch(false, &["On"], &["On", "ForceOff"]).await;
        assert!(outcome.unwrap_err().to_string().contains("does not offer GracefulShutdown") && posted.is_empty());
    }

    #[tokio::test]
    async fn redfish_switches_on_only_what_is_not() {
        assert_eq!(switch(true, &["Off"], &["On"]).await.1, [json!({"ResetType": "On"})]);
        assert!(switch(true, &["On"], &["On"]).await.1.is_empty());
        let (outcome, posted) = switch(true, &["PoweringOff"], &["On"]).await;
        assert!(outcome.unwrap_err().to_string().contains("still going off") && posted.is_empty());
    }
}
