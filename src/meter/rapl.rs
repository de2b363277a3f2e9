//! RAPL, through Linux's powercap tree.

use anyhow::{Context, Result, anyhow, bail};
use std::fs;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::values::ZoneKind;
use super::{Counter, Meter, MeterValues};

pub(crate) const POWERCAP_DIR: &str = "/sys/class/powercap";

#[derive(Debug, Clone)]
pub(super) struct Zone {
    /// Such as `intel-rapl:0`.
    pub id: String,
    pub path: PathBuf,
    pub kind: ZoneKind,
}

impl Zone {
    pub(super) fn is_package(&self) -> bool {
        self.kind != ZoneKind::Dram
    }
}

/// A host's packages and their `dram`. Every other zone overlaps those.
#[derive(Debug, Clone)]
pub(crate) struct Rapl {
    pub(super) zones: Vec<Zone>,
}

pub(super) fn number(path: &Path) -> Result<u64> {
    let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
    text.trim().parse().map_err(|_| anyhow!("{} holds no number", path.display()))
}

impl Rapl {
    /// An error if there are no such zones, or if they cannot be read, as only root usually can.
    pub(crate) fn find(powercap: &Path) -> Result<Self> {
        let zone = |entry: fs::DirEntry| {
            // `intel-rapl-mmio` is a second view of the same package.
            let id = entry.file_name().into_string().ok().filter(|id| id.starts_with("intel-rapl:"))?;
            let name = fs::read_to_string(entry.path().join("name")).ok()?;
            Some(Zone { id, path: entry.path(), kind: ZoneKind::of(&name)? })
        };
        let mut zones: Vec<_> = fs::read_dir(powercap).into_iter().flatten().flatten().filter_map(zone).collect();
        zones.sort_by(|a, b| a.id.cmp(&b.id));
        if !zones.iter().any(Zone::is_package) {
            bail!("{} has no RAPL package", powercap.display());
        }
        let rapl = Self { zones };
        rapl.values().map(|_| rapl)
    }

    pub(super) fn values(&self) -> Result<MeterValues> {
        let joules = |zone: &Zone, file| number(&zone.path.join(file)).map(|microjoules| microjoules as f64 / 1e6);
        let counter = |zone: &Zone| {
            Ok((
                zone.id.clone(),
                Counter {
                    joules: joules(zone, "energy_uj")?,
                    range: joules(zone, "max_energy_range_uj").ok(),
                    zone: Some(zone.kind),
                },
            ))
        };
        Ok(MeterValues { counters: self.zones.iter().map(counter).collect::<Result<_>>()?, ..MeterValues::default() })
    }
}

#[async_trait]
impl Meter for Rapl {
    async fn read(&mut self) -> Result<MeterValues> {
        self.values()
    }
}
