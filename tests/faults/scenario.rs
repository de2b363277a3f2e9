//! A small random cluster and workload.

use fastrand::Rng;
use serde_json::{Value, json};
use wattpack::cluster::model::{Fate, Master};
use wattpack::engine::{Ending, Launch, Settings};
use wattpack::host::Limit;
use wattpack::input::Source;
use wattpack::placement::policies::{Goal, PolicyName};
use wattpack::units::{Span, Watts};
use wattpack::workload::Workload;

use crate::support;

pub struct Scenario {
    pub source: Source,
    pub workload: Workload,
    pub settings: Settings,
    pub policy: PolicyName,
    pub goal: Goal,
}

pub fn generate(dice: &mut Rng) -> (Scenario, Master) {
    let count = dice.usize(2..=4);
    let host = |n| json!({"name": format!("n{n}"), "cpu": dice.u8(2..=4), "watts": dice.u8(80..160), "idle_watts": 20});
    let mut hosts = support::hosts((0..count).map(host).collect());
    hosts.iter_mut().filter(|_| dice.bool()).for_each(|host| host.limit = Limit::Advertised);

    let mut tasks: Value = (0..dice.usize(2..=5)).map(|position| task(position, dice)).collect();
    // In half of the histories, one or two pairs of tasks are gangs.
    for position in 0..dice.choice([0, 0, 2, 4]).unwrap().min(tasks.as_array().unwrap().len()) {
        let after = tasks[position]["after"].take();
        let member = json!({
            "gang": position / 2, "project": "p0", "inst": dice.u8(1..=2), "watts": dice.u8(10..40),
            "gang_role": dice.bool().then_some("ps"), "after": (position == 2).then_some(after),
        });
        member.as_object().unwrap().iter().for_each(|(key, value)| tasks[position][key] = value.clone());
    }
    let source = support::source(&support::workload_file(tasks));
    let settings = Settings {
        budget: Some(Watts::whole(20 * count as i64 + dice.i64(90..250))),
        unreachable_grace: Span::whole(dice.i64(20..90)),
        starvation: Span::whole(dice.i64(20..200)),
        shares: [("p2".into(), f64::from(dice.u8(..3)).try_into().unwrap())].into(),
        ..Settings::default()
    };
    let policy = dice.choice(<PolicyName as clap::ValueEnum>::value_variants()).copied().unwrap();

    let goal = dice.choice([Goal::Makespan, Goal::Energy, Goal::Turnaround]).unwrap();

    let (mut luck, broken) = (dice.fork(), dice.usize(..12));
    let fate = move |launch: &Launch| Fate {
        watts: launch.attempt.need.watts,
        runtime: Span::from_thousandths(luck.i64(100..40_000)),
        ending: match luck.u8(..20) {
            _ if *launch.attempt.host == format!("n{broken}") => Ending::LaunchFailed,
            0 => Ending::LaunchFailed,
            1..=2 => Ending::Failed,
            _ => Ending::Finished,
        },
    };
    (Scenario { workload: Workload::parse(&source).unwrap(), source, settings, policy, goal }, Master::new(hosts, fate))
}

fn task(position: usize, dice: &mut Rng) -> Value {
    json!({
        "name": format!("t{position}"),
        "cpu": dice.u8(1..=2),
        "watts": if dice.u8(..30) == 0 { 500 } else { dice.u16(10..80) },
        "inst": dice.u8(1..=6),
        "retries": dice.u8(..3),
        "priority": dice.u8(..2),
        "runtime": dice.bool().then(|| dice.u8(1..40)),
        "timeout": (dice.u8(..5) == 0).then(|| dice.u8(10..40)),
        "project": format!("p{}", dice.u8(..3)),
        "deadline": (dice.u8(..5) == 0).then(|| dice.u16(..400)),
        "kill_grace": dice.u8(..6),
        "at_most_once": dice.u8(..5) == 0,
        "after": (position > 0 && dice.u8(..4) == 0).then(|| format!("t{}", dice.usize(..position))),
    })
}
