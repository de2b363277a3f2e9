//! A small random cluster, with random workloads and settings.

use fastrand::Rng;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use strum::VariantArray;
use wattpack::cluster::model::{Behavior, Master, MeterModel};
use wattpack::engine::{Ending, Launch, Settings, ShedMode};
use wattpack::host::{Host, LimitSource};
use wattpack::input::Source;
use wattpack::placement::policies::{Goal, PolicyName};
use wattpack::power::{GroupLimits, Powercap, Schedule, Strategy, Trust};
use wattpack::units::{Span, Time, Watts};
use wattpack::workload::RunId;
use wattpack::workload::{Task, Workload};

use crate::support;

const IDLE_WATTS: i64 = 20;
/// The daily schedule, if there is one, lowers the budget for this time.
const LOW_FROM: Time = Time(90_000);
const LOW_UNTIL: Time = Time(180_000);

pub struct Scenario {
    /// In the order of their submission, so the first is run 1.
    pub submissions: Vec<Submission>,
    pub settings: Settings,
    pub policy: PolicyName,
    pub goal: Goal,
    /// Until then things go wrong. It is 0 in a history that only tries the scheduler's own rules together.
    pub calm_from: Time,
    /// The most that the true draw may be, as a part of a limit, where the promise applies.
    pub allowed_overshoot: Option<f64>,
    low_budget: Option<Watts>,
}

pub struct Submission {
    pub at: Time,
    pub source: Source,
    pub workload: Workload,
}

impl Scenario {
    pub fn workload(&self, run: RunId) -> &Workload {
        &self.submissions[run as usize - 1].workload
    }

    pub fn task(&self, run: RunId, index: u32) -> &Task {
        &self.workload(run).tasks[index as usize]
    }

    /// The limit at `now`, if the user has `set` this budget.
    pub fn budget_at(&self, now: Time, set: Watts) -> Watts {
        match self.low_budget {
            Some(low) if (LOW_FROM..LOW_UNTIL).contains(&now) => low.min(set),
            _ => set,
        }
    }

    /// From then on, an idle cluster has no reason to leave a task waiting.
    pub fn progress_due_from(&self) -> Time {
        if self.low_budget.is_some() { self.calm_from.max(LOW_UNTIL) } else { self.calm_from }
    }
}

pub fn generate(rng: &mut Rng) -> (Scenario, Master) {
    let has_faults = rng.u8(..3) > 0;
    let hosts = hosts(rng);
    let idle = IDLE_WATTS * hosts.len() as i64;
    let is_metered = rng.bool();

    let mut submissions = vec![submission(Time(0), is_metered, rng)];
    let mut at = Time(0);
    for _ in 0..rng.usize(..3) {
        at = at + Span::whole(rng.i64(0..60));
        submissions.push(submission(at, is_metered, rng));
    }

    let low_budget = (rng.u8(..4) == 0).then(|| Watts::whole(idle + rng.i64(40..120)));
    let strategy = rng.choice([None, Some(Strategy::Auto), Some(Strategy::Extrema), Some(Strategy::ProgExtrema)]);
    let thresholds = |strategy| Powercap { strategy, high: Watts::whole(idle + 120), low: Watts::whole(idle + 40) };
    let settings = Settings {
        budget: Some(Watts::whole(idle + rng.i64(90..250))),
        schedule: low_budget.map(schedule),
        group_limits: if rng.u8(..3) == 0 { group_limits(rng) } else { GroupLimits::default() },
        trust: rng.choice([Trust::Higher, Trust::Higher, Trust::Measured, Trust::Declared]).unwrap(),
        powercap: strategy.flatten().map(thresholds),
        shedding: if rng.u8(..3) == 0 { ShedMode::All } else { ShedMode::Preemptible },
        unreachable_grace: Span::whole(rng.i64(20..90)),
        starvation: Span::whole(rng.i64(5..200)),
        shares: [("p2".into(), f64::from(rng.u8(..3)).try_into().unwrap())].into(),
        ..Settings::default()
    };
    let meters = is_metered.then(|| meters(rng));
    let overshoot = |meters: MeterModel| {
        if meters.noise == 0.0 && meters.refresh == Span::ZERO && !meters.hides_lag {
            1.001
        } else {
            1.03 + meters.noise
        }
    };
    let scenario = Scenario {
        allowed_overshoot: meters.filter(|_| settings.trust != Trust::Declared).map(overshoot),
        submissions,
        settings,
        policy: *rng.choice(PolicyName::VARIANTS).unwrap(),
        goal: rng.choice([Goal::Makespan, Goal::Energy, Goal::Turnaround]).unwrap(),
        calm_from: if has_faults { Time(300_000) } else { Time(0) },
        low_budget,
    };

    // Long tasks let projects fall behind and tasks starve. With meters they would take too many steps.
    let longest = if has_faults || is_metered { 40_000 } else { 4_000_000 };
    let mut master = Master::new(hosts, behaviors(rng.fork(), longest));
    if let Some(meters) = meters {
        master.add_meters(meters);
    }
    (scenario, master)
}

fn hosts(rng: &mut Rng) -> Vec<Host> {
    let count = rng.usize(2..=4);
    let host = |number| json!({"name": format!("n{number}"), "cpu": rng.u8(2..=4), "watts": rng.u8(80..160), "idle_watts": IDLE_WATTS, "attributes": {"rack": number / 2, "feed": number % 2}});
    let mut hosts = support::hosts((0..count).map(host).collect());
    for host in &mut hosts {
        if rng.bool() {
            host.limit = LimitSource::Advertised;
        }
    }
    hosts
}

/// Each rack and each feed has up to two hosts, and the two kinds of group overlap.
fn group_limits(rng: &mut Rng) -> GroupLimits {
    let mut limits = GroupLimits::default();
    for attribute in ["rack", "feed"] {
        for value in ["0", "1"] {
            let limit = Watts::whole(2 * IDLE_WATTS + rng.i64(50..200));
            limits.0.entry(attribute.into()).or_default().insert(value.into(), limit);
        }
    }
    limits
}

fn schedule(low: Watts) -> Schedule {
    let steps = [("00:01:30".into(), Some(low)), ("00:03:00".into(), None)];
    Schedule::new(&steps.into(), TimeZone::UTC).unwrap()
}

fn meters(rng: &mut Rng) -> MeterModel {
    MeterModel {
        lag: Span::whole(rng.choice([0, 0, 2, 5]).unwrap()),
        hides_lag: rng.u8(..4) == 0,
        noise: rng.choice([0.0, 0.0, 0.01, 0.05]).unwrap(),
        refresh: Span::whole(rng.choice([0, 0, 0, 10]).unwrap()),
        never_rests: true,
    }
}

/// The engine makes nothing of a task's variables, so the truth can be kept there.
pub fn true_watts(task: &Task) -> Watts {
    task.program.variables().get("DRAWS").map_or(task.need.watts, |watts| watts.parse().unwrap())
}

/// No launch works on one host in some clusters.
fn behaviors(mut rng: Rng, longest_ms: i64) -> impl FnMut(&Launch) -> Behavior {
    let broken_host = format!("n{}", rng.usize(..12));
    move |launch| Behavior {
        watts: true_watts(&launch.task),
        later: Vec::new(),
        runtime: Span::from_thousandths(rng.i64(100..longest_ms)),
        ending: match rng.u8(..20) {
            _ if *launch.attempt.host == broken_host => Ending::LaunchFailed,
            0 => Ending::LaunchFailed,
            1..=2 => Ending::Failed,
            _ => Ending::Finished,
        },
    }
}

fn submission(at: Time, is_metered: bool, rng: &mut Rng) -> Submission {
    let mut tasks: Vec<_> = (0..rng.usize(2..=5)).map(|position| task(position, rng)).collect();
    // In half of the workloads, one or two pairs of tasks are gangs.
    let members = rng.choice([0, 0, 2, 4]).unwrap();
    let project = format!("p{}", rng.u8(..3));
    for (position, task) in tasks.iter_mut().enumerate().take(members) {
        task["gang"] = json!(position / 2);
        task["gang_role"] = json!(rng.bool().then_some("ps"));
        task["project"] = json!(project);
        task["inst"] = json!(rng.u8(1..=2));
        task["watts"] = json!(rng.u8(10..40));
        if position != 2 {
            task["after"] = Value::Null;
        }
    }
    // Within the promise. A gang's margins may have to shrink, so its members keep to their figures.
    for task in tasks.iter_mut().skip(members).filter(|_| is_metered) {
        let factor = rng.choice([1.0, 1.0, 0.5, 1.3, 2.0]).unwrap();
        task["env"] = json!({"DRAWS": factor * task["watts"].as_f64().unwrap()});
    }
    let source = support::source(&support::workload_file(tasks.into()));
    Submission { at, workload: Workload::parse(&source).unwrap(), source }
}

fn task(position: usize, rng: &mut Rng) -> Value {
    json!({
        "name": format!("t{position}"),
        "cmd": format!("program {}", rng.u32(..)),
        "cpu": rng.u8(1..=2),
        "watts": if rng.u8(..30) == 0 { 500 } else { rng.u16(10..80) },
        "inst": rng.u8(1..=6),
        "retries": rng.u8(..3),
        "priority": u8::from(rng.u8(..4) == 0),
        "runtime": rng.bool().then(|| rng.u8(1..40)),
        "timeout": (rng.u8(..5) == 0).then(|| rng.u8(10..40)),
        "project": format!("p{}", rng.u8(..3)),
        "deadline": (rng.u8(..5) == 0).then(|| rng.u16(..400)),
        "kill_grace": rng.u8(..6),
        "at_most_once": rng.u8(..5) == 0,
        "preemptible": rng.u8(..3) == 0,
        "after": (position > 0 && rng.u8(..4) == 0).then(|| format!("t{}", rng.usize(..position))),
    })
}
