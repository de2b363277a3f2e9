//! NVIDIA's GPUs, through the driver's library, which is loaded only when it is asked for.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;

use super::{Meter, MeterValues};

#[derive(Clone)]
pub(crate) struct Nvml {
    library: Arc<nvml_wrapper::Nvml>,
    /// The indexes of the GPUs that reported their power at the start, and of those that did not.
    measured: Vec<u32>,
    left_out: Vec<u32>,
}

fn watts_of(library: &nvml_wrapper::Nvml, index: u32) -> Result<f64> {
    let milliwatts = library.device_by_index(index).and_then(|gpu| gpu.power_usage());
    Ok(f64::from(milliwatts.with_context(|| format!("NVML, on GPU {index}"))?) / 1000.0)
}

impl Nvml {
    pub(crate) fn load() -> Result<Self> {
        let library = nvml_wrapper::Nvml::init().context("NVML cannot be loaded")?;
        let gpus = 0..library.device_count().context("NVML")?;
        let (measured, left_out): (Vec<_>, _) = gpus.partition(|&index| watts_of(&library, index).is_ok());
        ensure!(!measured.is_empty(), "NVML knows of no GPU that reports its power");
        Ok(Self { library: Arc::new(library), measured, left_out })
    }

    pub(super) fn warn_of_gaps(self) -> Self {
        for index in &self.left_out {
            tracing::warn!("GPU {index} does not report its power, so only the other GPUs are measured");
        }
        self
    }

    /// Of all those GPUs together. If one of them fails, there is no reading.
    pub(super) fn watts(&self) -> Result<f64> {
        self.measured.iter().map(|&index| watts_of(&self.library, index)).sum()
    }
}

#[async_trait]
impl Meter for Nvml {
    async fn read(&mut self) -> Result<MeterValues> {
        Ok(MeterValues { gauges: vec![self.watts()?], ..MeterValues::default() })
    }
}
