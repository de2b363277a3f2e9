//! Apache Mesos 1.7 to 1.11, over its v1 HTTP API in protobuf.

mod activation;
mod address;
mod executor_log;
mod framework;
mod http;
mod leader;
mod monitor;
mod offers;
/// Public for the benchmarks and the tests of memory.
#[doc(hidden)]
pub mod recordio;
mod resources;
mod sandbox;
mod session;
mod settings;
mod snapshot;
mod status;
mod subscription;
mod task_info;

/// The messages of `protos/`. They are public for tests that play a master.
#[doc(hidden)]
pub mod wire {
    include!("../../../protos/wire.rs");

    impl Text {
        pub fn of(value: impl ToString) -> Self {
            Self { value: value.to_string() }
        }
    }
}

pub use address::Address;
pub use framework::Mesos;
pub use http::{Credentials, Security};
pub use settings::{Containerizer, MesosSettings};

pub(crate) use activation::Activation;
