//! The names that a machine goes by.

use std::net::IpAddr;

/// Those that an agent on this machine could have.
pub(crate) fn own_names() -> Vec<String> {
    let name = sysinfo::System::host_name().unwrap_or_default();
    let mut names = Vec::from([&name, short_name(&name), "localhost", "127.0.0.1"].map(String::from));
    names.dedup();
    names
}

/// Without its domain. Names of the same machine differ in this by case at most.
pub(crate) fn short_name(name: &str) -> &str {
    match name.split_once('.') {
        Some((short, _)) if name.parse::<IpAddr>().is_err() => short,
        _ => name,
    }
}

/// A name may be given with its domain or without.
pub(crate) fn is_same_machine(one: &str, other: &str) -> bool {
    let is_short_for = |short: &str, full: &str| short_name(full).eq_ignore_ascii_case(short);
    one.eq_ignore_ascii_case(other) || is_short_for(one, other) || is_short_for(other, one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_known_with_or_without_its_domain() {
        let pairs = [("m1", "M1.example.org"), ("m1.a", "m1"), ("m1.a", "m1.b"), ("10", "10.0.0.1"), ("m1", "m10")];
        assert_eq!(pairs.map(|(one, other)| is_same_machine(one, other)), [true, true, false, false, false]);
    }
}
