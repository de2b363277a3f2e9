use std::collections::BTreeMap;
use std::iter::empty;
use std::sync::Arc;

use jiff::tz::TimeZone;
use slotmap::SlotMap;

use super::*;
use crate::power::{Claim, Demand, DrawBounds, Margins, Schedule};

const HOUR: Span = Span::whole(3600);

fn watts(amount: i64) -> Watts {
    Watts::whole(amount)
}

fn host(rack: &str, pdus: &[&str]) -> Host {
    let pdus = pdus.iter().map(ToString::to_string).collect();
    let attributes = [("rack".into(), vec![rack.into()]), ("pdu".into(), pdus)];
    Host { attributes: Arc::new(attributes.into()), idle: Some(watts(10)), ..Host::new("n", Resources::default()) }
}

fn ledger_of<const N: usize>(budget: Limit, hosts: [Host; N]) -> (Ledger, [HostKey; N]) {
    let racks = BTreeMap::from([("01".into(), watts(300)), ("*".into(), watts(200))]);
    let pdus = BTreeMap::from([("shared".into(), watts(250))]);
    let mut ledger = Ledger::new(budget, GroupLimits([("rack".into(), racks), ("pdu".into(), pdus)].into()));
    let mut keys = SlotMap::with_key();
    let keys = hosts.map(|host| {
        let key = keys.insert(());
        ledger.set_host(key, &host, Time(0));
        key
    });
    (ledger, keys)
}

fn budget(amount: i64) -> Limit {
    Limit::new(Some(watts(amount)), None, Time(0))
}

/// 100 W from two o'clock, and 900 W before.
fn falling_budget() -> Limit {
    let steps = [("00:00".into(), Some(watts(900))), ("02:00".into(), Some(watts(100)))];
    Limit::new(None, Some(Schedule::new(&steps.into(), TimeZone::UTC).unwrap()), Time(0))
}

fn available(ledger: &Ledger, host: HostKey) -> f64 {
    let headroom = ledger.headroom(Time(0), |_| Vec::new());
    headroom.available(ledger.host_power(host), HOUR, empty(), Margins::Counted).as_f64()
}

#[test]
fn a_charge_counts_against_every_group_that_its_host_is_in_and_the_tightest_binds() {
    let hosts = [host("1", &[]), host("1", &["shared"]), host("2", &["shared"]), host("3", &[])];
    let (mut ledger, keys) = ledger_of(budget(1000), hosts);
    assert_eq!(keys.map(|key| available(&ledger, key)), [280.0, 230.0, 190.0, 190.0]);

    ledger.charge(keys[1], watts(100));
    assert_eq!(keys.map(|key| available(&ledger, key)), [180.0, 130.0, 130.0, 190.0]);
    ledger.check_invariants(|key| if key == keys[1] { watts(100) } else { Watts::ZERO });
}

#[test]
fn a_host_that_moves_takes_its_charges_along() {
    let (mut ledger, [moved, stays]) = ledger_of(budget(1000), [host("2", &[]), host("2", &[])]);
    ledger.charge(moved, watts(100));
    ledger.set_host(moved, &host("3", &[]), Time(0));
    assert_eq!([available(&ledger, moved), available(&ledger, stays)], [90.0, 190.0]);
    ledger.remove_host(moved);
    assert_eq!(ledger.load().total(), watts(10));
}

#[test]
fn a_lower_limit_binds_only_work_that_runs_into_it() {
    let (mut ledger, [key]) = ledger_of(falling_budget(), [host("1", &[])]);
    ledger.charge(key, watts(70));
    let attempt =
        |amount, hours| ExpectedCharge { host: key, watts: watts(amount), until: Time(0) + HOUR.times(hours) };
    let headroom = ledger.headroom(Time(0), |_| vec![attempt(50, 1), attempt(20, 3)]);
    let available = |duration| headroom.available(ledger.host_power(key), duration, empty(), Margins::Counted);
    assert_eq!([available(HOUR), available(HOUR.times(2))], [watts(220), watts(70)]);
}

#[test]
fn a_margin_leaves_a_task_room_under_a_lower_limit_to_come() {
    let (mut ledger, [key]) = ledger_of(falling_budget(), [host("1", &[])]);
    ledger.set_metered(key, MeteredCharge { keeps_margins: true, ..MeteredCharge::default() });
    let margin = |duration| {
        let bounds = DrawBounds::up_to(watts(160));
        let demand = Demand {
            gang_size: 1,
            watts: watts(80),
            bounds,
            margin_part: 1.0,
            keeps_promise: false,
            host_limit: Watts::UNLIMITED,
            duration,
        };
        ledger.headroom(Time(0), |_| Vec::new()).margin(ledger.host_power(key), || demand)
    };
    assert_eq!([margin(HOUR), margin(HOUR.times(5))], [watts(80), watts(10)]);
}

#[test]
fn watts_that_come_free_pay_off_an_excess_first() {
    let (mut ledger, [key]) = ledger_of(budget(100), [host("1", &[])]);
    ledger.charge(key, watts(150));
    let mut allowance = ledger.headroom(Time(0), |_| Vec::new()).allowance(HOUR, empty(), Margins::Counted);
    allowance.give_back(ledger.host_power(key), watts(70));
    assert_eq!(allowance.total(), watts(10));
}

#[test]
fn reserved_watts_count_only_under_the_limits_of_their_host() {
    let (ledger, [reserved, other]) = ledger_of(budget(500), [host("2", &[]), host("3", &[])]);
    let mut claim = Claim::default();
    claim.add(ledger.host_power(reserved), watts(150));
    let headroom = ledger.headroom(Time(0), |_| Vec::new());
    let available = |key| headroom.available(ledger.host_power(key), HOUR, [&claim].into_iter(), Margins::Counted);
    assert_eq!([available(reserved), available(other)], [watts(40), watts(190)]);
}

#[test]
fn a_group_that_the_settings_do_not_name_can_be_given_a_limit_under_any_spelling() {
    let hosts = [host("1", &["7"]), host("3", &[])];
    let (mut ledger, keys) = ledger_of(budget(1000), hosts.clone());
    for (group, limit) in [("pdu=07", 90), ("pdu=7.0", 50), ("rack=3", 500)] {
        let request = BudgetRequest { scope: group.parse().unwrap(), watts: Some(watts(limit)), ..Default::default() };
        ledger.change_limit(&request, Time(0));
        for (key, host) in keys.iter().zip(&hosts) {
            ledger.set_host(*key, host, Time(0));
        }
    }
    assert_eq!(keys.map(|key| available(&ledger, key)), [40.0, 490.0]);
    assert_eq!(ledger.standings().count(), 4);
}

#[test]
fn an_unknown_idle_draw_is_guessed_for_admission_and_no_task_is_given_up_or_shed_for_it() {
    let cores = Resources { cpu: crate::units::Cores::whole(20), ..Resources::default() };
    let (ledger, [key, _]) = ledger_of(budget(100), [host("1", &[]), Host::new("late", cores)]);
    let at_best = ledger.best_headroom(Time(0), HOUR).allowance(HOUR, empty(), Margins::Counted).total();
    assert_eq!((ledger.load().idle, available(&ledger, key), at_best), (watts(210), 0.0, watts(90)));
    assert!(ledger.standings().all(|standing| !standing.is_exceeded()));
}

#[test]
#[should_panic(expected = "was taken from")]
fn releasing_more_than_was_charged_is_not_hidden() {
    let (mut ledger, [key]) = ledger_of(budget(100), [host("1", &[])]);
    ledger.release(key, watts(1));
}
