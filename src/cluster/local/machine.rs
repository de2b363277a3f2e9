//! What this machine has, and which of it is in use.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::path::Path;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::host::Host;
use crate::resources::Resources;
use crate::units::{Cores, Mib};

/// Mesos's default, which lies below the ports that Linux hands out by itself.
const PORTS: RangeInclusive<u32> = 31_000..=32_000;

pub(super) struct Machine {
    pub host: Host,
    in_use: Resources,
    free_ports: BTreeSet<u32>,
    free_gpus: BTreeSet<String>,
}

/// What one attempt holds.
pub(super) struct Lease {
    pub claim: Resources,
    pub ports: Vec<u32>,
    pub gpus: Vec<String>,
}

impl Machine {
    pub fn inspect(directory: &Path) -> Self {
        let mib = |bytes: u64| Mib::whole((bytes >> 20) as i64);
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
        let (free_ports, free_gpus): (BTreeSet<_>, _) = (PORTS.collect(), gpus());
        let total = Resources {
            cpu: Cores::whole(std::thread::available_parallelism().map_or(1, usize::from) as i64),
            ram: mib(system.map_or(0, |system| {
                system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
            })),
            disk: mib(rustix::fs::statvfs(directory).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))),
            gpus: free_gpus.len() as u32,
            ports: free_ports.len() as u32,
            ..Resources::default()
        };
        let host = Host::new(&System::host_name().unwrap_or_else(|_| "localhost".into()), total);
        Self { host, in_use: Resources::default(), free_ports, free_gpus }
    }

    pub fn free(&self) -> Resources {
        self.host.total - self.in_use
    }

    pub fn lease(&mut self, claim: Resources) -> io::Result<Lease> {
        let is_unused = |port: &u32| TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port as u16)).is_ok();
        let ports: Vec<_> = self.free_ports.extract_if(.., is_unused).take(claim.ports as usize).collect();
        if ports.len() < claim.ports as usize {
            self.free_ports.extend(ports);
            return Err(io::Error::other("other programs are using the ports from 31000 to 32000"));
        }
        let gpus = std::iter::from_fn(|| self.free_gpus.pop_first()).take(claim.gpus as usize).collect();
        self.in_use += claim;
        Ok(Lease { claim, ports, gpus })
    }

    pub fn release(&mut self, lease: Lease) {
        self.in_use -= lease.claim;
        self.free_ports.extend(lease.ports);
        self.free_gpus.extend(lease.gpus);
    }
}

/// The NVIDIA GPUs that we may use, as CUDA names them.
fn gpus() -> BTreeSet<String> {
    if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
        return visible
            .split(',')
            .map(str::trim)
            .take_while(|id| !id.is_empty() && *id != "-1")
            .map(Into::into)
            .collect();
    }
    let is_gpu = |name: &str| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok());
    let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten();
    (0..devices.filter(|device| is_gpu(&device.file_name().to_string_lossy())).count())
        .map(|index| index.to_string())
        .collect()
}
