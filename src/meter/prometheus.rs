//! Any Prometheus exporter, and `wattpack meter`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use reqwest::Url;

use super::values::ZoneKind;
use super::{Counter, Meter, MeterClient, MeterValues};
use crate::text::quoted;
use crate::units::Span;

/// What is read unless the URL names other metrics, beside node_exporter's zones: ours, DCGM's and Scaphandre's.
const USUAL: &str =
    "wattpack_meter_joules_total + wattpack_meter_gpu_watts + DCGM_FI_DEV_POWER_USAGE + scaph_host_power_microwatts";
/// Scaphandre measures anew only if the last request was over 2 s ago.
const SCAPHANDRE_INTERVAL: Span = Span::from_thousandths(2500);
/// By the end of a name: whether it counts energy, and the size of its unit.
const UNITS: [(&str, bool, f64); 7] = [
    ("dcgm_fi_dev_power_usage", false, 1.0),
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
    labels: Vec<(String, String)>,
    is_counter: bool,
    unit: f64,
}

/// The metrics whose sum is a host's draw.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct MetricSum {
    selectors: Vec<MetricSelector>,
    /// If the user has named them, each must be there.
    is_named: bool,
}

/// Such as `a_watts{zone="package"} + b_watts`.
pub(super) fn metric_sum(sum: Option<&str>) -> Result<MetricSum> {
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
            Ok((label.trim().to_owned(), value.trim().trim_matches('"').to_owned()))
        };
        let labels = labels.split(',').filter(|pair| !pair.trim().is_empty()).map(label).collect::<Result<_>>()?;
        Ok(MetricSelector { name: name.into(), labels, is_counter, unit })
    };
    Ok(MetricSum {
        selectors: sum.unwrap_or(USUAL).split('+').map(selector).collect::<Result<_>>()?,
        is_named: sum.is_some(),
    })
}

pub(super) struct Exporter {
    pub http: MeterClient,
    pub url: Url,
    pub sum: MetricSum,
}

#[async_trait]
impl Meter for Exporter {
    async fn read(&mut self) -> Result<MeterValues> {
        let page = self.http.send(self.http.client.get(self.url.clone())).await?;
        values(&String::from_utf8_lossy(&page), &self.sum)
    }
}

/// The name, the labels and the value of a line that has a sample.
fn sample(line: &str) -> Option<(&str, &str, f64)> {
    let name_ends = line.find(['{', ' ', '\t'])?;
    let (series, rest) = line.split_at(line.rfind('}').map_or(name_ends, |brace| brace + 1));
    Some((series.get(..name_ends)?, &series[name_ends..], rest.split_whitespace().next()?.parse().ok()?))
}

/// The value of a label, among `labels` as a line has them.
fn label<'l>(labels: &'l str, name: &str) -> Option<&'l str> {
    let start = format!("{name}=\"");
    let (at, _) = labels.match_indices(&start).find(|(at, _)| labels[..*at].trim_end().ends_with(['{', ',']))?;
    labels[at + start.len()..].split('"').next()
}

/// node_exporter puts a zone's name in that of the metric, or in a label.
fn rapl_zone(name: &str, labels: &str) -> Option<ZoneKind> {
    let zone = name.strip_prefix("node_rapl_")?.strip_suffix("joules_total")?;
    ZoneKind::of(label(labels, "rapl_zone").unwrap_or(zone))
}

fn values(page: &str, sum: &MetricSum) -> Result<MeterValues> {
    let mut values = MeterValues::default();
    let mut gauges = BTreeMap::new();
    let mut found = BTreeSet::new();
    // `intel-rapl-mmio` is a second view of the same package.
    let lines = page.lines().filter(|line| !line.starts_with('#') && !line.contains("intel-rapl-mmio"));
    for (name, labels, value) in lines.filter_map(sample) {
        match name {
            "wattpack_meter_seconds" => values.seconds = Some(value),
            "wattpack_meter_most_watts" => values.max_watts = Some(value),
            "wattpack_meter_cap_percent" => values.capped = value < 100.0,
            _ if name.starts_with("scaph_") => values.min_interval = SCAPHANDRE_INTERVAL,
            _ => {}
        }
        let has = |(wanted, value): &(String, String)| label(labels, wanted) == Some(value);
        let place = sum.selectors.iter().position(|selector| selector.name == name && selector.labels.iter().all(has));
        let zone = rapl_zone(name, labels);
        let (is_counter, unit) = match place {
            Some(place) => (sum.selectors[place].is_counter, sum.selectors[place].unit),
            None if zone.is_some() && !sum.is_named => (true, 1.0),
            None => continue,
        };
        if !(0.0..f64::INFINITY).contains(&value) {
            bail!("{} is {value}", quoted(name));
        }
        found.extend(place);
        values.whole |= name == WHOLE_CHASSIS;
        if is_counter {
            values.counters.insert(format!("{name}{labels}"), Counter { joules: value * unit, range: None, zone });
        } else {
            // DCGM repeats a GPU's draw for each of its MIG instances.
            let part = label(labels, "gpu").filter(|_| name.starts_with("DCGM_")).unwrap_or(labels);
            gauges.insert((name, part), value * unit);
        }
    }
    values.gauges = gauges.into_values().collect();
    if let Some(missing) = (0..sum.selectors.len()).find(|place| sum.is_named && !found.contains(place)) {
        bail!("its exporter has no {}", sum.selectors[missing].name);
    }
    if values.parts() == 0 {
        bail!("its exporter has no node_rapl_package_joules_total, which it leaves out if it may not read RAPL");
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
        let watts = |sum| values(page, &metric_sum(sum)?).map(|values| values.gauges);
        assert_eq!(
            watts(Some("kepler_node_cpu_watts{zone=package} + scaph_host_power_microwatts")).unwrap(),
            [40.0, 2.0]
        );
        let wrong = ["bad_watts", "load1", "scaph_host_power_microwatts + missing_watts"];
        assert!(wrong.into_iter().all(|sum| watts(Some(sum)).is_err()));
    }

    fn usual(page: &str) -> MeterValues {
        values(page, &metric_sum(None).unwrap()).unwrap()
    }

    #[test]
    fn dies_are_found_under_both_of_node_exporters_namings() {
        let page = "node_rapl_package_1_die_0_joules_total{index=\"0\"} 5\nnode_rapl_core_joules_total 3\n\
            node_rapl_joules_total{rapl_zone=\"package-2-die-1\"} 7\nnode_rapl_joules_total{rapl_zone=\"psys\"} 9\n";
        let zones: Vec<_> = usual(page).counters.values().map(|counter| counter.zone).collect();
        assert_eq!(zones, [Some(ZoneKind::Die(2)), Some(ZoneKind::Die(1))]);
    }

    #[test]
    fn dcgm_counts_each_gpu_once_and_scaphandre_is_left_alone_for_over_two_seconds() {
        let line = |(gpu, instance)| format!("DCGM_FI_DEV_POWER_USAGE{{gpu=\"{gpu}\",GPU_I_ID=\"{instance}\"}} 70\n");
        assert_eq!(usual(&[(0, 1), (0, 2), (1, 1)].map(line).concat()).gauges, [70.0, 70.0]);
        assert!(usual("scaph_host_power_microwatts 2e6").min_interval > Span::whole(2));
    }
}
