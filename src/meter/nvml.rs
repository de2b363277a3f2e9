//! NVIDIA's GPUs, through the driver's library, which is loaded only when it is asked for.

use anyhow::{Context, Result, anyhow};
use std::sync::Arc;

use async_trait::async_trait;

use super::{Meter, MeterValues};

#[derive(Clone)]
pub(crate) struct Nvml(Arc<nvml_wrapper::Nvml>);

impl Nvml {
    pub(crate) fn load() -> Result<Self> {
        let nvml = Self(Arc::new(nvml_wrapper::Nvml::init().context("NVML cannot be loaded")?));
        nvml.watts().map(|_| nvml)
    }

    /// Of all GPUs together.
    pub(super) fn watts(&self) -> Result<f64> {
        let each =
            |count| (0..count).map(|index| self.0.device_by_index(index)?.power_usage()).collect::<Result<Vec<_>, _>>();
        let milliwatts = self.0.device_count().and_then(each).context("NVML")?;
        if milliwatts.is_empty() {
            Err(anyhow!("NVML knows of no GPU"))
        } else {
            Ok(milliwatts.into_iter().map(f64::from).sum::<f64>() / 1000.0)
        }
    }
}

#[async_trait]
impl Meter for Nvml {
    async fn read(&mut self) -> Result<MeterValues> {
        Ok(MeterValues { watts: Some(self.watts()?), ..MeterValues::default() })
    }
}
