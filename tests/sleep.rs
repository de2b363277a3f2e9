//! Hosts go off when nobody needs them, and come back when somebody does.

mod support;

use serde_json::{Value, json};
use support::scene::{Scene, budget};
use wattpack::engine::{Call, Event, Settings, SleepSettings, SwitchAction, SwitchOutcome};
use wattpack::units::{Span, Watts};

fn hosts(count: usize) -> Value {
    json!([{"name": "n", "count": count, "cpu": 2, "idle_watts": 100, "boot_time": 60}])
}

fn sleeping(settings: Settings) -> Settings {
    Settings { sleep: Some(SleepSettings { after: Some(Span::whole(30)), ..SleepSettings::default() }), ..settings }
}

fn asleep(scene: &Scene) -> usize {
    (0..scene.master.hosts().count()).filter(|&agent| scene.master.is_asleep(agent)).count()
}

fn wakes(scene: &Scene) -> usize {
    scene.count(|call| matches!(call, Call::Switch(switch) if switch.action == SwitchAction::PowerOn))
}

#[test]
fn idle_hosts_go_off_count_their_off_watts_and_are_woken_for_work() {
    for can_deactivate in [true, false] {
        let tasks = json!([{"name": "t", "cpu": 2, "inst": 2, "not_before": 2000, "runtime": 500}]);
        let mut scene = Scene::new(tasks, hosts(3), sleeping(Settings::default()));
        if !can_deactivate {
            scene.master.forbid_deactivation();
        }
        assert_eq!(asleep(scene.until(25)), 0);
        assert_eq!((asleep(scene.until(1999)), scene.engine.status().load().idle), (3, Watts::whole(30)));
        assert!(scene.until(2030).why("t").contains("waits for a host to boot"));
        assert_eq!(scene.engine.status().load().idle, Watts::whole(270));
        assert!(
            scene.until(2600).starts("t").iter().all(|start| (2060..2066).contains(start)),
            "{:?}",
            scene.starts("t")
        );
        assert_eq!((scene.outcomes(), wakes(&scene)), ([2, 0, 0], 2));
        scene.handle(Event::WakeAll);
        assert_eq!(asleep(scene.until(2800)), 0);
    }
}

#[test]
fn no_host_is_woken_that_a_tasks_end_makes_needless() {
    let tasks =
        json!([{"cpu": 2, "runtime": 230}, {"name": "t", "cpu": 2, "inst": 3, "not_before": 200, "runtime": 10}]);
    let mut scene = Scene::new(tasks, hosts(3), sleeping(Settings::default()));
    assert_eq!((scene.until(400).outcomes(), wakes(&scene)), ([4, 0, 0], 0));
}

#[test]
fn a_host_with_another_frameworks_task_stays_on_and_so_do_those_that_are_kept() {
    let mut listed = support::hosts(hosts(5));
    listed[0].others_draw = Watts::whole(5);
    let sleep = SleepSettings { after: Some(Span::ZERO), keep_hosts: vec!["N-2".into(), "typo".into()], keep_idle: 1 };
    let mut scene =
        Scene::on(json!([{"not_before": 999}]), listed, Settings { sleep: Some(sleep), ..Settings::default() });
    assert_eq!(asleep(scene.until(500)), 2);
    assert!(!scene.master.is_asleep(0) && !scene.master.is_asleep(1) && scene.notices.contains("typo in --keep-awake"));
}

#[test]
fn hosts_go_off_to_pay_for_work_under_a_budget_below_their_idle_draw() {
    let tasks = json!([{"cpu": 2, "inst": 6, "watts": 100, "runtime": 100}, {"name": "huge", "watts": 400}]);
    let mut scene = Scene::new(tasks, hosts(8), sleeping(budget(480)));
    assert_eq!((asleep(scene.until(50)), scene.engine.status().counts(1).unwrap().running), (6, 2));
    assert_eq!(scene.until(400).outcomes(), [6, 0, 1]);
}

#[test]
fn a_host_that_does_not_come_up_is_told_of_counted_replaced_and_tried_again() {
    let mut scene = Scene::new(json!([{"name": "t", "not_before": 100}]), hosts(2), sleeping(Settings::default()));
    scene.until(90).master.break_switch(0, true);
    assert_eq!((scene.until(500).outcomes(), scene.hosts("t")), ([1, 0, 0], "n-2".into()));
    assert!(scene.notices.contains("n-1 has not come up"), "{}", scene.notices);
    assert_eq!(scene.until(600).engine.status().load().idle, Watts::whole(140));
    scene.master.break_switch(0, false);
    assert_eq!(scene.until(2000).engine.status().load().idle, Watts::whole(20));
}

#[test]
fn a_host_that_does_not_go_off_counts_as_on_and_takes_work_again() {
    let mut scene = Scene::new(json!([{"not_before": 100, "runtime": 1}]), hosts(1), sleeping(Settings::default()));
    scene.master.break_switch(0, true);
    assert_eq!(scene.until(300).engine.status().load().idle, Watts::whole(100));
    assert_eq!(scene.until(350).outcomes(), [1, 0, 0]);
    assert!(scene.notices.contains("n-1 has not gone off"), "{}", scene.notices);
}

#[test]
fn a_gang_wakes_the_hosts_that_it_needs() {
    let tasks = json!([{"gang": "g", "cpu": 2, "inst": 3, "not_before": 100}]);
    let mut scene = Scene::new(tasks, hosts(6), sleeping(Settings::default()));
    assert_eq!((scene.until(200).outcomes(), wakes(&scene)), ([3, 0, 0], 3));
}

#[test]
fn a_gang_takes_hosts_that_the_budget_can_pay_for_and_is_given_up_if_there_are_none() {
    let hosts = json!([
        {"name": "small", "count": 2, "cpu": 2, "idle_watts": 100}, {"name": "large", "cpu": 4, "idle_watts": 120}]);
    let pair =
        |name, watts| json!({"name": name, "gang": name, "cpu": 2, "inst": 2, "watts": watts, "not_before": 100});
    let mut scene = Scene::new(json!([pair("fits", 80), pair("too hot", 110)]), hosts, sleeping(budget(340)));
    assert_eq!((scene.until(1000).outcomes(), scene.hosts("fits")), ([2, 0, 2], "large large".into()));
}

#[test]
fn a_task_that_needs_busy_hosts_off_gets_a_reservation() {
    let small = |n: u32| json!({"cmd": n, "inst": 100, "watts": 10, "runtime": 50 + n});
    let large = json!({"name": "large", "watts": 300, "not_before": 100});
    let mut scene = Scene::new((0..4).map(small).chain([large]).collect(), hosts(3), sleeping(budget(430)));
    assert_eq!(scene.until(700).starts("large").len(), 1);
}

#[test]
fn a_margin_shrinks_once_a_host_has_failed_to_go_off_for_it() {
    let start_with = |is_broken| {
        let mut scene = Scene::new(json!([{"name": "t", "watts": 80}]), hosts(2), sleeping(budget(300)));
        scene.master.add_meters(Default::default());
        (0..2).for_each(|agent| scene.master.break_switch(agent, is_broken));
        scene.until(1000).starts("t")[0]
    };
    let starts = [false, true].map(start_with);
    assert!((10..30).contains(&starts[0]) && (300..330).contains(&starts[1]), "{starts:?}");
}

#[test]
fn no_host_is_woken_for_a_gang_with_watts_that_are_reserved() {
    let tasks = json!([
        {"name": "long", "cpu": 2, "watts": 100, "runtime": 2000},
        {"name": "large", "cpu": 2, "watts": 300, "runtime": 100, "not_before": 100},
        {"name": "pair", "gang": "g", "cpu": 1, "inst": 2, "watts": 20, "runtime": 5000, "not_before": 1000},
    ]);
    let mut scene = Scene::new(tasks, hosts(3), sleeping(budget(430)));
    assert_eq!(wakes(scene.until(1900)), 0);
    assert_eq!(scene.until(8000).outcomes(), [4, 0, 0]);
    assert!(scene.starts("large")[0] < 2010, "{:?}", scene.starts("large"));
}

#[test]
fn a_host_whose_agent_stays_though_its_controller_says_off_takes_work_again() {
    let mut scene = Scene::new(json!([{"not_before": 100, "runtime": 1}]), hosts(1), sleeping(Settings::default()));
    scene.master.break_switch(0, true);
    let power_off = scene.until(50).calls.iter().find_map(|call| match call {
        Call::Switch(switch) if switch.action == SwitchAction::PowerOff => Some(switch.clone()),
        _ => None,
    });
    scene.handle(Event::Switched(power_off.unwrap(), SwitchOutcome::IsOff));
    assert_eq!(scene.until(800).outcomes(), [1, 0, 0]);
}

#[test]
fn a_host_whose_boot_no_limit_can_pay_for_is_no_longer_capacity() {
    let tasks = json!([{"host": "n-1", "watts": 5, "not_before": 300}, {"host": "n-2", "watts": 5, "not_before": 300}]);
    let hosts = json!([{"name": "n", "count": 2, "cpu": 2, "idle_watts": 100, "boot_watts": 300}]);
    let mut scene = Scene::new(tasks, hosts, sleeping(budget(150)));
    assert_eq!((scene.until(1000).outcomes(), wakes(&scene)), ([1, 0, 1], 0));
    assert!(scene.notices.contains("no room for the 300 W of its boot"), "{}", scene.notices);
}

#[test]
fn a_drained_host_is_neither_switched_off_nor_woken() {
    let mut scene = Scene::new(json!([{"name": "t", "not_before": 300}]), hosts(2), sleeping(Settings::default()));
    scene.until(1).handle(Event::Drain("n-1".into(), true));
    assert!(!scene.until(200).master.is_asleep(0) && scene.master.is_asleep(1));
    scene.handle(Event::Drain("n-2".into(), true));
    assert!(scene.until(900).why("t").contains("drained") && wakes(&scene) == 0, "{}", scene.why("t"));
    scene.handle(Event::Drain("n-2".into(), false));
    assert_eq!((scene.until(1100).outcomes(), scene.hosts("t")), ([1, 0, 0], "n-2".into()));
}
