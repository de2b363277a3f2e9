//! The policies against worked examples and a plain scan, and the limits against a policy that ignores them.

use std::cmp::Reverse;

use crate::fixtures;
use crate::host::Host;
use crate::placement::policies::{PolicyName, Sort, Tuning};
use crate::placement::{
    Entry, FairShareUsage, Outlook, Policy, Purpose, Queue, Reservation, Reservations, Room, Round, Site, decide,
};
use crate::power::{Headroom, HostPower};
use crate::resources::Resources;
use crate::units::{Time, Watts};
use crate::workload::{Task, TaskKey, Workload};
use proptest::prelude::*;
use serde_json::{Value, json};

fn queue(workload: &Workload, hosts: &[Host], policy: &dyn Policy) -> Queue {
    let entries = workload
        .tasks
        .iter()
        .zip(0..)
        .map(|(task, index)| Entry::new(TaskKey { run: 1, index }, task.clone(), Time(0)));
    let mut queue = Queue::default();
    queue.add_run(1, entries);
    let hosts: Vec<_> = hosts.iter().collect();
    queue.reorder(&hosts, false, |entries| policy.rank(&Outlook { entries, hosts: &hosts, power: Watts::UNLIMITED }));
    queue
}

fn sites(hosts: &[Host]) -> Vec<Site<'_>> {
    hosts.iter().map(|host| Site::empty(host, HostPower::UNGROUPED)).collect()
}

/// Positions of task and host, in the order decided.
fn round(policy: &mut dyn Policy, workload: &Workload, hosts: &[Host], limits: Limits<'_>) -> Vec<(usize, usize)> {
    let mut queue = queue(workload, hosts, policy);
    let sites = sites(hosts);
    let mut reservations = Reservations::default();
    for &(purpose, index, host) in limits.reserved {
        let owner = queue.get(TaskKey { run: 1, index }).unwrap();
        let mut room = Room::default();
        room.add(&sites[host], owner.task.need, Watts::ZERO);
        reservations.insert(Reservation::new(purpose, owner, room, Time(0)));
    }
    reservations.check_invariants(&queue);
    let headroom = Headroom::of_budget(Watts::whole(limits.watts));
    decide(policy, &mut queue, &sites, headroom, &reservations, &FairShareUsage::default())
        .iter()
        .map(|placed| (placed.task.index as usize, placed.site))
        .collect()
}

/// The watts that the budget leaves, and for each reservation its purpose, its owner's position and its host.
#[derive(Clone, Copy)]
struct Limits<'a> {
    watts: i64,
    reserved: &'a [(Purpose, u32, usize)],
}

fn within(watts: i64) -> Limits<'static> {
    Limits { watts, reserved: &[] }
}

fn names(policy: &mut dyn Policy, tasks: Value, hosts: Value, limits: Limits<'_>) -> String {
    let workload = fixtures::workload(tasks);
    let hosts = fixtures::hosts(hosts);
    let placed = round(policy, &workload, &hosts, limits).into_iter();
    placed
        .map(|(task, host)| format!("{}@{}", workload.tasks[task].name, hosts[host].name))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_policy_fills_an_offer_in_its_own_order() {
    let tasks = json!([{"name": "mid", "watts": 20}, {"name": "hot", "watts": 30, "inst": 2}, {"name": "cool", "watts": 10, "inst": 2}]);
    let placed = |policy: PolicyName| {
        names(&mut *policy.build(Default::default()), tasks.clone(), json!([{"name": "n", "cpu": 4}]), within(999))
    };
    assert_eq!(placed(PolicyName::FirstFit), "mid@n");
    assert_eq!(placed(PolicyName::BinPacking), "cool@n cool@n mid@n hot@n");
    assert_eq!(placed(PolicyName::MaxGreedymins), "hot@n cool@n cool@n mid@n");
    assert_eq!(placed(PolicyName::MaxMin), "hot@n cool@n hot@n cool@n");
}

#[test]
fn a_high_priority_task_gets_the_budget_even_if_only_a_later_offer_fits_it() {
    let tasks = json!([{"name": "low", "watts": 60}, {"name": "high", "cpu": 4, "watts": 60, "priority": 1}]);
    let hosts = json!([{"name": "small", "cpu": 1}, {"name": "big", "cpu": 4}]);
    assert_eq!(names(&mut *PolicyName::BinPacking.build(Default::default()), tasks, hosts, within(100)), "high@big");
}

#[test]
fn a_reservation_holds_back_equal_priority_and_not_higher() {
    let tasks = json!([{"cpu": 4, "watts": 80}, {"name": "peer", "watts": 10, "inst": 9}, {"name": "boss", "watts": 10, "priority": 1}]);
    let hosts = json!([{"name": "a", "cpu": 3}, {"name": "b", "cpu": 3}]);
    let limits = Limits { watts: 110, reserved: &[(Purpose::Starvation, 0, 0)] };
    assert_eq!(
        names(&mut *PolicyName::BinPacking.build(Tuning::default()), tasks, hosts, limits),
        "boss@a peer@b peer@b"
    );
}

#[test]
fn of_two_reservations_of_the_same_room_the_first_in_the_order_starts() {
    let tasks = json!([{"name": "behind", "cpu": 2, "project": "p"}, {"name": "starving", "cpu": 2, "project": "q"}]);
    let hosts = json!([{"name": "n", "cpu": 2}]);
    let mut reserved = [(Purpose::FairShare, 0, 0), (Purpose::Starvation, 1, 0)];
    for _either_order in 0..2 {
        let limits = Limits { watts: 99, reserved: &reserved };
        assert_eq!(
            names(&mut *PolicyName::BinPacking.build(Tuning::default()), tasks.clone(), hosts.clone(), limits),
            "starving@n"
        );
        reserved.reverse();
    }
}

#[test]
fn among_many_selectors_a_search_finds_what_a_scan_would() {
    let mut rng = fastrand::Rng::with_seed(1);
    let host = |n| json!({"name": format!("n{n}"), "cpu": 30, "attributes": {"rack": n % 5, "class": n % 2}});
    let hosts = fixtures::hosts((0..40).map(host).collect());
    let task = |watts| {
        let mut name = || format!("n{}", rng.u8(..40));
        let selectors = [
            ("host", json!(name())),
            ("avoid", json!({"hostname": [name(), name()]})),
            ("constraints", json!({"hostname": [name().to_uppercase(), name()]})),
            ("constraints", json!({"rack": format!("0{}", watts % 5)})),
        ];
        // So many that they are too many for a list.
        let (key, value) =
            rng.choice(selectors).filter(|_| watts % 3 == 0).unwrap_or(("constraints", json!({"class": 1})));
        json!({key: value, "watts": f64::from(watts) / 1000.0})
    };
    let workload = fixtures::workload((0..4000).map(task).collect());
    let mut left: Vec<_> = (0..workload.tasks.len()).collect();
    let mut scanned = Vec::new();
    for (site, host) in hosts.iter().enumerate() {
        for turn in 0..30 {
            let admits = |&task: &usize| workload.tasks[task].selector.admits(host);
            let found = if turn % 2 == 0 { left.iter().rposition(admits) } else { left.iter().position(admits) };
            scanned.extend(found.map(|at| (left.remove(at), site)));
        }
    }
    assert_eq!(round(&mut *PolicyName::MaxMin.build(Tuning::default()), &workload, &hosts, within(99_999)), scanned);
}

/// Asks for everything everywhere, in groups of a size.
struct Greedy(usize);

impl Policy for Greedy {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        vec![0.0; outlook.entries.len()]
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        for position in round.waiting().collect::<Vec<_>>() {
            for site in round.sites().cycle().take(20) {
                round.place_together(&vec![(position, site); self.0]);
            }
        }
    }
}

#[test]
fn a_group_that_does_not_fit_whole_takes_nothing() {
    let tasks = json!([{"name": "wide", "cpu": 2, "inst": 2, "watts": 10}, {"name": "slim", "inst": 2, "watts": 10}]);
    assert_eq!(names(&mut Greedy(2), tasks, json!([{"name": "n", "cpu": 3}]), within(20)), "slim@n slim@n");
}

/// A plain scan, which shares no code with the index.
struct Scan<'a> {
    workload: &'a Workload,
    hosts: &'a [Host],
    waiting: Vec<u32>,
    rooms: Vec<Resources>,
    headroom: Watts,
    placed: Vec<(usize, usize)>,
}

impl<'a> Scan<'a> {
    fn new(workload: &'a Workload, hosts: &'a [Host], budget: i64) -> Self {
        let waiting = workload.tasks.iter().map(|task| task.instances).collect();
        let rooms = hosts.iter().map(|host| host.total).collect();
        Self { workload, hosts, waiting, rooms, headroom: Watts::whole(budget), placed: Vec::new() }
    }

    fn take(&mut self, task: usize, host: usize) -> bool {
        let entry = &self.workload.tasks[task];
        let need = self.workload.tasks[task].need_on(&self.hosts[host]);
        let fits =
            need.fits_in(&self.rooms[host]) && need.watts <= self.headroom && entry.selector.admits(&self.hosts[host]);
        if !fits || self.waiting[task] == 0 {
            return false;
        }
        self.waiting[task] -= 1;
        self.rooms[host] -= need;
        self.headroom -= need.watts;
        self.placed.push((task, host));
        true
    }

    fn run(mut self, policy: PolicyName, sort: Sort) -> Vec<(usize, usize)> {
        let tasks = &self.workload.tasks;
        let weight =
            |task: &Task| if sort == Sort::Cores { task.need.cpu.thousandths() } else { task.need.watts.thousandths() };
        let mut order: Vec<_> = (0..tasks.len()).collect();
        order.sort_by_key(|&task| (Reverse(tasks[task].priority), weight(&tasks[task])));
        for level in order.chunk_by(|&a, &b| tasks[a].priority == tasks[b].priority) {
            for host in 0..self.hosts.len() {
                let lightest = |scan: &mut Self| level.iter().any(|&task| scan.take(task, host));
                let heaviest = |scan: &mut Self| level.iter().rev().any(|&task| scan.take(task, host));
                match policy {
                    PolicyName::FirstFit => _ = self.placed.iter().all(|&(_, on)| on != host) && lightest(&mut self),
                    PolicyName::MaxMin => while heaviest(&mut self) && lightest(&mut self) {},
                    _ => {
                        _ = policy == PolicyName::MaxGreedymins && heaviest(&mut self);
                        while lightest(&mut self) {}
                    }
                }
            }
        }
        self.placed
    }
}

fn workloads() -> impl Strategy<Value = Workload> {
    let task = (1..40u8, 1..9u8, 0..60u8, 1..4u8, 0..3u8, 0..8u8, any::<u8>()).prop_map(
        |(cpu, ram, watts, inst, priority, kind, n)| {
            json!({
                "cpu": f64::from(cpu) / 10.0, "ram": ram, "watts": watts, "inst": inst, "priority": priority,
                "gpus": u8::from(kind == 0),
                "host": (kind == 1).then(|| format!("n{}", n % 6)),
                "constraints": (kind == 2).then(|| json!({"class": ["A", n]})),
                "class_to_watts": (kind == 3).then(|| json!({"A": n})),
            })
        },
    );
    prop::collection::vec(task, 1..150).prop_map(|tasks| fixtures::workload(tasks.into()))
}

fn clusters() -> impl Strategy<Value = Vec<Host>> {
    let host = (1..24u8, 1..60u8, prop::option::of(0..400u16), 0..3u8, prop::sample::select(&["A", "B"]));
    prop::collection::vec(host, 1..6).prop_map(|hosts| {
        let host = |(n, (cpu, ram, watts, gpus, class))| {
            json!({"name": format!("n{n}"), "cpu": cpu, "ram": ram, "watts": watts, "gpus": gpus, "attributes": {"class": class}})
        };
        fixtures::hosts(hosts.into_iter().enumerate().map(host).collect())
    })
}

proptest! {
    #![proptest_config(fixtures::seeded(200))]

    #[test]
    fn the_index_places_what_a_plain_scan_would(workload in workloads(), hosts in clusters(), budget in 0..1500i64) {
        for policy in [PolicyName::FirstFit, PolicyName::BinPacking, PolicyName::MaxMin, PolicyName::MaxGreedymins] {
            for sort in [Sort::Watts, Sort::Cores] {
                let placed = round(&mut *policy.build(Tuning { sort: Some(sort), ..Tuning::default() }), &workload, &hosts, within(budget));
                prop_assert_eq!(placed, Scan::new(&workload, &hosts, budget).run(policy, sort), "{:?} by {:?}", policy, sort);
            }
        }
    }

    #[test]
    fn no_policy_can_break_a_limit_and_nothing_legal_is_refused(workload in workloads(), hosts in clusters(), budget in 0..1500i64) {
        let mut scan = Scan::new(&workload, &hosts, budget);
        for (task, host) in round(&mut Greedy(1), &workload, &hosts, within(budget)) {
            prop_assert!(scan.take(task, host));
        }
        prop_assert!((0..workload.tasks.len()).all(|task| (0..hosts.len()).all(|host| !scan.take(task, host))));
    }

    #[test]
    fn a_task_within_a_draw_is_found_in_any_stretch(workload in workloads(), watts in 0..20i64, start in 0..150usize, length in 0..150usize) {
        let queue = queue(&workload, &[], &Greedy(1));
        let stretch = start.min(queue.all().end)..(start + length).min(queue.all().end);
        let least = stretch.clone().map(|position| queue[position].task.least_need().watts).min();
        prop_assert_eq!(queue.first_within(stretch, Watts::whole(watts), Watts::UNLIMITED).is_some(), least.is_some_and(|least| least <= Watts::whole(watts)));
    }
}
