//! Gangs: where they are seated, and that they start, fail and run again as one.

mod support;

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};
use support::program::{Folder, outcomes};
use support::scene::{Scene, budget};
use wattpack::engine::{Call, Event, Settings, State};
use wattpack::host::Host;
use wattpack::placement::gang::{Arrangement, arrange};
use wattpack::placement::{Entry, Limits, Site, TaskKey};
use wattpack::units::{Time, Watts};
use wattpack::workload::Task;

fn gang(servers: usize, workers: usize) -> Value {
    let task = |role, inst: usize| {
        (inst > 0).then(|| json!({"name": role, "gang": "g", "gang_role": role, "gpus": 1, "inst": inst}))
    };
    [task("ps", servers), task("worker", workers)].into_iter().flatten().collect()
}

/// Each is its GPUs, its rack and its domain.
fn hosts(places: &[(u32, usize, usize)]) -> Vec<Host> {
    let host = |(n, (gpus, rack, domain))| json!({"name": format!("n{n}"), "cpu": 64, "gpus": gpus, "attributes": {"rack": rack, "domain": domain}});
    support::hosts((1..).zip(places.iter().copied()).map(host).collect())
}

fn seat_within(tasks: Value, sites: &[Site<'_>], headroom: Watts) -> Option<Arrangement> {
    let entry = |(index, task): (u32, Arc<Task>)| Entry::new(TaskKey { run: 1, index }, task, Time(0));
    let entries: Vec<_> = (0..).zip(support::workload(tasks).tasks).map(entry).collect();
    arrange(&entries.iter().collect::<Vec<_>>(), sites, Limits { headroom, ..Limits::none(Time(0)) })
}

fn seat(tasks: Value, hosts: &[Host]) -> Option<Arrangement> {
    seat_within(tasks, &hosts.iter().map(Site::empty).collect::<Vec<_>>(), Watts::UNLIMITED)
}

const YAOS_HOSTS: [(u32, usize, usize); 4] = [(4, 1, 1), (4, 1, 1), (4, 2, 1), (4, 1, 2)];

#[test]
fn yaos_first_example_gives_its_costs() {
    let pinned = |servers: &[u8], workers: &[u8]| {
        let member = |role, host| json!({"gang": "g", "gang_role": role, "gpus": 1, "host": format!("n{host}")});
        let members =
            servers.iter().map(|host| member("ps", host)).chain(workers.iter().map(|host| member("worker", host)));
        seat(members.collect(), &hosts(&YAOS_HOSTS)).unwrap()
    };
    assert_eq!(pinned(&[1], &[1, 2, 3, 4]).network_cost, 45);
    assert_eq!(pinned(&[1, 3], &[1, 2, 3]).network_cost, 13);
    // YAO has 1.1667, by counting one GPU too many for each member.
    let Arrangement { network_cost, crowding, .. } = pinned(&[1], &[1, 2]);
    assert_eq!(format!("{:.4}", network_cost as f64 + crowding), "1.4167");
}

#[test]
fn yaos_second_example_costs_2_where_its_greedy_search_pays_40() {
    let hosts = hosts(&[(2, 1, 1), (2, 1, 1), (0, 2, 1), (3, 1, 2)]);
    assert_eq!(seat(gang(1, 3), &hosts).unwrap().network_cost, 2);
}

#[test]
fn of_equal_costs_the_fuller_host_wins() {
    let hosts = hosts(&[(8, 1, 1), (8, 1, 1), (8, 1, 1)]);
    let mut sites: Vec<_> = hosts.iter().map(Site::empty).collect();
    (sites[1].room.gpus, sites[2].room.gpus) = (3, 2);
    assert_eq!(seat_within(gang(1, 2), &sites, Watts::UNLIMITED).unwrap().seats, [(0, 1), (1, 1), (1, 1)]);
}

#[test]
fn a_gang_goes_where_the_budget_allows_even_if_the_network_costs_more() {
    let hosts = support::hosts(
        json!([{"name": "hot", "cpu": 4}, {"name": "cool", "count": 2, "cpu": 2, "attributes": {"class": "B"}}]),
    );
    let (tasks, sites) = (
        json!([{"gang": "g", "inst": 4, "watts": 50, "class_to_watts": {"B": 20}}]),
        hosts.iter().map(Site::empty).collect::<Vec<_>>(),
    );
    let cost = |watts| seat_within(tasks.clone(), &sites, Watts::whole(watts)).map(|seated| seated.network_cost);
    assert_eq!([200, 80, 79].map(cost), [Some(0), Some(4), None]);
}

/// Over every way to seat the members one after another.
fn least_cost(places: &mut [(u32, usize, usize)], roles: &[bool], seated: &mut Vec<usize>) -> Option<i64> {
    let Some(_) = roles.get(seated.len()) else { return Some(cost(places, roles, seated)) };
    let first = seated.last().copied().filter(|_| roles[seated.len() - 1] == roles[seated.len()]).unwrap_or(0);
    let costs = (first..places.len()).filter_map(|host| {
        places[host].0 = places[host].0.checked_sub(1)?;
        seated.push(host);
        let cost = least_cost(places, roles, seated);
        seated.pop();
        places[host].0 += 1;
        cost
    });
    costs.min()
}

fn cost(places: &[(u32, usize, usize)], roles: &[bool], seated: &[usize]) -> i64 {
    let one_role = roles.iter().all(|role| *role == roles[0]);
    let pairs =
        (0..roles.len()).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|&(a, b)| one_role || roles[a] != roles[b]);
    let distance = |(a, b): (usize, usize)| match (places[seated[a]], places[seated[b]]) {
        _ if seated[a] == seated[b] => 0,
        (a, b) if a.2 != b.2 => 40,
        (a, b) if a.1 != b.1 => 4,
        _ => 1,
    };
    pairs.map(distance).sum()
}

fn roles(servers: usize, workers: usize) -> Vec<bool> {
    (0..servers + workers).map(|member| member < servers).collect()
}

proptest! {
    #![proptest_config(support::seeded(150))]

    #[test]
    fn a_small_gang_costs_what_brute_force_finds(mut places in prop::collection::vec((0..4u32, 0..2usize, 0..2usize), 1..7), servers in 0..3usize, workers in 1..6usize) {
        let (seated, roles) = (seat(gang(servers, workers), &hosts(&places)), roles(servers, workers));
        if let Some(Arrangement { seats, network_cost, .. }) = &seated {
            prop_assert_eq!(cost(&places, &roles, &seats.iter().map(|seat| seat.1).collect::<Vec<_>>()), *network_cost);
        }
        prop_assert_eq!(seated.map(|seated| seated.network_cost), least_cost(&mut places, &roles, &mut Vec::new()));
    }
}

/// YAO's search, by network cost: each member in turn takes the host that adds least, and the emptiest of those.
/// It takes one domain to have room for all.
fn greedy_cost(mut places: Vec<(u32, usize, usize)>, roles: &[bool]) -> i64 {
    let mut seated = Vec::new();
    for member in 0..roles.len() {
        let added = |&host: &usize| {
            let others =
                (0..member).filter(|&other| roles[0] == roles[roles.len() - 1] || roles[other] != roles[member]);
            (
                others.map(|other| cost(&places, &[true, false], &[seated[other], host])).sum::<i64>(),
                u32::MAX - places[host].0,
            )
        };
        let is_near = |host: usize| seated.first().is_none_or(|&first: &usize| places[first].2 == places[host].2);
        let host = (0..places.len()).filter(|&host| places[host].0 > 0 && is_near(host)).min_by_key(added).unwrap();
        places[host].0 -= 1;
        seated.push(host);
    }
    cost(&places, roles, &seated)
}

#[test]
fn a_gang_of_256_on_2000_hosts_fits_them_and_beats_the_greedy_search() {
    let mut dice = fastrand::Rng::with_seed(1);
    let places: Vec<_> = (0..2000).map(|host| (dice.u32(0..=8), host / 20, host / 400)).collect();
    for (servers, workers) in [(32, 224), (0, 256)] {
        let (roles, Arrangement { seats, network_cost, .. }) =
            (roles(servers, workers), seat(gang(servers, workers), &hosts(&places)).unwrap());
        let seated: Vec<_> = seats.iter().map(|seat| seat.1).collect();
        assert!(
            seated.iter().all(|host| seated.iter().filter(|other| *other == host).count() as u32 <= places[*host].0)
        );
        let greedy = greedy_cost(places.clone(), &roles);
        println!("{servers} servers and {workers} workers: {network_cost}, against {greedy}");
        assert!(network_cost == cost(&places, &roles, &seated) && network_cost < greedy);
    }
}

fn pair_of_hosts() -> Value {
    json!([{"name": "n", "count": 2, "cpu": 2}])
}

#[test]
fn a_gang_waits_for_room_for_all_and_is_charged_at_once() {
    let tasks = json!([{"name": "first", "priority": 1, "runtime": 30, "watts": 10}, {"name": "g", "gang": "g", "inst": 3, "watts": 30}]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), budget(95));
    assert_eq!(
        scene.until(20).why("g"),
        "the 3 members of gang \"g\" start together and need 90 W, and the hosts and the budget leave 85 W"
    );
    assert_eq!(scene.until(99).starts("g"), [30; 3]);
}

#[test]
fn a_member_that_fails_takes_the_gang_down_and_all_of_it_runs_again() {
    let tasks = json!([
        {"name": "quick", "gang": "g", "runtime": 1},
        {"name": "bad", "gang": "g", "runtime": 5, "cmd": "false", "retries": 1},
        {"name": "slow", "gang": "g", "runtime": 99},
        {"name": "next", "after": "quick"},
    ]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    assert_eq!(scene.until(4).outcomes(), [0, 0, 0]);
    scene.until(999);
    assert_eq!(["quick", "bad", "slow"].map(|task| scene.starts(task)), [[0, 9]; 3]);
    assert_eq!((scene.of("slow")[0].message.as_str(), scene.outcomes()), ("stopped with its gang", [0, 3, 1]));
}

#[test]
fn a_member_that_cannot_start_costs_no_retry_and_the_gang_tries_other_hosts() {
    let hosts = json!([{"name": "a", "cpu": 1}, {"name": "broken", "cpu": 1}, {"name": "far", "cpu": 1, "attributes": {"domain": "d"}}]);
    let mut scene = Scene::new(json!([{"name": "g", "gang": "g", "inst": 2}]), hosts, Settings::default());
    assert_eq!((scene.until(99).hosts("g"), scene.outcomes()), ("a broken a far".into(), [2, 0, 0]));
}

#[test]
fn two_gangs_that_each_need_most_hosts_run_in_turn() {
    let tasks = json!([{"name": "a", "gang": "a", "inst": 3}, {"name": "b", "gang": "b", "inst": 3}]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    assert_eq!([scene.until(99).starts("a"), scene.starts("b")], [[0; 3], [10; 3]]);
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_gang() {
    let small = (0..4).map(|n| json!({"inst": 500, "runtime": 11 + 2 * n, "cmd": n}));
    let gate = [
        json!({"name": "gate", "priority": 1, "runtime": 5}),
        json!({"name": "g", "gang": "g", "inst": 4, "after": "gate"}),
    ];
    let mut scene = Scene::new(gate.into_iter().chain(small).collect(), pair_of_hosts(), Settings::default());
    let starts = scene.until(400).starts("g");
    assert!(starts.len() == 4 && starts.iter().all(|start| *start == starts[0]), "{starts:?}");
}

#[test]
fn no_offer_is_held_or_asked_for_while_a_gang_cannot_fit() {
    let tasks = json!([{"priority": 1, "runtime": 200}, {"name": "g", "gang": "g", "inst": 4}]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    scene.until(199);

    assert!(
        (1..=3).contains(&scene.count(|call| matches!(call, Call::Decline { .. })))
            && scene.count(|call| *call == Call::Revive) <= 2
    );
    assert_eq!(scene.until(300).starts("g"), [200; 4]);
}

#[test]
fn a_gang_that_can_never_fit_is_given_up_whole_and_one_task_cancels_its_gang() {
    let tasks = json!([
        {"name": "wide", "gang": "w", "inst": 5},
        {"name": "huge", "gang": "h", "cpu": 9}, {"name": "peer", "gang": "h"},
        {"name": "x", "gang": "c", "runtime": 999}, {"name": "y", "gang": "c", "runtime": 999},
    ]);
    let mut scene = Scene::new(tasks, pair_of_hosts(), Settings::default());
    scene.until(5).handle(Event::Cancel { run: 1, task: Some(3) });
    assert_eq!((scene.until(99).outcomes(), scene.of("y")[0].state), ([0, 0, 9], State::Killed));
    assert!(scene.why("wide").contains("to take the 5 members of gang \"w\" at once"));
    assert!(scene.why("peer").starts_with("is in gang \"h\" with \"huge\", which can never fit a host"));
}

#[test]
fn the_examples_server_and_workers_connect_on_this_machine() {
    let folder = Folder::new();
    folder.run(concat!("run ", env!("CARGO_MANIFEST_DIR"), "/examples/gang.json")).expect(0);
    folder.run("logs server").says("3 workers found a slope of 1.500");
    folder.run("logs worker --instance 2").says("worked with 127.0.0.1:3");
}

#[test]
fn a_retry_runs_all_of_a_gang_unless_all_of_it_had_finished() {
    let logging =
        |name, gang: Option<&str>, cmd| json!({"name": name, "gang": gang, "cmd": format!("echo {name} >>log; {cmd}")});
    let folder = Folder::with(json!([
        logging("a", None, "true"),
        logging("b", None, "false"),
        logging("c", Some("done"), "true")
    ]));
    folder.run("run w.json").expect(1);
    folder.set_tasks(json!([
        logging("a", Some("g"), "true"),
        logging("b", Some("g"), "true"),
        logging("c", Some("done"), "true")
    ]));
    assert_eq!(outcomes(&folder.json("run w.json --retry-failed")), [3, 0, 0]);
    assert_eq!(["a", "b", "c"].map(|task| folder.logged(task)), [2, 2, 1]);
}
