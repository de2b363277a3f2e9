//! Any Prometheus exporter, and `wattpack meter`.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use reqwest::Url;

use super::{Counter, Meter, MeterClient, MeterValues};
use crate::text::quoted;

/// What is read unless the URL names other metrics: node_exporter's in both its forms, and our own.
const USUAL: &str = r#"node_rapl_package_joules_total + node_rapl_dram_joules_total
    + node_rapl_joules_total{rapl_zone="package"} + node_rapl_joules_total{rapl_zone="dram"}
    + wattpack_meter_joules_total + wattpack_meter_gpu_watts"#;
/// By the end of a name: whether it counts energy, and the size of its unit.
const UNITS: [(&str, bool, f64); 6] = [
    ("_microjoules", true, 1e-6),
    ("_millijoules", true, 1e-3),
    ("_joules", true, 1.0),
    ("_microwatts", false, 1e-6),
    ("_milliwatts", false, 1e-3),
    ("_watts", false, 1.0),
];
/// Kepler takes this from Redfish.
const WHOLE_CHASSIS: &str = "kepler_platform_watts";

/// A metric, and labels that its series must have.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct MetricSelector {
    name: String,
    labels: Vec<String>,
    is_counter: bool,
    unit: f64,
}

/// Such as `a_watts{zone="package"} + b_watts`.
pub(super) fn selectors(sum: Option<&str>) -> Result<Vec<MetricSelector>> {
    let selector = |text: &str| {
        let (name, labels) = text.trim().trim_end_matches('}').split_once('{').unwrap_or((text.trim(), ""));
        let lower = name.to_lowercase();
        let unit = UNITS.into_iter().find(|(end, ..)| lower.trim_end_matches("_total").ends_with(end));
        let (_, is_counter, unit) = unit.with_context(|| {
            format!(
                "the unit of {} is unknown: its name must end in watts or joules, with any milli or micro",
                quoted(name)
            )
        })?;
        let label = |pair: &str| {
            let (label, value) =
                pair.split_once('=').with_context(|| format!("{} is not of the form label=value", quoted(pair)))?;
            Ok(format!("{}=\"{}\"", label.trim(), value.trim().trim_matches('"')))
        };
        let labels = labels.split(',').filter(|pair| !pair.trim().is_empty()).map(label).collect::<Result<_>>()?;
        Ok(MetricSelector { name: name.into(), labels, is_counter, unit })
    };
    sum.unwrap_or(USUAL).split('+').map(selector).collect()
}

pub(super) struct Exporter {
    pub http: MeterClient,
    pub url: Url,
    pub selectors: Vec<MetricSelector>,
}

#[async_trait]
impl Meter for Exporter {
    async fn read(&mut self) -> Result<MeterValues> {
        let page = self.http.send(self.http.client.get(self.url.clone())).await?;
        values(&String::from_utf8_lossy(&page), &self.selectors)
    }
}

/// The name, the labels and the value of a line that has a sample.
fn sample(line: &str) -> Option<(&str, &str, f64)> {
    let name_ends = line.find(['{', ' ', '\t'])?;
    let (series, rest) = line.split_at(line.rfind('}').map_or(name_ends, |brace| brace + 1));
    Some((series.get(..name_ends)?, &series[name_ends..], rest.split_whitespace().next()?.parse().ok()?))
}

fn values(page: &str, selectors: &[MetricSelector]) -> Result<MeterValues> {
    let mut values = MeterValues::default();
    for (name, labels, value) in page.lines().filter(|line| !line.starts_with('#')).filter_map(sample) {
        match name {
            "wattpack_meter_seconds" => values.seconds = Some(value),
            "wattpack_meter_most_watts" => values.max_watts = Some(value),
            "wattpack_meter_cap_percent" => values.capped = value < 100.0,
            _ => {}
        }
        let has =
            |label: &String| labels.match_indices(label).any(|(at, _)| labels[..at].trim_end().ends_with(['{', ',']));
        let selector = selectors.iter().find(|selector| selector.name == name && selector.labels.iter().all(has));
        // `intel-rapl-mmio` is a second view of the same package.
        let Some(selector) = selector.filter(|_| !labels.contains("intel-rapl-mmio")) else { continue };
        if !(0.0..f64::INFINITY).contains(&value) {
            bail!("{} is {value}", quoted(name));
        }
        values.whole |= name == WHOLE_CHASSIS;
        let value = value * selector.unit;
        if selector.is_counter {
            values.counters.insert(format!("{name}{labels}"), Counter { joules: value, range: None });
        } else {
            *values.watts.get_or_insert(0.0) += value;
        }
    }
    if values.counters.is_empty() && values.watts.is_none() {
        bail!("its exporter has no {}; one that may not read RAPL leaves it out", selectors[0].name);
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zones_that_overlap_are_left_out_and_units_are_read_from_the_name() {
        let page = "# TYPE kepler_node_cpu_watts gauge\nkepler_node_cpu_watts{node_name=\"a } b\",zone=\"package\"} 40 1700000000\n\
            kepler_node_cpu_watts{zone=\"core\",subzone=\"package\"} 30\nscaph_host_power_microwatts 2e6\nbad_watts NaN\n";
        let watts = |sum| values(page, &selectors(sum)?).map(|values| values.watts);
        assert_eq!(
            watts(Some("kepler_node_cpu_watts{zone=package} + scaph_host_power_microwatts")).unwrap(),
            Some(42.0)
        );
        assert!([None, Some("bad_watts"), Some("load1")].into_iter().all(|sum| watts(sum).is_err()));
    }
}
