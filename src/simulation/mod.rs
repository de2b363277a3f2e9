//! A whole run in virtual time: the production engine against the model master.

mod arrivals;
mod recording;
mod truth;
mod watchdog;

use std::rc::Rc;

use foldhash::HashMap;

use self::arrivals::Arrivals;
use self::recording::Recording;
use self::truth::TrueLimits;
use self::watchdog::Watchdog;
use crate::cluster::model::{Behavior, Master, MeterModel};
use crate::engine::{Ending, Engine, Event, Launch, Learned, Message, Saved, Settings};
use crate::history::{History, Outcomes};
use crate::host::Host;
use crate::placement::Policy;
use crate::power::Signals;
use crate::units::{ClockOffset, Span, Time};
use crate::workload::{RunId, Workload};

const RUN: RunId = 1;

/// Where a simulated run takes place.
#[derive(Debug, Clone)]
pub struct Trial {
    /// The cluster.
    pub hosts: Vec<Host>,
    /// The limits and rules.
    pub settings: Settings,
    /// What the engine starts out knowing.
    pub learned: Learned,
    /// How the hosts' meters behave.
    pub meters: MeterModel,
    /// What the wall clock shows at the start.
    pub starts_at: Time,
    /// Prices and carbon intensity, all of which the engine knows from the start.
    pub signals: Signals,
}

impl Trial {
    /// With no budget, nothing learned, and exact meters.
    pub fn on(hosts: Vec<Host>) -> Self {
        Self {
            hosts,
            settings: Settings::for_known_hosts(),
            learned: Learned::default(),
            meters: MeterModel::default(),
            starts_at: Time::default(),
            signals: Signals::default(),
        }
    }

    /// Without any of these, readings could only repeat what is declared, and the hosts are given no meters.
    fn needs_meters(&self, workload: &Workload) -> bool {
        self.meters != MeterModel::default()
            || self.settings.has_shared_limit()
            || self.settings.powercap.is_some()
            || !self.learned.watts.is_empty()
            || workload.actual().iter().any(|actual| actual.watts.is_some())
    }
}

/// A simulated run that is over.
pub struct Simulation<'a> {
    outcomes: Outcomes,
    recording: Recording<'a>,
    ended: Time,
    /// Its polls and events.
    pub(crate) steps: usize,
}

impl<'a> Simulation<'a> {
    /// Plays a workload to its end. A task with no runtime takes none: [`Workload::parse_for_simulation`] refuses it.
    ///
    /// If tasks wait and nothing starts, it stops, and its history gives an error.
    pub fn run(workload: &'a Workload, trial: Trial, policy: Box<dyn Policy>, mut tell: impl FnMut(Message)) -> Self {
        let has_meters = trial.needs_meters(workload);
        Self::run_within(workload, trial, policy, &mut tell, has_meters, usize::MAX)
    }

    /// The same, but it stops after `max_steps` polls and events.
    pub(crate) fn run_within(
        workload: &'a Workload,
        trial: Trial,
        policy: Box<dyn Policy>,
        tell: &mut dyn FnMut(Message),
        has_meters: bool,
        max_steps: usize,
    ) -> Self {
        let mut watchdog = Watchdog::new(&trial.settings, &trial.hosts, max_steps);
        let Trial { hosts, settings, learned, meters, starts_at, signals } = trial;
        let arrivals = Rc::new(Arrivals::of(workload));
        let behavior = behavior(workload, &hosts, arrivals.clone());
        let limits = has_meters.then(|| TrueLimits::new(&hosts, &settings.group_limits));
        let mut master = Master::new(hosts, behavior);
        if has_meters {
            master.add_meters(meters);
        }
        let mut now = Time::default();
        let clock_offset = ClockOffset(starts_at.0);
        let mut recording = Recording::new(RUN, workload, clock_offset, signals.clone());
        let mut engine = Engine::new(settings, policy, Saved { clock_offset, signals, ..Saved::default() }, now);
        let mut outcomes = Outcomes::default();
        let mut next_run = RUN;

        master.subscribe();
        let mut ended = None;
        while ended.is_some() || watchdog.sees_progress(engine.status(), now) {
            while arrivals.time_of(next_run).is_some_and(|at| at <= now) {
                engine.handle(Event::Submit(Box::new(arrivals.run(next_run, workload, &learned))), now);
                next_run += 1;
            }
            master.advance(now);
            master.take_process_events();
            let events = master.take_events();
            watchdog.steps += 1 + events.len();
            for event in events {
                engine.handle(event, now);
            }
            let output = engine.poll(now);
            for record in output.records {
                recording.add(record, &arrivals);
            }
            if engine.status().runs().next().is_none() {
                // Levels are recorded for runs, and the budget changes between them too.
                recording.add_level(engine.status().power_level());
            }
            for notice in output.notices {
                tell(notice);
            }
            if !output.calls.is_empty() {
                for call in output.calls {
                    master.call(call);
                }
                continue;
            }
            let complete: Vec<_> = engine.status().completed().collect();
            let is_over = arrivals.time_of(next_run).is_none() && complete.len() == engine.status().runs().count();
            if ended.is_none() && is_over {
                ended = Some(now);
                master.wake_meters();
            } else if ended.is_none() && !complete.is_empty() {
                for run in complete {
                    outcomes.add(Outcomes::of(engine.status(), run));
                    engine.handle(Event::Dismiss(run), now);
                }
                continue;
            }
            // The last readings come after the end.
            let is_wanted = |&next: &Time| ended.is_none_or(|ended| next <= ended + meters.lag + Span::whole(1));
            match [engine.deadline(), master.deadline(), arrivals.time_of(next_run)]
                .into_iter()
                .flatten()
                .min()
                .filter(is_wanted)
            {
                Some(next) => now = now.max(next),
                None => break,
            }
        }
        let stall = ended.is_none().then(|| watchdog.stall(engine.status()));
        for (run, _) in engine.status().runs() {
            outcomes.add(Outcomes::of(engine.status(), run));
        }
        let ended = ended.unwrap_or(now);
        let truth =
            limits.zip(master.take_truth()).map(|(limits, draws)| limits.judge(&draws, recording.levels(), ended));
        recording.finish(truth, stall);
        Self { outcomes, recording, ended, steps: watchdog.steps }
    }

    /// What happened in it.
    pub fn history(&self) -> History<'_> {
        self.recording.history(self.outcomes.clone(), self.ended)
    }
}

/// What each launch really does. This is the only place where the engine's tasks meet their `actual` figures.
fn behavior(workload: &Workload, hosts: &[Host], arrivals: Rc<Arrivals>) -> impl FnMut(&Launch) -> Behavior + use<> {
    let actual = workload.actual().to_vec();
    let classes: HashMap<_, _> =
        hosts.iter().filter_map(|host| Some((host.id.clone(), host.class()?.to_owned()))).collect();
    move |Launch { task, attempt, .. }| {
        let actual = actual.get(arrivals.position_of(attempt.task) as usize).cloned().unwrap_or_default();
        let phases = actual.watts.as_deref().unwrap_or_default();
        let mut after = Span::ZERO;
        let later = phases.windows(2).map(|pair| {
            after += pair[0].length;
            (after, pair[1].watts)
        });
        let class = if task.class_watts.is_empty() { None } else { classes.get(&attempt.host).map(String::as_str) };
        Behavior {
            runtime: actual.runtime.or(task.runtime).unwrap_or_default(),
            ending: Ending::Finished,
            watts: phases.first().map_or(task.watts_on(class).0, |first| first.watts),
            later: later.collect(),
        }
    }
}
