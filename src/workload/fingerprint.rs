//! What a task runs, whatever it is called.

use super::Task;

/// Stored, so it must stay the same from release to release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub u64);

impl Task {
    /// Covers the image, command, arguments, data, environment and resources.
    pub fn fingerprint(&self) -> Fingerprint {
        let (program, need) = (&self.program, self.need);
        let mut hash = xxhash_rust::xxh3::Xxh3Default::new();
        let mut add = |kind: u8, text: &str| {
            hash.update(&[kind]);
            hash.update(text.as_bytes());
            // No text holds a NUL, so this keeps them apart.
            hash.update(&[0]);
        };
        program.image.iter().for_each(|image| add(b'i', image));
        program.cmd.iter().for_each(|cmd| add(b'c', cmd));
        program.args.iter().for_each(|arg| add(b'a', arg));
        program.uris.iter().for_each(|uri| add(b'u', uri));
        program
            .volumes
            .iter()
            .flat_map(|volume| [&volume.host_path, &volume.container_path])
            .for_each(|path| add(b'v', path));
        program.variables().iter().flat_map(|(name, value)| [name, value]).for_each(|text| add(b'e', text));
        for amount in [need.cpu.thousandths(), need.ram.thousandths(), need.gpus.into()] {
            hash.update(&amount.to_le_bytes());
        }
        Fingerprint(hash.digest())
    }
}
