use serde_json::json;

use super::*;
use crate::engine::fixtures::attempt;
use crate::fixtures::hosts;

const GRACE: Span = Span::whole(60);

/// Two hosts of 50 W idle. The key is that of `n1`.
fn two_hosts() -> (Hosts, HostKey, Context) {
    let mut known = Hosts::default();
    let mut cx = Context::at(Time(0));
    known.update(listing(), GRACE, &mut cx);
    known.take_changes();
    let key = known.key_of(&"n1".into()).unwrap();
    (known, key, cx)
}

fn listing() -> Vec<Host> {
    hosts(json!([{"cpu": 4, "idle_watts": 50}, {"cpu": 4, "idle_watts": 50}]))
}

#[test]
fn an_unlisted_host_is_waited_for_then_lost_and_forgotten_only_once_it_is_off() {
    let (mut known, key, mut cx) = two_hosts();
    let mut state_at = |known: &mut Hosts, second: i64| {
        cx.now = Time(1000 * second);
        known.update(listing().split_off(1), GRACE, &mut cx);
        known.get(key).map(|host| host.state)
    };
    assert_eq!(state_at(&mut known, 10), Some(HostState::Unreachable { since: Time(10_000) }));
    assert_eq!(state_at(&mut known, 70), Some(HostState::Lost { since: Time(10_000) }));
    known.mark_off(&"n1".into(), &mut Context::default());
    assert_eq!(state_at(&mut known, 80), None);
}

#[test]
fn a_host_that_returns_is_up_and_has_its_attempts_reconciled() {
    let (mut known, key, mut cx) = two_hosts();
    known.update(Vec::new(), GRACE, &mut cx);
    known.update(listing(), GRACE, &mut cx);
    assert_eq!(known[key].state, HostState::Up);
    assert!(known.take_changes().contains(&HostChange::Reconnected(key)));
}

#[test]
fn a_machine_that_is_back_under_a_new_id_is_counted_once() {
    let (mut known, key, mut cx) = two_hosts();
    known.add_attempt(key, &attempt(1, 0));
    let mut listed = listing();
    listed[0].id = "new".into();
    known.update(listed, GRACE, &mut cx);
    assert_eq!(known[key].state, HostState::Lost { since: Time(0) });
    assert_eq!(known.iter().filter_map(|(_, host)| host.host.idle).sum::<Watts>(), Watts::whole(100));
}

#[test]
fn three_launch_failures_have_a_host_avoided_for_a_while_unless_it_is_the_last_good_one() {
    let (mut known, first, mut cx) = two_hosts();
    let second = known.key_of(&"n2".into()).unwrap();
    for key in [[first; 3], [second; 3]].concat() {
        known.record_launch_failure(key, &mut cx);
    }
    known.update(listing(), GRACE, &mut cx);
    assert_eq!([known[first].state, known[second].state], [HostState::Avoided, HostState::Up]);
    known.end_avoidances(Time(0) + AVOID_FOR);
    assert_eq!(known[first].state, HostState::Up);
}

#[test]
fn an_attempt_whose_host_the_store_has_lost_still_counts_when_that_host_is_listed() {
    let mut known = Hosts::default();
    let key = known.restore_for(&attempt(1, 0), Time(0));
    known.add_attempt(key, &attempt(1, 0));
    known.update(listing(), GRACE, &mut Context::default());
    assert_eq!((known[key].state, known[key].free().cpu.as_f64()), (HostState::Up, 3.0));
}
