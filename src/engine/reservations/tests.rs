use serde_json::json;

use super::*;
use crate::engine::Call;
use crate::engine::fixtures::{Fixture, key};
use crate::units::Watts;

const STARVATION: Span = Span::whole(300);

fn reviewed(fixture: &mut Fixture, second: i64) -> ReservationPlanner {
    let Fixture { state, cx } = fixture;
    cx.now = Time(1000 * second);
    let usage = state.count_usage(cx.now);
    state.fair_share.set_usage(usage, cx.now);
    let mut planner = ReservationPlanner::new(STARVATION, true);
    planner.review(state, cx);
    planner
}

/// A task of two cores and 50 W, behind tasks of 20 W that end on `n1` at 900 s and on `n2` at 500 s.
fn large_task_behind_small_ones() -> Fixture {
    let tasks = json!([{"runtime": 900, "watts": 20}, {"runtime": 500, "watts": 20}, {"cpu": 2, "watts": 50}]);
    let mut fixture = Fixture::new(tasks, json!([{"cpu": 2}, {"cpu": 2}]));
    fixture.start(0, "n1");
    fixture.start(1, "n2");
    fixture
}

#[test]
fn a_starving_task_gets_the_host_that_is_free_first_without_the_watts_that_come_with_it() {
    let mut fixture = large_task_behind_small_ones();
    assert!(reviewed(&mut fixture, 299).reservations().is_empty());

    let planner = reviewed(&mut fixture, 300);
    let reservation = planner.reservations().get(Purpose::Starvation).unwrap();
    assert_eq!((reservation.owner, reservation.start), (key(2), Time(500_000)));
    assert_eq!(reservation.room.hosts.keys().map(|host| &**host).collect::<Vec<_>>(), ["n2"]);
    assert_eq!(reservation.room.watts.total(), Watts::whole(30));
}

#[test]
fn a_reserved_start_is_not_put_off_by_an_attempt_that_overruns() {
    let mut fixture = large_task_behind_small_ones();
    let mut planner = reviewed(&mut fixture, 300);
    fixture.cx.now = Time(600_000);
    planner.review(&fixture.state, &mut fixture.cx);
    assert_eq!(planner.reservations().get(Purpose::Starvation).unwrap().start, Time(500_000));
}

#[test]
fn a_starving_gang_is_not_held_back_by_the_reservation_of_a_project_that_is_behind() {
    let tasks = json!([
        {"project": "ahead", "host": "n3", "runtime": 9000},
        {"project": "ahead", "gang": "g", "inst": 2, "cpu": 2},
        {"project": "behind", "cpu": 2},
    ]);
    let mut fixture = Fixture::new(tasks, json!([{"cpu": 2}, {"cpu": 2}, {"cpu": 1}]));
    fixture.start(0, "n3");
    let mut planner = reviewed(&mut fixture, 300);
    let Fixture { state, cx } = &mut fixture;

    assert!(planner.gather_for_gang(state, &mut Offers::new(true), cx));
    assert_eq!(cx.output.calls, [Call::Revive]);
    let order: Vec<_> = planner.reservations().iter().map(|found| (found.purpose, found.owner.index)).collect();
    assert_eq!(order, [(Purpose::Starvation, 1), (Purpose::FairShare, 2), (Purpose::Gang, 1)]);
    planner.reservations().check_invariants(&state.queue);
}

#[test]
fn a_gangs_offers_are_waited_for_a_second_and_asked_for_again_after_two_more() {
    let Fixture { state, mut cx } = Fixture::new(json!([{"gang": "g", "inst": 2}]), json!([{"cpu": 1}, {"cpu": 1}]));
    let mut planner = ReservationPlanner::new(STARVATION, true);
    let mut offers = Offers::new(true);
    let waits = [0, 999, 1000, 2999, 3000].map(|millisecond| {
        cx.now = Time(millisecond);
        let waits = planner.gather_for_gang(&state, &mut offers, &mut cx);
        if !waits {
            planner.end_round(&state, &mut cx);
        }
        waits
    });
    assert_eq!(waits, [true, true, false, false, true]);
}
