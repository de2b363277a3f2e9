//! Which rule suits which mix of light and heavy tasks.

use strum::VariantArray;

use crate::input::{Document, InputError, Source};
use crate::placement::policies::Rule;
use crate::text::{quoted, suggestion};
use crate::workload::Task;

/// Rules by rising `taskDist`, which is light instances for each heavy one. It is never empty.
#[derive(Debug, Clone, PartialEq)]
pub struct PolicyTable(Vec<(f64, Rule)>);

/// The figures that Elektron ships.
impl Default for PolicyTable {
    fn default() -> Self {
        Self(vec![(0.416, Rule::MaxMin), (6.667, Rule::MaxGreedymins), (10.0, Rule::BinPacking)])
    }
}

impl PolicyTable {
    /// Reads Elektron's file. A name that is not a rule's is passed over as it is there, unless it looks misspelt.
    pub fn parse(source: &Source) -> Result<Self, InputError> {
        Document::new(source).read(|top| {
            let rows = top.map(|row| {
                let mut figure = 0f64;
                row.fields(&["taskDist", "varCpuShare"], |key, value| {
                    let number = value.text()?.trim().parse().ok().filter(|number| (0.0..1e9).contains(number));
                    if key == "taskDist" {
                        figure = number.ok_or_else(|| value.refuse("is not a number from 0 up"))?;
                    }
                    Ok(())
                })?;
                Ok((figure, row))
            })?;
            let unlisted = || Rule::VARIANTS.iter().map(<&str>::from).filter(|name| !rows.contains_key(*name));
            let mut ring = Vec::new();
            for (name, &(figure, row)) in &rows {
                match (name.trim().to_lowercase().parse::<Rule>(), suggestion(name, unlisted())) {
                    (Ok(rule), _) => ring.extend((figure > 0.0).then_some((figure, rule))),
                    (Err(_), advice) if advice.is_empty() => {}
                    (Err(_), advice) => return Err(row.fault(format!("no policy is named {}{advice}", quoted(name)))),
                }
            }
            ring.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            if ring.is_empty() { Err(top.fault("no policy has a `taskDist` above 0")) } else { Ok(Self(ring)) }
        })
    }

    /// The rule after `current`, round the ring. From outside the ring, its start.
    pub(super) fn step(&self, current: Option<Rule>, downward: bool) -> Rule {
        let mut ring: Vec<_> = self.0.iter().map(|(_, rule)| *rule).collect();
        if downward {
            ring.reverse();
        }
        ring[ring.iter().position(|&rule| Some(rule) == current).map_or(0, |at| (at + 1) % ring.len())]
    }

    /// For tasks with a count of instances each. Where they do not fall into light and heavy, bin-packing.
    pub(super) fn nearest<'t>(&self, tasks: impl Iterator<Item = (&'t Task, u32)>) -> Rule {
        let Some(ratio) = light_to_heavy(tasks.map(|(task, count)| (median_watts(task), count)).collect()) else {
            return Rule::BinPacking;
        };
        let nearest = self.0.iter().min_by(|a, b| (a.0 - ratio).abs().total_cmp(&(b.0 - ratio).abs()));
        nearest.map_or(Rule::BinPacking, |(_, rule)| *rule)
    }
}

fn median_watts(task: &Task) -> f64 {
    let mut watts: Vec<_> = task.class_watts.values().collect();
    watts.sort_unstable();
    match watts.len() {
        0 => task.need.watts.as_f64(),
        count => (*watts[count / 2] + *watts[(count - 1) / 2]).as_f64() / 2.0,
    }
}

/// Splits points in two where the squared distances to the two means are least, and compares their instances.
fn light_to_heavy(mut points: Vec<(f64, u32)>) -> Option<f64> {
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let all = points.iter().map(|point| point.0).sum::<f64>();
    let mut light = 0.0;
    let mut best = None;
    for split in 1..points.len() {
        light += points[split - 1].0;
        // The sum of squares is the same for every split, so maximising this term minimises the error.
        let fit = light * light / split as f64 + (all - light).powi(2) / (points.len() - split) as f64;
        if points[split - 1].0 < points[split].0 && best.is_none_or(|(most, _)| fit > most) {
            best = Some((fit, split));
        }
    }
    let (light, heavy) = points.split_at(best?.1);
    let instances = |side: &[(f64, u32)]| side.iter().map(|point| f64::from(point.1)).sum::<f64>();
    Some(instances(light) / instances(heavy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_split_is_exact_and_counts_instances_only_afterwards() {
        assert_eq!(light_to_heavy(vec![(30.0, 1), (10.0, 1), (20.0, 1)]), Some(0.5));
        assert_eq!(light_to_heavy(vec![(10.0, 30), (12.0, 10), (90.0, 4)]), Some(10.0));
        assert_eq!(light_to_heavy(vec![(10.0, 3), (10.0, 5)]), None);
    }
}
