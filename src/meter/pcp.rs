//! Performance Co-Pilot, through pmproxy, for the metrics in Elektron's config file.

use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::Url;
use serde_json::Value;

use super::values::ZoneKind;
use super::{Counter, Meter, MeterClient, MeterValues};
use crate::hostname::is_same_machine;
use crate::input::{InputError, Source};
use crate::text::quoted;

/// The kernel's perf events count in 2^-32 J. Their metrics have one of these in their names.
const PERF_EVENTS: [&str; 2] = ["RAPL_ENERGY_PKG", "RAPL_ENERGY_DRAM"];
const PERF_JOULES: f64 = 1.0 / 4_294_967_296.0;
/// The denki agent's counter of joules, under each name that it has had. The first is that of PCP 6.1 to 6.3.
const DENKI: [&str; 4] = ["denki.rapl", "denki.rapl.raw", "denki.rapl.sysfs", "denki.rapl.msr"];

/// A counter of energy, with the instances to read. Given none, all are read that do not overlap.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct PcpMetric {
    name: String,
    joules: f64,
    instances: Vec<String>,
}

/// Each host's counters of energy. The file's other metrics, such as load and memory, are not read.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PcpConfig(BTreeMap<String, Vec<PcpMetric>>);

impl PcpConfig {
    /// Lines are `host:metric` or `host:metric[instance, ...]`, and `#` starts a comment.
    pub(crate) fn parse(source: &Source) -> Result<Self, InputError> {
        let mut hosts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, line) in (1..).zip(source.text.lines()) {
            let line = line.split('#').next().unwrap_or_default().trim();
            let (metric, instances) = line.trim_end_matches(']').split_once('[').unwrap_or((line, ""));
            let joules = match metric.rsplit(':').next().unwrap_or_default().trim() {
                name if DENKI.contains(&name) => 1.0,
                name if PERF_EVENTS.iter().any(|event| name.contains(event)) => PERF_JOULES,
                _ => continue,
            };
            let Some((host, name)) = metric.rsplit_once(':') else {
                return Err(InputError {
                    file: source.name.clone(),
                    line: Some(number),
                    cause: "expected host:metric".into(),
                });
            };
            let instances = instances
                .split([',', ' '])
                .map(|name| name.trim_matches('"').to_owned())
                .filter(|name| !name.is_empty());
            hosts.entry(host.trim().into()).or_default().push(PcpMetric {
                name: name.trim().into(),
                joules,
                instances: instances.collect(),
            });
        }
        if hosts.is_empty() {
            let cause = "it names no counter of energy, such as one with RAPL_ENERGY_PKG in its name, or denki.rapl";
            return Err(InputError { file: source.name.clone(), line: None, cause: cause.into() });
        }
        Ok(Self(hosts))
    }

    /// The host as the file names it, perhaps with a port or without its domain, and its counters.
    pub(super) fn of(&self, host: &str) -> Option<(&String, &Vec<PcpMetric>)> {
        let find = |is_it: fn(&str, &str) -> bool| {
            self.0.iter().find(|(listed, _)| is_it(listed.split(':').next().unwrap_or_default(), host))
        };
        find(str::eq_ignore_ascii_case).or_else(|| find(is_same_machine))
    }
}

pub(super) struct Pcp {
    http: MeterClient,
    proxy: Url,
    host: String,
    metrics: Vec<PcpMetric>,
    /// pmproxy's, and the instances to read of each metric.
    context: Option<(String, Vec<Instances>)>,
}

/// By their numbers, each with its zone if its name gives one.
type Instances = BTreeMap<Option<i64>, Option<ZoneKind>>;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Pcp {
    pub(super) fn new(http: MeterClient, proxy: Url, host: String, metrics: Vec<PcpMetric>) -> Self {
        Self { http, proxy, host, metrics, context: None }
    }

    async fn ask(&self, what: &str, query: &[(&str, &str)]) -> Result<Value> {
        let mut url = self.proxy.clone();
        url.set_path(&format!("/pmapi/{what}"));
        self.http.json(self.http.client.get(url).query(query)).await.context("pmproxy")
    }

    async fn connect(&self) -> Result<(String, Vec<Instances>)> {
        let context =
            self.ask("context", &[("hostspec", &self.host), ("polltimeout", "60")]).await?["context"].to_string();
        let mut chosen = Vec::new();
        for PcpMetric { name, instances, .. } in &self.metrics {
            let is_wanted = |instance: &str| match instances.is_empty() {
                true => !name.starts_with("denki") || instance.contains("package") || instance.contains("dram"),
                false => instances.iter().any(|wanted| wanted == instance),
            };
            let domain = self.ask("indom", &[("context", &context), ("name", name)]).await?;
            let wanted =
                list(&domain["instances"]).iter().filter(|instance| instance["name"].as_str().is_some_and(is_wanted));
            chosen.push(
                wanted
                    .map(|instance| (instance["instance"].as_i64(), instance["name"].as_str().and_then(ZoneKind::of)))
                    .collect(),
            );
        }
        Ok((context, chosen))
    }
}

#[async_trait]
impl Meter for Pcp {
    async fn read(&mut self) -> Result<MeterValues> {
        let (context, chosen) = match self.context.take() {
            Some(context) => context,
            None => self.connect().await?,
        };
        let names = self.metrics.iter().map(|metric| &*metric.name).collect::<Vec<_>>().join(",");
        let fetched = self.ask("fetch", &[("context", &context), ("names", &names)]).await?;
        // Its timestamp is not used: pmproxy prints the nanoseconds without padding, so 0.05 s can read as 0.5 s.
        let mut values = MeterValues::default();
        for (PcpMetric { name, joules, .. }, chosen) in self.metrics.iter().zip(&chosen) {
            let instances = list(&fetched["values"])
                .iter()
                .filter(|metric| metric["name"] == **name)
                .flat_map(|metric| list(&metric["instances"]));
            let counter = |value: &Value| {
                let zone = *chosen.get(&value["instance"].as_i64())?;
                let counter = Counter { joules: value["value"].as_f64()? * joules, range: None, zone };
                Some((format!("{name} {}", value["instance"]), counter))
            };
            let counters: Vec<_> = instances.filter_map(counter).collect();
            if counters.len() < chosen.len().max(1) {
                bail!("PCP lacks a value of {}", quoted(name));
            }
            values.counters.extend(counters);
        }
        self.context = Some((context, chosen));
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn denkis_counter_is_read_under_each_of_its_names_and_its_rate_is_not() {
        let text = "a:denki.rapl\nb:denki.rapl.sysfs[0-dram]\nc:denki.rapl.rate\n".into();
        let config = PcpConfig::parse(&Source { name: "config".into(), text }).unwrap();
        assert_eq!(["a", "b", "c"].map(|host| config.of(host).is_some()), [true, true, false]);
    }
}
