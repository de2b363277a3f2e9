//! A powercap tree of plain files, whose counters follow the [`GATED`](super::program::GATED) tasks of a folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::program::Folder;

pub const LIMIT_UW: u64 = 180_000_000;
pub const DRAM_WATTS: f64 = 10.0;
/// The package is the first. The rest but `dram` overlap it, and a reader that counted them would be far out.
const ZONES: [(&str, &str); 5] = [
    ("intel-rapl:0", "package-0"),
    ("intel-rapl:0:0", "core"),
    ("intel-rapl:0:1", "dram"),
    ("intel-rapl:1", "psys"),
    ("intel-rapl-mmio:0", "package-0"),
];

#[derive(Clone, Copy)]
pub struct Draw {
    pub idle: f64,
    pub per_task: f64,
    /// Where a counter wraps.
    pub range_joules: u64,
}

pub struct Powercap {
    root: PathBuf,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

fn write(path: &Path, value: impl ToString) {
    let draft = path.with_extension("new");
    fs::write(&draft, value.to_string() + "\n").unwrap();
    fs::rename(draft, path).unwrap();
}

impl Powercap {
    pub fn start(folder: &Folder, Draw { idle, per_task, range_joules }: Draw) -> Self {
        let root = folder.path("sys/class/powercap");
        let log = folder.path("log");
        let range = range_joules * 1_000_000;
        for (zone, name) in ZONES {
            fs::create_dir_all(root.join(zone)).unwrap();
            let texts = [("name", name), ("constraint_0_name", "short_term"), ("constraint_1_name", "long_term")];
            let numbers = [
                ("energy_uj", 0),
                ("enabled", 1),
                ("max_energy_range_uj", range),
                ("constraint_1_max_power_uw", 200_000_000),
                ("constraint_1_power_limit_uw", LIMIT_UW),
            ];
            for (file, text) in texts {
                write(&root.join(zone).join(file), text);
            }
            for (file, number) in numbers {
                write(&root.join(zone).join(file), number);
            }
        }
        let (stop, stopped) = channel();
        let tree = root.clone();
        let count = move || {
            let began = Instant::now();
            let mut last = 0.0;
            let mut joules = 0.0;
            while stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
                let log = fs::read_to_string(&log).unwrap_or_default();
                let tasks: f64 = log.lines().map(|line| if line.starts_with("start") { 1.0 } else { -1.0 }).sum();
                let now = began.elapsed().as_secs_f64();
                joules += (idle + per_task * tasks - DRAM_WATTS) * (now - std::mem::replace(&mut last, now));
                for (zone, name) in ZONES {
                    let joules = if name == "dram" { DRAM_WATTS * now } else { joules };
                    write(&tree.join(zone).join("energy_uj"), (joules * 1e6) as u64 % range);
                }
            }
        };
        Self { root, running: Some((stop, std::thread::spawn(count))) }
    }

    /// The package's long-term limit. It is 0 while it is being written.
    pub fn limit(&self) -> u64 {
        fs::read_to_string(self.root.join("intel-rapl:0/constraint_1_power_limit_uw"))
            .unwrap()
            .trim()
            .parse()
            .unwrap_or(0)
    }

    /// The counters stand still from now on.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().unwrap();
        }
    }
}

impl Drop for Powercap {
    fn drop(&mut self) {
        self.stop();
    }
}
