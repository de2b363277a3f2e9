//! Arrangements against YAO's worked examples, brute force and YAO's greedy search.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::arrange;
use super::problem::Arrangement;
use crate::fixtures;
use crate::host::Host;
use crate::placement::{Admission, Entry, Site};
use crate::power::{Headroom, HostPower};
use crate::units::{Time, Watts};
use crate::workload::{Task, TaskKey};

fn empty_sites(hosts: &[Host]) -> Vec<Site<'_>> {
    hosts.iter().map(|host| Site::empty(host, HostPower::UNGROUPED)).collect()
}

fn gang(servers: usize, workers: usize) -> Value {
    let task = |role, inst: usize| {
        (inst > 0).then(|| json!({"name": role, "gang": "g", "gang_role": role, "gpus": 1, "inst": inst}))
    };
    [task("ps", servers), task("worker", workers)].into_iter().flatten().collect()
}

/// Each is its GPUs, its rack and its domain.
fn hosts(places: &[(u32, usize, usize)]) -> Vec<Host> {
    let host = |(n, (gpus, rack, domain))| json!({"name": format!("n{n}"), "cpu": 64, "gpus": gpus, "attributes": {"rack": rack, "domain": domain}});
    fixtures::hosts((1..).zip(places.iter().copied()).map(host).collect())
}

fn arrange_within(tasks: Value, sites: &[Site<'_>], headroom: Watts) -> Option<Arrangement> {
    let entry = |(index, task): (u32, Arc<Task>)| Entry::new(TaskKey { run: 1, index }, task, Time(0));
    let entries: Vec<_> = (0..).zip(fixtures::workload(tasks).tasks).map(entry).collect();
    arrange(&entries.iter().collect::<Vec<_>>(), sites, Admission::new(&Headroom::of_budget(headroom)))
}

fn arrange_on(tasks: Value, hosts: &[Host]) -> Option<Arrangement> {
    arrange_within(tasks, &empty_sites(hosts), Watts::UNLIMITED)
}

const YAOS_HOSTS: [(u32, usize, usize); 4] = [(4, 1, 1), (4, 1, 1), (4, 2, 1), (4, 1, 2)];

#[test]
fn yaos_first_example_gives_its_costs() {
    let pinned = |servers: &[u8], workers: &[u8]| {
        let member = |role, host| json!({"gang": "g", "gang_role": role, "gpus": 1, "host": format!("n{host}")});
        let members =
            servers.iter().map(|host| member("ps", host)).chain(workers.iter().map(|host| member("worker", host)));
        arrange_on(members.collect(), &hosts(&YAOS_HOSTS)).unwrap()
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
    assert_eq!(arrange_on(gang(1, 3), &hosts).unwrap().network_cost, 2);
}

#[test]
fn of_equal_costs_the_fuller_host_wins() {
    let hosts = hosts(&[(8, 1, 1), (8, 1, 1), (8, 1, 1)]);
    let mut sites: Vec<_> = empty_sites(&hosts);
    sites[1].room.gpus = 3;
    sites[2].room.gpus = 2;
    assert_eq!(arrange_within(gang(1, 2), &sites, Watts::UNLIMITED).unwrap().assignments, [(0, 1), (1, 1), (1, 1)]);
}

#[test]
fn a_gang_goes_where_the_budget_allows_even_if_the_network_costs_more() {
    let hosts = fixtures::hosts(
        json!([{"name": "hot", "cpu": 4}, {"name": "cool", "count": 2, "cpu": 2, "attributes": {"class": "B"}}]),
    );
    let tasks = json!([{"gang": "g", "inst": 4, "watts": 50, "class_to_watts": {"B": 20}}]);
    let sites = empty_sites(&hosts);
    let cost = |watts| arrange_within(tasks.clone(), &sites, Watts::whole(watts)).map(|placed| placed.network_cost);
    assert_eq!([200, 80, 79].map(cost), [Some(0), Some(4), None]);
}

#[test]
fn a_gang_that_fills_its_hosts_exactly_in_file_order_is_arranged() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sizes: Vec<_> = (0..18).map(|_| (rng.u32(1..50), rng.u32(1..50))).collect();
        let host = |(n, members): (usize, &[(u32, u32)])| {
            let (cpu, ram) = members.iter().fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
            json!({"name": format!("n{n}"), "cpu": cpu, "ram": ram})
        };
        let hosts = fixtures::hosts(sizes.chunks(3).enumerate().map(host).collect());
        let tasks = sizes.iter().map(|(cpu, ram)| json!({"gang": "g", "cpu": cpu, "ram": ram})).collect();
        let expected: Vec<_> = (0..sizes.len()).map(|member| (member, member / 3)).collect();
        assert_eq!(arrange_on(tasks, &hosts).unwrap().assignments, expected);
    }
}

/// Over every way to place the members one after another.
fn least_cost(places: &mut [(u32, usize, usize)], roles: &[bool], placed: &mut Vec<usize>) -> Option<i64> {
    let Some(_) = roles.get(placed.len()) else { return Some(cost(places, roles, placed)) };
    let first = placed.last().copied().filter(|_| roles[placed.len() - 1] == roles[placed.len()]).unwrap_or(0);
    let costs = (first..places.len()).filter_map(|host| {
        places[host].0 = places[host].0.checked_sub(1)?;
        placed.push(host);
        let cost = least_cost(places, roles, placed);
        placed.pop();
        places[host].0 += 1;
        cost
    });
    costs.min()
}

fn cost(places: &[(u32, usize, usize)], roles: &[bool], placed: &[usize]) -> i64 {
    let one_role = roles.iter().all(|role| *role == roles[0]);
    let pairs =
        (0..roles.len()).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|&(a, b)| one_role || roles[a] != roles[b]);
    let distance = |(a, b): (usize, usize)| match (places[placed[a]], places[placed[b]]) {
        _ if placed[a] == placed[b] => 0,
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
    #![proptest_config(fixtures::seeded(150))]

    #[test]
    fn a_small_gang_costs_what_brute_force_finds(mut places in prop::collection::vec((0..4u32, 0..2usize, 0..2usize), 1..7), servers in 0..3usize, workers in 1..6usize) {
        let placed = arrange_on(gang(servers, workers), &hosts(&places));
let roles = roles(servers, workers);
        if let Some(Arrangement { assignments, network_cost, .. }) = &placed {
            prop_assert_eq!(cost(&places, &roles, &assignments.iter().map(|assignment| assignment.1).collect::<Vec<_>>()), *network_cost);
        }
        prop_assert_eq!(placed.map(|placed| placed.network_cost), least_cost(&mut places, &roles, &mut Vec::new()));
    }
}

/// YAO's search, by network cost: each member in turn takes the host that adds least, and the emptiest of those.
/// It takes one domain to have room for all.
fn greedy_cost(mut places: Vec<(u32, usize, usize)>, roles: &[bool]) -> i64 {
    let mut placed = Vec::new();
    for member in 0..roles.len() {
        let added = |&host: &usize| {
            let others =
                (0..member).filter(|&other| roles[0] == roles[roles.len() - 1] || roles[other] != roles[member]);
            (
                others.map(|other| cost(&places, &[true, false], &[placed[other], host])).sum::<i64>(),
                u32::MAX - places[host].0,
            )
        };
        let is_near = |host: usize| placed.first().is_none_or(|&first: &usize| places[first].2 == places[host].2);
        let host = (0..places.len()).filter(|&host| places[host].0 > 0 && is_near(host)).min_by_key(added).unwrap();
        places[host].0 -= 1;
        placed.push(host);
    }
    cost(&places, roles, &placed)
}

#[test]
fn a_gang_of_256_on_2000_hosts_fits_them_and_beats_the_greedy_search() {
    let mut rng = fastrand::Rng::with_seed(1);
    let places: Vec<_> = (0..2000).map(|host| (rng.u32(0..=8), host / 20, host / 400)).collect();
    for (servers, workers) in [(32, 224), (0, 256)] {
        let roles = roles(servers, workers);
        let Arrangement { assignments, network_cost, .. } =
            arrange_on(gang(servers, workers), &hosts(&places)).unwrap();
        let placed: Vec<_> = assignments.iter().map(|assignment| assignment.1).collect();
        assert!(
            placed.iter().all(|host| placed.iter().filter(|other| *other == host).count() as u32 <= places[*host].0)
        );
        let greedy = greedy_cost(places.clone(), &roles);
        println!("{servers} servers and {workers} workers: {network_cost}, against {greedy}");
        assert!(network_cost == cost(&places, &roles, &placed) && network_cost < greedy);
    }
}
