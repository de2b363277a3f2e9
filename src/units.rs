//! Quantities in integer thousandths, as Mesos counts them, so that sums and comparisons are exact.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub(crate) const JOULES_PER_KWH: f64 = 3.6e6;

/// The greatest amount of any quantity, in its own unit.
pub(crate) const MAX_AMOUNT: f64 = 1e9;

/// Why a text or a number is not a quantity.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    /// It is under 0.
    #[error("must not be negative")]
    Negative,
    /// It is above 0, and rounds to 0.
    #[error("is too small: amounts are exact to a thousandth")]
    TooSmall,
    /// It is above a billion.
    #[error("is too large: the most is {MAX_AMOUNT}")]
    TooLarge,
    /// A comma could mean two things.
    #[error("has a comma, which could mark decimals or thousands: write 1.5 or 1500")]
    Comma,
    /// With examples of what would do.
    #[error("is not an amount such as {0}")]
    Unreadable(&'static str),
}

fn to_thousandths(amount: f64) -> Result<i64, QuantityError> {
    let thousandths = (amount * 1000.0).round();
    if amount < 0.0 {
        Err(QuantityError::Negative)
    } else if amount > MAX_AMOUNT || amount.is_nan() {
        Err(QuantityError::TooLarge)
    } else if amount > 0.0 && thousandths == 0.0 {
        Err(QuantityError::TooSmall)
    } else {
        Ok(thousandths as i64)
    }
}

/// Reads a number and what follows it, given the size of each unit.
fn scaled(text: &str, size_of: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let amount: f64 = number.trim_end().parse().ok()?;
    let unit = &text[number.len()..];
    Some(amount * if unit.is_empty() { 1.0 } else { size_of(unit)? })
}

fn read_cores(text: &str) -> Option<f64> {
    scaled(text, |unit| match unit {
        "m" => Some(0.001),
        _ => ["core", "cores", "cpu", "cpus"].contains(&unit.to_lowercase().as_str()).then_some(1.0),
    })
}

fn read_mib(text: &str) -> Option<f64> {
    scaled(text, |unit| {
        let unit = unit.to_lowercase();
        let power = "bkmgt".find(unit.chars().next()?)? as i32;
        let base: f64 = match &unit[1..] {
            "" => 1024.0,
            "i" | "ib" if power > 0 => 1024.0,
            "b" if power > 0 => 1000.0,
            _ => return None,
        };
        Some(base.powi(power) / (1024.0 * 1024.0))
    })
}

fn read_watts(text: &str) -> Option<f64> {
    scaled(text, |unit| match (unit, unit.to_lowercase().as_str()) {
        ("mW", _) => Some(1e-3),
        ("MW", _) => Some(1e6),
        (_, "w" | "watt" | "watts") => Some(1.0),
        (_, "kw") => Some(1e3),
        _ => None,
    })
}

fn read_seconds(text: &str) -> Option<f64> {
    // Lower case, or "5M" would be five months.
    let spelled = || humantime::parse_duration(&text.to_lowercase()).ok().map(|span| span.as_secs_f64());
    scaled(text, |_| None).or_else(spelled)
}

/// On x86, `f64::round` is a library call, which took a tenth of a search for margins.
fn rounded(amount: f64) -> i64 {
    (amount + 0.5_f64.copysign(amount)) as i64
}

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident, $read:ident, $examples:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
        #[schema(value_type = f64)]
        pub struct $name(i64);

        impl $name {
            /// None at all.
            pub const ZERO: Self = Self(0);
            /// More than any input can ask for, even after sums of inputs are taken from it.
            pub const UNLIMITED: Self = Self(i64::MAX / 2);

            /// From a number of whole units.
            pub const fn whole(amount: i64) -> Self {
                Self(amount * 1000)
            }

            /// From thousandths of a unit.
            pub const fn from_thousandths(thousandths: i64) -> Self {
                Self(thousandths)
            }

            /// The nearest valid amount, for figures that a cluster reports.
            pub fn nearest(amount: f64) -> Self {
                Self(rounded(amount.clamp(0.0, MAX_AMOUNT) * 1000.0))
            }

            /// The exact amount, in thousandths of a unit.
            pub const fn thousandths(self) -> i64 {
                self.0
            }

            /// The amount in units.
            pub fn as_f64(self) -> f64 {
                self.0 as f64 / 1000.0
            }

            /// Multiplies, and rounds to a thousandth.
            pub fn scaled(self, factor: f64) -> Self {
                Self(rounded(self.0 as f64 * factor)).min(Self::UNLIMITED)
            }

            /// Multiplies exactly.
            pub fn times(self, factor: i64) -> Self {
                Self(self.0.saturating_mul(factor))
            }

            /// What is left after `other`, or zero if that is the greater.
            pub fn saturating_sub(self, other: Self) -> Self {
                Self((self.0 - other.0).max(0))
            }

            /// The distance between two amounts.
            pub fn abs_diff(self, other: Self) -> Self {
                Self((self.0 - other.0).abs())
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        /// # Panics
        ///
        /// If `other` is the greater, since no quantity is negative. Use `saturating_sub` where that can happen.
        impl Sub for $name {
            type Output = Self;
            #[track_caller]
            fn sub(self, other: Self) -> Self {
                assert!(other <= self, "{other} was taken from {self}");
                Self(self.0 - other.0)
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $name {
            #[track_caller]
 fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self::ZERO, Add::add)
            }
        }

        impl FromStr for $name {
            type Err = QuantityError;
            fn from_str(text: &str) -> Result<Self, QuantityError> {
                if text.contains(',') {
                    return Err(QuantityError::Comma);
                }
                to_thousandths($read(text.trim()).ok_or(QuantityError::Unreadable($examples))?).map(Self)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_f64(self.as_f64())
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match Written::deserialize(deserializer)? {
                    // Past the limit of inputs, only our own records hold numbers: sums, and "unlimited".
                    Written::Number(amount) if amount >= Self::UNLIMITED.as_f64() => Ok(Self::UNLIMITED),
                    Written::Number(amount) if amount > MAX_AMOUNT => Ok(Self((amount * 1000.0).round() as i64)),
                    Written::Number(amount) => to_thousandths(amount).map(Self),
                    Written::Text(text) => text.parse(),
                }
                .map_err(|error| de::Error::custom(format_args!("the value {error}")))
            }
        }
    };
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or a string with a unit")]
enum Written {
    Number(f64),
    Text(String),
}

quantity!(
    /// Processor cores.
    Cores, read_cores, "2, 0.5 or \"500m\""
);
quantity!(
    /// Memory or disk, in MiB.
    Mib, read_mib, "512 (MiB) or \"4GiB\""
);
quantity!(
    /// Power.
    Watts, read_watts, "150, \"150W\" or \"1.5kW\""
);
quantity!(
    /// A length of time, in seconds.
    Span, read_seconds, "90 (seconds), \"90s\" or \"1h 30m\""
);

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.as_f64(), if *self == Self::whole(1) { "core" } else { "cores" })
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB", self.as_f64())
    }
}

impl Mib {
    pub(crate) fn of_bytes(bytes: u64) -> Self {
        Self::nearest(bytes as f64 / f64::from(1 << 20))
    }
}

impl fmt::Display for Watts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded, because measured figures have more digits than are significant.
        write!(f, "{} W", if *self < Self::whole(10) { self.as_f64() } else { (self.as_f64() * 10.0).round() / 10.0 })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self < Self::whole(60) {
            write!(f, "{:.1} s", self.as_f64())
        } else {
            humantime::format_duration(Duration::from_secs(self.0 as u64 / 1000)).fmt(f)
        }
    }
}

impl Span {
    /// For an estimate: in seconds under two minutes, and then in minutes.
    pub(crate) fn roughly(self) -> String {
        let step = if self < Self::whole(120) { 1.0 } else { 60.0 };
        let seconds = (self.as_f64() / step).ceil() * step;
        format!("about {}", humantime::format_duration(Duration::from_secs(seconds as u64)))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0 as u64)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX))
    }
}

/// Joules, in a unit that suits their number.
pub(crate) fn energy(joules: f64) -> String {
    match joules {
        ..3.6e3 => format!("{joules:.0} J"),
        ..JOULES_PER_KWH => format!("{:.1} Wh", joules / 3.6e3),
        _ => format!("{:.2} kWh", joules / JOULES_PER_KWH),
    }
}

/// Writes the figures of a column in one unit, which suits the largest.
pub(crate) fn energy_column<I: IntoIterator<Item = f64>>(all: I) -> impl Fn(f64) -> String + use<I> {
    let largest = all.into_iter().fold(0.0, f64::max);
    move |joules| match largest {
        ..1e4 => format!("{joules:.0} J"),
        ..JOULES_PER_KWH => format!("{:.2} Wh", joules / 3.6e3),
        _ => format!("{:.2} kWh", joules / JOULES_PER_KWH),
    }
}

/// A moment, in milliseconds since 1970 or since the start of a simulation.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema,
)]
pub struct Time(pub i64);

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

/// The time from one moment to a later one. As with `Instant`, it is zero if they are the other way round.
impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0).max(0))
    }
}

/// How far the wall clock is ahead of the scheduler's own, in milliseconds. It changes when the wall clock is set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ClockOffset(pub i64);

impl ClockOffset {
    /// What the wall clock shows at a moment of the scheduler's clock.
    pub fn to_wall(self, time: Time) -> Time {
        Time(time.0.saturating_add(self.0))
    }

    /// The other way round.
    pub fn from_wall(self, wall: Time) -> Time {
        Time(wall.0.saturating_sub(self.0))
    }
}

impl Watts {
    /// Without decimals, as befits a reading.
    pub(crate) fn in_whole_watts(self) -> String {
        format!("{:.0} W", self.as_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenths_add_up_exactly() {
        let cores = |text: &str| text.parse::<Cores>().unwrap();
        assert_eq!(cores("0.1") + cores("0.2"), cores("0.3"));
        assert_eq!(cores("500m"), cores("0.5 cores"));
    }

    #[test]
    fn units_scale_the_number() {
        for text in ["4096", "4GiB", "4 gib", "4G", "4Gi", "4096m", "4.096e3"] {
            assert_eq!(text.parse(), Ok(Mib::whole(4096)), "{text}");
        }
        assert_eq!("1GB".parse(), Ok(Mib::from_thousandths(953_674)));
        assert_eq!("1.5kW".parse(), Ok(Watts::whole(1500)));
        assert_eq!("2MW".parse(), Ok(Watts::whole(2_000_000)));
        assert_eq!("500mW".parse(), Ok(Watts::from_thousandths(500)));
        for text in ["5400", "90M", "1.5h", "1h 30m", "90 minutes"] {
            assert_eq!(text.parse(), Ok(Span::whole(5400)), "{text}");
        }
    }

    #[test]
    fn doubtful_amounts_are_refused() {
        assert_eq!("1,5".parse::<Cores>(), Err(QuantityError::Comma));
        assert_eq!("-1".parse::<Watts>(), Err(QuantityError::Negative));
        assert_eq!("0.0004".parse::<Cores>(), Err(QuantityError::TooSmall));
        assert_eq!("1e30".parse::<Mib>(), Err(QuantityError::TooLarge));
        for text in ["", "W", "5mw", "5kWh", "NaN", "inf", "4GiB"] {
            assert!(matches!(text.parse::<Watts>(), Err(QuantityError::Unreadable(_))), "{text}");
        }
    }
}
