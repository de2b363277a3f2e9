//! Capping RAPL's packages, so that their earlier limits always come back.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rapl::{Rapl, Zone, number};

/// Hardware rounds a limit, commonly to an eighth of a watt.
const ROUNDING_UW: u64 = 1_000_000;

/// A package's long-term limit as it was before any cap of ours.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Earlier {
    limit_file: PathBuf,
    limit_uw: u64,
    /// What 100% stands for: the thermal design power or, where that cannot be read, the limit.
    most_uw: u64,
    /// The zone's `enabled` file, if it was off.
    disabled: Option<PathBuf>,
}

pub(super) struct Limits {
    rapl: Option<Rapl>,
    /// It is there from before a cap is set until the earlier limits are back.
    saved: PathBuf,
}

/// The file appears whole or not at all.
pub(super) fn write_whole(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(content)?)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

fn earlier(zone: &Zone) -> Result<Earlier, String> {
    let file = |constraint: u8, name: &str| zone.path.join(format!("constraint_{constraint}_{name}"));
    let is_long_term =
        |&constraint: &u8| fs::read_to_string(file(constraint, "name")).is_ok_and(|name| name.trim() == "long_term");
    let constraint = (0..8).find(is_long_term).ok_or_else(|| format!("{} has no long_term limit", zone.id))?;
    let (limit_file, enabled) = (file(constraint, "power_limit_uw"), zone.path.join("enabled"));
    let limit_uw = number(&limit_file)?;
    let most_uw = number(&file(constraint, "max_power_uw")).ok().filter(|&most| most > 0).unwrap_or(limit_uw);
    Ok(Earlier { limit_file, limit_uw, most_uw, disabled: (number(&enabled) == Ok(0)).then_some(enabled) })
}

/// Firmware may refuse a value, or take it and keep another.
fn set(path: &Path, value: u64, tolerance: u64) -> Result<(), String> {
    fs::write(path, value.to_string()).map_err(|error| format!("{}: {error}", path.display()))?;
    match number(path)? {
        kept if kept.abs_diff(value) <= tolerance => Ok(()),
        kept => Err(format!("{} stays at {kept}", path.display())),
    }
}

impl Limits {
    pub fn new(rapl: Option<Rapl>, state: &Path) -> Self {
        Self { rapl, saved: state.join("limits.json") }
    }

    fn saved(&self) -> Result<Option<Vec<Earlier>>, String> {
        let unreadable = |error: &dyn std::fmt::Display| format!("{}: {error}", self.saved.display());
        match fs::read(&self.saved) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => {
                serde_json::from_slice(&read.map_err(|error| unreadable(&error))?).map_err(|error| unreadable(&error))
            }
        }
    }

    fn packages(&self) -> Result<Vec<Earlier>, String> {
        let zones = &self.rapl.as_ref().ok_or("this host has no RAPL")?.zones;
        self.saved()?.map_or_else(|| zones.iter().filter(|zone| zone.is_package).map(earlier).collect(), Ok)
    }

    /// What a cap of 100% allows.
    pub fn most_watts(&self) -> Option<f64> {
        Some(self.packages().ok()?.iter().map(|package| package.most_uw as f64 / 1e6).sum())
    }

    /// A cap never raises a limit. If any package refuses, none is capped.
    pub fn cap(&self, percent: f64) -> Result<(), String> {
        let packages = self.packages()?;
        write_whole(&self.saved, &packages).map_err(|error| format!("the earlier limits cannot be stored: {error}"))?;
        let capped = packages.iter().try_for_each(|package| {
            let limit = (package.most_uw as f64 * percent / 100.0).ceil() as u64;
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
    pub fn restore(&self) -> Result<bool, String> {
        let Some(packages) = self.saved()? else { return Ok(false) };
        let put_back = |path: &Path, value, tolerance| {
            if number(path) == Ok(value) { Ok(()) } else { set(path, value, tolerance) }
        };
        let restore = |package: &Earlier| {
            put_back(&package.limit_file, package.limit_uw, ROUNDING_UW)?;
            package.disabled.iter().try_for_each(|enabled| put_back(enabled, 0, 0))
        };
        let failures: Vec<_> = packages.iter().filter_map(|package| restore(package).err()).collect();
        if !failures.is_empty() {
            return Err(failures.join("; "));
        }
        fs::remove_file(&self.saved).map(|()| true).map_err(|error| format!("{}: {error}", self.saved.display()))
    }
}
