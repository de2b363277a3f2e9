//! A flag and a variable for each setting.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use strum::{EnumMessage, VariantArray};

use crate::cluster::mesos::Containerizer;
use crate::config::{Options, Strings, with_settings};
use crate::error::{Result, usage};
use crate::placement::policies::{Criterion, Goal, PolicyName, Rule, Sort};
use crate::power::{Strategy, Trust};
use crate::units::{Span, Watts};

/// These may hold a password, so the help does not show their variables' values.
const MAY_HOLD_SECRETS: [&str; 11] = [
    "master",
    "server",
    "power_switch",
    "meter",
    "cap_command",
    "sleep_command",
    "wake_command",
    "prices",
    "carbon",
    "notify_url",
    "notify_command",
];

/// The settings that stand under one heading of the help.
#[derive(Clone, Copy, PartialEq, VariantArray)]
pub(super) enum Section {
    General,
    Scheduling,
    Switching,
    Power,
    Prices,
    Sleep,
    Switches,
    Shedding,
    Meters,
    Notifications,
    Service,
    Client,
    Mesos,
    Security,
}

impl Section {
    fn heading(self) -> Option<&'static str> {
        Some(match self {
            Self::General => return None,
            Self::Scheduling => "Scheduling",
            Self::Switching => "Switching, which any of these selects",
            Self::Power => "Measured power",
            Self::Prices => "Prices and carbon",
            Self::Sleep => "Sleep",
            Self::Switches => "Switching hosts off and on",
            Self::Shedding => "Shedding",
            Self::Meters => "Meters",
            Self::Notifications => "Notifications",
            Self::Service => "Service",
            Self::Client => "A service elsewhere",
            Self::Mesos => "Mesos",
            Self::Security => "Security on Mesos",
        })
    }
}

/// A command takes the flags of these sections. It knows the others too, but only to say that it has no use for them.
pub(super) fn showing(sections: &'static [Section]) -> impl FnMut(Arg) -> Arg {
    move |arg| {
        let heading = arg.get_help_heading();
        let is_under = |sections: &[Section]| sections.iter().any(|section| section.heading() == heading);
        let is_shown = heading.is_none() || is_under(sections) || !is_under(Section::VARIANTS);
        arg.hide(!is_shown)
    }
}

/// For one flag that a command takes, though not the rest of its section.
pub(super) fn shown(arg: Arg) -> Arg {
    arg.hide(false)
}

/// The reverse.
pub(super) fn hidden(arg: Arg) -> Arg {
    arg.hide(true)
}

/// A variable or the config file may be meant for other commands, so only what is typed counts.
fn is_typed(matches: &ArgMatches, key: &str) -> bool {
    matches.try_contains_id(key).is_ok() && matches.value_source(key) == Some(ValueSource::CommandLine)
}

/// Refuses a flag that the command would ignore, or that the chosen policy would.
pub(super) fn refuse_unused(program: &Command, matches: &ArgMatches) -> Result<()> {
    let Some((name, matches)) = matches.subcommand() else { return Ok(()) };
    let Some(command) = program.find_subcommand(name) else { return Ok(()) };
    refuse_unused(command, matches)?;
    let policy = is_typed(matches, "policy").then(|| matches.get_one::<PolicyName>("policy")).flatten();
    for flag in command.get_arguments().filter(|flag| is_typed(matches, flag.get_id().as_str())) {
        let long = flag.get_long().unwrap_or_default();
        let needed = match long {
            "goal" => Some(PolicyName::Optimize),
            _ => (flag.get_help_heading() == Section::Switching.heading()).then_some(PolicyName::Switching),
        };
        if flag.is_hide_set() {
            return Err(usage!("`{name}` has no use for --{long}: `wattpack {name} --help` lists its flags"));
        } else if let Some((policy, needed)) = policy.zip(needed).filter(|(policy, needed)| *policy != needed) {
            return Err(usage!("--{long} is for --policy {needed}, and {policy} has no use for it"));
        }
    }
    Ok(())
}

/// Reads the name of an enum's variant, in any case. The variants' comments are their help.
pub(super) fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + EnumMessage + ToString + Copy + Send + Sync + 'static,
{
    let values = T::VARIANTS.iter().map(|variant| {
        let aliases = variant.get_serializations().iter().copied();
        let value = PossibleValue::new(variant.to_string()).aliases(aliases);
        variant.get_documentation().into_iter().fold(value, PossibleValue::help)
    });
    PossibleValuesParser::new(values).try_map(|word| {
        let is_named = |variant: &&T| variant.get_serializations().iter().any(|name| name.eq_ignore_ascii_case(&word));
        T::VARIANTS.iter().find(is_named).copied().ok_or("it is not one of the possible values")
    })
}

/// The type of a setting, as the command line reads it.
trait FlagValue: Clone + Send + Sync + 'static {
    fn set_parser(arg: Arg) -> Arg;

    fn get(matches: &ArgMatches, key: &str) -> Option<Self> {
        matches.get_one(key).cloned()
    }
}

macro_rules! flag_values {
    (parsed: $($parsed:ty),*; named: $($named:ty),*) => {
        $(impl FlagValue for $parsed {
            fn set_parser(arg: Arg) -> Arg {
                arg.value_parser(value_parser!($parsed))
            }
        })*
        $(impl FlagValue for $named {
            fn set_parser(arg: Arg) -> Arg {
                arg.value_parser(one_of::<$named>()).ignore_case(true)
            }
        })*
    };
}

flag_values! {
    parsed: String, PathBuf, NonZeroU32, Span, Watts;
    named: Containerizer, Criterion, Goal, PolicyName, Rule, Sort, Strategy, Trust
}

impl FlagValue for bool {
    fn set_parser(arg: Arg) -> Arg {
        let arg = arg.value_parser(BoolishValueParser::new()).hide_possible_values(true);
        arg.num_args(0..=1).require_equals(true).default_missing_value("true")
    }
}

impl FlagValue for Strings {
    fn set_parser(arg: Arg) -> Arg {
        arg.action(ArgAction::Append)
    }

    fn get(matches: &ArgMatches, key: &str) -> Option<Self> {
        matches.get_many(key).map(|values| Self(values.cloned().collect()))
    }
}

fn flag<T: FlagValue>(key: &'static str, value_name: &'static str, help: &'static str, section: Section) -> Arg {
    T::set_parser(Arg::new(key))
        .long(key.replace('_', "-"))
        .env(format!("WATTPACK_{}", key.to_uppercase()))
        .hide_env_values(MAY_HOLD_SECRETS.contains(&key))
        .value_name(value_name)
        .help(help.trim())
        .help_heading(section.heading())
}

/// The settings that were given by flag or variable.
pub(super) struct SettingFlags {
    pub options: Box<Options>,
    /// One that was typed, and means nothing without a master.
    pub for_mesos: Option<String>,
}

macro_rules! define_flags {
    ($($section:ident { $(#[doc = $help:literal] $key:ident: $kind:ty = $value_name:literal,)* })*) => {
        fn all_flags() -> Vec<Arg> {
            vec![$($(flag::<$kind>(stringify!($key), $value_name, $help, Section::$section),)*)*]
        }

        fn read_flags(matches: &ArgMatches) -> Options {
            let mut options = Options::default();
            $($(options.$key = FlagValue::get(matches, stringify!($key));)*)*
            options
        }
    };
}
with_settings!(define_flags);

impl Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(all_flags())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let headings = [Section::Mesos, Section::Security, Section::Switches].map(Section::heading);
        let for_mesos = all_flags().into_iter().find(|flag| {
            headings.contains(&flag.get_help_heading())
                && flag.get_id() != "master"
                && is_typed(matches, flag.get_id().as_str())
        });
        Ok(Self {
            options: Box::new(read_flags(matches)),
            for_mesos: for_mesos.and_then(|flag| flag.get_long().map(Into::into)),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
