//! NVIDIA's GPUs, through the driver's library, which is loaded only when it is asked for.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Dials, Meter};

#[derive(Clone)]
pub struct Nvml(Arc<nvml_wrapper::Nvml>);

impl Nvml {
    pub fn load() -> Result<Self, String> {
        let nvml =
            Self(Arc::new(nvml_wrapper::Nvml::init().map_err(|error| format!("NVML cannot be loaded: {error}"))?));
        nvml.watts().map(|_| nvml)
    }

    /// Of all GPUs together.
    pub(super) fn watts(&self) -> Result<f64, String> {
        let each =
            |count| (0..count).map(|index| self.0.device_by_index(index)?.power_usage()).collect::<Result<Vec<_>, _>>();
        let milliwatts = self.0.device_count().and_then(each).map_err(|error| format!("NVML: {error}"))?;
        if milliwatts.is_empty() {
            Err("NVML knows of no GPU".into())
        } else {
            Ok(milliwatts.into_iter().map(f64::from).sum::<f64>() / 1000.0)
        }
    }
}

#[async_trait]
impl Meter for Nvml {
    async fn read(&mut self) -> Result<Dials, String> {
        Ok(Dials { watts: Some(self.watts()?), ..Dials::default() })
    }
}
