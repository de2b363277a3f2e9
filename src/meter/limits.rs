//! Capping RAPL's packages, so that their earlier limits always come back.

use anyhow::{Context, Result, anyhow, bail};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::rapl::{Rapl, Zone, number};
use crate::atomic_file;

/// Hardware rounds a limit, commonly to an eighth of a watt.
const ROUNDING_UW: u64 = 1_000_000;

/// A package's long-term limit as it was before any cap of ours.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct OriginalLimit {
    limit_file: PathBuf,
    limit_uw: u64,
    /// What 100% stands for: the thermal design power or, where that cannot be read, the limit.
    #[serde(rename = "most_uw")]
    max_uw: u64,
    /// The zone's `enabled` file, if it was off.
    disabled: Option<PathBuf>,
}

pub(super) struct RaplLimits {
    rapl: Option<Rapl>,
    /// It is there from before a cap is set until the earlier limits are back.
    saved: PathBuf,
}

fn original_limit(zone: &Zone) -> Result<OriginalLimit> {
    let file = |constraint: u8, name: &str| zone.path.join(format!("constraint_{constraint}_{name}"));
    let is_long_term =
        |&constraint: &u8| fs::read_to_string(file(constraint, "name")).is_ok_and(|name| name.trim() == "long_term");
    let constraint = (0..8).find(is_long_term).with_context(|| format!("{} has no long_term limit", zone.id))?;
    let limit_file = file(constraint, "power_limit_uw");
    let enabled = zone.path.join("enabled");
    let limit_uw = number(&limit_file)?;
    let max_uw = number(&file(constraint, "max_power_uw")).ok().filter(|&most| most > 0).unwrap_or(limit_uw);
    Ok(OriginalLimit { limit_file, limit_uw, max_uw, disabled: matches!(number(&enabled), Ok(0)).then_some(enabled) })
}

/// Firmware may refuse a value, or take it and keep another.
fn set(path: &Path, value: u64, tolerance: u64) -> Result<()> {
    fs::write(path, value.to_string()).with_context(|| path.display().to_string())?;
    match number(path)? {
        kept if kept.abs_diff(value) <= tolerance => Ok(()),
        kept => Err(anyhow!("{} stays at {kept}", path.display())),
    }
}

impl RaplLimits {
    pub(super) fn new(rapl: Option<Rapl>, state: &Path) -> Self {
        Self { rapl, saved: state.join("limits.json") }
    }

    fn saved(&self) -> Result<Option<Vec<OriginalLimit>>> {
        let file = || self.saved.display().to_string();
        match fs::read(&self.saved) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => serde_json::from_slice(&read.with_context(file)?).with_context(file),
        }
    }

    fn packages(&self) -> Result<Vec<OriginalLimit>> {
        let zones = &self.rapl.as_ref().context("this host has no RAPL")?.zones;
        self.saved()?.map_or_else(|| zones.iter().filter(|zone| zone.is_package()).map(original_limit).collect(), Ok)
    }

    /// What a cap of 100% allows.
    pub(super) fn max_watts(&self) -> Option<f64> {
        Some(self.packages().ok()?.iter().map(|package| package.max_uw as f64 / 1e6).sum())
    }

    /// A cap never raises a limit. If any package refuses, none is capped.
    pub(super) fn cap(&self, percent: f64) -> Result<()> {
        let packages = self.packages()?;
        atomic_file::write(&self.saved, &serde_json::to_vec(&packages)?)
            .context("the earlier limits cannot be stored")?;
        let capped = packages.iter().try_for_each(|package| {
            let limit = (package.max_uw as f64 * percent / 100.0).ceil() as u64;
            set(
                &package.limit_file,
                if package.disabled.is_some() { limit } else { limit.min(package.limit_uw) },
                ROUNDING_UW,
            )?;
            package.disabled.iter().try_for_each(|enabled| set(enabled, 1, 0))
        });
        capped.inspect_err(|_| drop(self.restore()))
    }

    /// Says whether there was anything to restore. One package's failure does not stop the rest.
    pub(super) fn restore(&self) -> Result<bool> {
        let Some(packages) = self.saved()? else { return Ok(false) };
        let put_back = |path: &Path, value, tolerance| {
            if number(path).ok() == Some(value) { Ok(()) } else { set(path, value, tolerance) }
        };
        let restore = |package: &OriginalLimit| {
            put_back(&package.limit_file, package.limit_uw, ROUNDING_UW)?;
            package.disabled.iter().try_for_each(|enabled| put_back(enabled, 0, 0))
        };
        let failures: Vec<_> =
            packages.iter().filter_map(|package| restore(package).err()).map(|error| format!("{error:#}")).collect();
        if !failures.is_empty() {
            bail!(failures.join("; "));
        }
        fs::remove_file(&self.saved).map(|()| true).with_context(|| self.saved.display().to_string())
    }
}
