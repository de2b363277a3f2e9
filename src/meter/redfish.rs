//! A whole chassis, through its management controller. Nothing is ever written to it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use reqwest::Url;
use serde_json::Value;

use super::client::follow;
use super::client::{NotFound, Refusal};
use super::{Meter, MeterClient, MeterValues};
use crate::text::abridged;

const ALL_CHASSIS: &str = "/redfish/v1/Chassis";
/// A busy controller can take ten seconds to answer.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CHASSIS: usize = 64;
/// The newer resource and the older, each with where it has its watts.
const RESOURCES: [(&str, &str); 2] =
    [("EnvironmentMetrics", "/PowerWatts/Reading"), ("Power", "/PowerControl/0/PowerConsumedWatts")];

pub(super) struct Redfish {
    http: MeterClient,
    /// With the path of one chassis, or with none.
    url: Url,
    /// The resource that has the reading, and where in it.
    found: Option<(String, &'static str)>,
}

fn link(to: &Value) -> Option<&str> {
    to["@odata.id"].as_str()
}

impl Redfish {
    pub(super) fn new(http: MeterClient, url: Url) -> Self {
        Self { http: http.with_timeout(TIMEOUT), url, found: None }
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.http.json(self.http.client.get(follow(&self.url, path))).await
    }

    /// Null where a link leads nowhere, as those to an empty bay do.
    async fn get_if_there(&self, path: &str) -> Result<Value> {
        self.get(path).await.or_else(|error| if error.is::<NotFound>() { Ok(Value::Null) } else { Err(error) })
    }

    async fn source_of(&self, chassis: &Value) -> Result<Option<(String, &'static str)>> {
        for (path, pointer) in RESOURCES.iter().filter_map(|(name, pointer)| Some((link(&chassis[name])?, *pointer))) {
            match self.get(path).await {
                Ok(resource) if resource.pointer(pointer).is_some_and(Value::is_number) => {
                    return Ok(Some((path.into(), pointer)));
                }
                // Each further request would count towards a lockout.
                Err(error) if error.is::<Refusal>() => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    async fn find(&self) -> Result<(String, &'static str)> {
        let start =
            self.get(if self.url.path().len() > ALL_CHASSIS.len() { self.url.path() } else { ALL_CHASSIS }).await?;
        let Some(members) = start["Members"].as_array() else {
            return self.source_of(&start).await?.context("the chassis reports no power");
        };
        let mut sources = Vec::new();
        for path in members.iter().filter_map(link).take(MAX_CHASSIS) {
            sources.extend(self.source_of(&self.get_if_there(path).await?).await?.map(|source| (path, source)));
        }
        match &sources[..] {
            [] => Err(anyhow!("no chassis reports its power")),
            [(_, source)] => Ok(source.clone()),
            // One chassis may contain the other, or other hosts too, so their readings cannot be added.
            [(a, _), (b, _), ..] => Err(anyhow!(
                "several chassis report power, such as {} and {}: add the path of one to the URL",
                abridged(a, 80),
                abridged(b, 80)
            )),
        }
    }
}

#[async_trait]
impl Meter for Redfish {
    async fn read(&mut self) -> Result<MeterValues> {
        let (path, pointer) = match &self.found {
            Some(found) => found.clone(),
            None => self.find().await?,
        };
        self.found = Some((path.clone(), pointer));
        let watts = self.get_if_there(&path).await?.pointer(pointer).and_then(Value::as_f64);
        // The search takes many slow requests, so it is repeated only if the reading has gone.
        self.found.take_if(|_| watts.is_none());
        Ok(MeterValues { gauges: vec![watts.context("its reading is null")?], whole: true, ..MeterValues::default() })
    }
}
