//! Performance Co-Pilot, through pmproxy, for the metrics in Elektron's config file.

use anyhow::{Context, Result, bail};
use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use reqwest::Url;
use serde_json::Value;

use super::{Counter, Meter, MeterClient, MeterValues};
use crate::input::{InputError, Source};
use crate::text::quoted;

/// By a part of a metric's name, the joules in its unit. The kernel's perf events count in 2^-32 J.
const UNITS: [(&str, f64); 5] = [
    ("RAPL_ENERGY_PKG", 1.0 / 4_294_967_296.0),
    ("RAPL_ENERGY_DRAM", 1.0 / 4_294_967_296.0),
    ("denki.rapl.raw", 1.0),
    ("denki.rapl.sysfs", 1.0),
    ("denki.rapl.msr", 1.0),
];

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
            let Some(&(_, joules)) = UNITS.iter().find(|(part, _)| line.contains(part)) else { continue };
            let (metric, instances) = line.trim_end_matches(']').split_once('[').unwrap_or((line, ""));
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
            let cause =
                "it names no counter of energy, such as one with RAPL_ENERGY_PKG in its name, or denki.rapl.raw";
            return Err(InputError { file: source.name.clone(), line: None, cause: cause.into() });
        }
        Ok(Self(hosts))
    }

    /// The host as the file names it, perhaps with a port or without its domain, and its counters.
    pub(super) fn of(&self, host: &str) -> Option<(&String, &Vec<PcpMetric>)> {
        let name = |listed: &str| listed.split(':').next().unwrap_or_default().to_lowercase();
        let is_short_for = |short: &str, long: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
        let host = host.to_lowercase();
        let alike = || {
            self.0.iter().find(|(listed, _)| is_short_for(&name(listed), &host) || is_short_for(&host, &name(listed)))
        };
        self.0.iter().find(|(listed, _)| name(listed) == host).or_else(alike)
    }
}

pub(super) struct Pcp {
    http: MeterClient,
    proxy: Url,
    host: String,
    metrics: Vec<PcpMetric>,
    /// pmproxy's, and the numbers of the instances to read of each metric.
    context: Option<(String, Vec<BTreeSet<Option<i64>>>)>,
}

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

    async fn connect(&self) -> Result<(String, Vec<BTreeSet<Option<i64>>>)> {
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
            chosen.push(wanted.map(|instance| instance["instance"].as_i64()).collect());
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
        let mut values = MeterValues { seconds: fetched["timestamp"].as_f64(), ..MeterValues::default() };
        for (PcpMetric { name, joules, .. }, chosen) in self.metrics.iter().zip(&chosen) {
            let instances = list(&fetched["values"])
                .iter()
                .filter(|metric| metric["name"] == **name)
                .flat_map(|metric| list(&metric["instances"]));
            let instances = instances.filter(|value| chosen.contains(&value["instance"].as_i64()));
            let counter = |value: &Value| {
                Some((
                    format!("{name} {}", value["instance"]),
                    Counter { joules: value["value"].as_f64()? * joules, range: None },
                ))
            };
            let counters: Vec<_> = instances.filter_map(counter).collect();
            if counters.is_empty() {
                bail!("PCP has no value for {}", quoted(name));
            }
            values.counters.extend(counters);
        }
        self.context = Some((context, chosen));
        Ok(values)
    }
}
