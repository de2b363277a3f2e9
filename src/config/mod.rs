//! Settings from the caller and from the config file, and what is built from them.

mod build;
mod describe;
mod energy;
mod file;
mod folder;
mod keys;
mod layers;
mod projects;
mod values;

pub use folder::Config;
pub use keys::Options;
pub use values::Strings;

pub(crate) use keys::with_settings;
pub(crate) use layers::Layers;
pub(crate) use values::tls;
