//! What a task runs, whatever it is called.

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

use super::Task;
use crate::units::Span;

/// Stored, so it must stay the same from release to release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// Tasks that look alike and declare different runtimes must differ after all, perhaps by their names.
    pub fn of_each<'a>(tasks: impl Iterator<Item = &'a Task>) -> Vec<Self> {
        let tasks: Vec<_> = tasks.map(|task| (task.fingerprint(), task.runtime)).collect();
        let (mut declared, mut ambiguous) = (HashMap::default(), HashSet::default());
        for (fingerprint, runtime) in
            tasks.iter().filter_map(|(fingerprint, runtime)| Some((*fingerprint, (*runtime)?)))
        {
            ambiguous.extend((*declared.entry(fingerprint).or_insert(runtime) != runtime).then_some(fingerprint));
        }
        let tell_apart = |(fingerprint, runtime): (Self, Option<Span>)| match runtime {
            Some(runtime) if ambiguous.contains(&fingerprint) => {
                Self(xxh3_64_with_seed(&runtime.thousandths().to_le_bytes(), fingerprint.0))
            }
            _ => fingerprint,
        };
        tasks.into_iter().map(tell_apart).collect()
    }
}

impl Task {
    /// Covers the image, command, arguments, data, environment and resources.
    pub fn fingerprint(&self) -> Fingerprint {
        let (program, need) = (&self.program, self.need);
        let mut hash = Xxh3Default::new();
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
