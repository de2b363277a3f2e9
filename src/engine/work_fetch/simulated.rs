//! The engine, the model master and scripted servers, in virtual time.

use std::collections::{BTreeMap, HashSet};

use crate::cluster::model::{Behavior, Master};
use crate::engine::{Ending, Engine, Event, FetchReply, Launch, Record, Run, Saved, Settings};
use crate::fetch::{ProjectPolicy, Reply, Request, ResourceKind};
use crate::placement::policies::PolicyName;
use crate::power::BudgetRequest;
use crate::units::{Time, Watts};
use crate::workload::Project;
use serde_json::{Value, json};

use crate::fixtures::{hosts, workload, workload_file};

const HOUR: i64 = 3600;

/// Gives a task without its name, or nothing if the server is down. Null is an empty reply.
type Script = Box<dyn FnMut(&str, ResourceKind, i64) -> Option<Value>>;

struct FetchSimulation {
    engine: Engine,
    master: Master,
    settings: Settings,
    script: Script,
    now: Time,
    last_run: u32,
    projects: BTreeMap<u32, Project>,
    /// Each attempt that has ended: its project, host, cores, start and end.
    done: Vec<(Project, String, f64, i64, i64)>,
    requests: Vec<(Project, i64, Request)>,
    sent: usize,
}

impl FetchSimulation {
    fn new(cluster: Value, projects: &[(&str, f64, ProjectPolicy)], budget: Option<i64>, script: Script) -> Self {
        let mut settings = Settings { budget: budget.map(Watts::whole), ..Settings::for_known_hosts() };
        for (name, share, policy) in projects {
            settings.shares.insert((*name).into(), (*share).try_into().unwrap());
            settings.fetch.projects.insert((*name).into(), policy.clone());
        }
        let behavior = |Launch { task, .. }: &Launch| Behavior {
            later: Vec::new(),
            runtime: task
                .program
                .variables()
                .get("TAKES")
                .map(|seconds| seconds.parse().unwrap())
                .or(task.runtime)
                .unwrap(),
            ending: Ending::Finished,
            watts: task.need.watts,
        };
        let mut master = Master::new(hosts(cluster), behavior);
        master.subscribe();
        let engine =
            Engine::new(settings.clone(), PolicyName::default().build(Default::default()), Saved::default(), Time(0));

        Self {
            engine,
            master,
            settings,
            script,
            now: Time(0),
            last_run: 0,
            projects: BTreeMap::new(),
            done: Vec::new(),
            requests: Vec::new(),
            sent: 0,
        }
    }

    fn next_run(&mut self, project: &Project) -> u32 {
        self.last_run += 1;
        self.projects.insert(self.last_run, project.clone());
        self.last_run
    }

    fn answer(&mut self, project: &Project, request: &Request) -> FetchReply {
        let second = self.now.0 / 1000;
        let mut tasks = Vec::new();
        if (self.script)(project, ResourceKind::Cpu, second).is_none() {
            return FetchReply::Failed(crate::text::shared("it is down"));
        }
        for (kind, want) in ResourceKind::BOTH.into_iter().filter_map(|kind| Some((kind, request.want[kind]?))) {
            let mut seconds = 0.0;
            let mut instances = 0.0;
            while seconds < want.seconds || instances < want.instances.into() {
                let Some(mut task) = (self.script)(project, kind, second).filter(Value::is_object) else { break };
                let width = task[if kind == ResourceKind::Cpu { "cpu" } else { "gpus" }].as_f64().unwrap_or(1.0);
                seconds += width * task["runtime"].as_f64().unwrap();
                instances += width;
                self.sent += 1;
                task["name"] = self.sent.to_string().into();
                tasks.push(task);
            }
        }
        let body = workload_file(tasks.into()).to_string();
        let reply =
            Reply::read(body.as_bytes(), project, &self.settings.fetch.projects[project], |_| None, |_| None).unwrap();
        let run = reply.work.map(|(_, workload)| {
            let mut run = Run::new(self.next_run(project), workload.declared(), self.now);
            run.origin = Some(project.clone());
            Box::new(run)
        });
        FetchReply::Stored { run, refused: reply.refused, retry_after: reply.retry_after, warning: None }
    }

    fn until(&mut self, second: i64) -> &mut Self {
        while self.now.0 < second * 1000 {
            self.master.advance(self.now);
            self.master.take_process_events();
            for event in self.master.take_events() {
                self.engine.handle(event, self.now);
            }
            for run in self.engine.status().completed().collect::<Vec<_>>() {
                self.engine.handle(Event::Dismiss(run), self.now);
            }
            let output = self.engine.poll(self.now);
            for record in output.records {
                if let Record::Attempt(attempt) = record
                    && let Some(ended) = attempt.ended
                {
                    let project = self.projects[&attempt.task.run].clone();
                    let cores = attempt.need.cpu.as_f64();
                    self.done.push((
                        project,
                        attempt.host.to_string(),
                        cores,
                        attempt.launched.0 / 1000,
                        ended.0 / 1000,
                    ));
                }
            }
            if output.calls.is_empty() && output.requests.is_empty() {
                self.now =
                    self.engine.deadline().into_iter().chain(self.master.deadline()).min().unwrap().max(self.now);
            }
            for call in output.calls {
                self.master.call(call);
            }
            for (project, request) in output.requests {
                let reply = self.answer(&project, &request);
                self.engine.handle(Event::Reply(project.clone(), reply), self.now);
                self.requests.push((project, self.now.0 / 1000, request));
            }
        }
        self
    }

    /// Core-seconds between two times, of one project or, given "", of all.
    fn used(&self, project: &str, from: i64, to: i64) -> f64 {
        let done = self.done.iter().filter(|done| project.is_empty() || *done.0 == *project);
        done.map(|&(_, _, cores, start, end)| cores * (end.min(to) - start.max(from)).max(0) as f64).sum()
    }

    fn asked(&self, project: &str, kind: ResourceKind) -> Vec<(i64, f64)> {
        let requests = self.requests.iter().filter(|request| *request.0 == *project);
        requests.filter_map(|(_, at, request)| Some((*at, request.want[kind]?.seconds))).collect()
    }

    fn reason(&self, project: &str) -> String {
        self.engine
            .status()
            .projects()
            .into_iter()
            .find(|status| *status.project == *project)
            .unwrap()
            .fetch
            .unwrap()
            .reason
    }
}

fn plain(names: &[(&'static str, f64)]) -> Vec<(&'static str, f64, ProjectPolicy)> {
    names.iter().map(|&(name, share)| (name, share, ProjectPolicy::default())).collect()
}

fn always(task: Value) -> Script {
    Box::new(move |_, _, _| Some(task.clone()))
}

#[test]
fn a_week_of_three_projects_with_one_down_a_third_of_the_time() {
    let shares = [("a", 100.0), ("b", 200.0), ("c", 300.0)];
    let mut rng = fastrand::Rng::with_seed(1);
    let script = move |project: &str, _, second| {
        let runtime = rng.u32(900..3600);
        let error = if project == "a" { 1.5 } else { 1.0 };
        let actual = f64::from(runtime) * error * (0.8 + 0.4 * rng.f64());
        let task = json!({"runtime": runtime, "cmd": format!("run {}", rng.u64(..)), "env": {"TAKES": actual.round()}});
        (project != "b" || second % (24 * HOUR) < 16 * HOUR).then_some(task)
    };
    let mut simulation =
        FetchSimulation::new(json!([{"name": "n", "count": 4, "cpu": 8}]), &plain(&shares), None, Box::new(script));
    simulation.until(7 * 24 * HOUR + 3 * HOUR);

    let idle = 1.0 - simulation.used("", 0, 7 * 24 * HOUR) / (32 * 7 * 24 * HOUR) as f64;
    let while_all_have_work =
        |project| (0..7).map(|day| simulation.used(project, day * 24 * HOUR, (day * 24 + 16) * HOUR)).sum::<f64>();
    let errors =
        shares.map(|(project, share)| while_all_have_work(project) / while_all_have_work("") / (share / 600.0) - 1.0);
    println!(
        "idle {:.3}%, shares off by {errors:.3?}, {} requests for {} tasks",
        100.0 * idle,
        simulation.requests.len(),
        simulation.sent
    );
    assert!(idle < 0.01 && errors.iter().all(|error| error.abs() < 0.05));

    let results =
        simulation.requests.iter().filter(|(project, at, _)| **project != *"b" || at % (24 * HOUR) < 16 * HOUR);
    let names: Vec<_> = results.flat_map(|(.., request)| &request.results).map(|result| &result.name).collect();
    assert_eq!(names.len(), HashSet::<_>::from_iter(&names).len());
    assert!((names.len()..names.len() + 5).contains(&simulation.done.len()));
}

#[test]
fn the_buffer_is_as_large_as_the_budget_leaves_room_for() {
    let mut simulation = FetchSimulation::new(
        json!([{"name": "n", "cpu": 100}]),
        &plain(&[("p", 1.0)]),
        Some(200),
        always(json!({"runtime": 60, "watts": 50})),
    );
    simulation.until(10 * HOUR);
    let asked = simulation.asked("p", ResourceKind::Cpu);
    // Before any task is known, a core is taken to draw 10 W.
    assert_eq!(asked[0], (0, 20.0 * 1800.0));
    assert!(simulation.sent - simulation.done.len() <= 4 * 32, "{}", simulation.sent - simulation.done.len());
    assert!(simulation.used("p", 0, 9 * HOUR) > 0.98 * 4.0 * (9 * HOUR) as f64);
}

#[test]
fn an_empty_server_is_asked_ever_more_rarely_while_a_backup_fills_in() {
    let script = |project: &str, _, second| {
        Some(if project == "main" && second < 2 * HOUR { json!(null) } else { json!({"runtime": 300}) })
    };
    let mut simulation = FetchSimulation::new(
        json!([{"name": "n", "cpu": 4}]),
        &plain(&[("main", 1.0), ("spare", 0.0)]),
        None,
        Box::new(script),
    );
    simulation.until(HOUR);
    assert!(simulation.reason("main").contains("it had no work"), "{}", simulation.reason("main"));
    let gaps: Vec<_> =
        simulation.asked("main", ResourceKind::Cpu).windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(gaps[0] <= 15 && (7..15).contains(&gaps.len()) && gaps.iter().all(|&gap| gap <= 600), "{gaps:?}");
    simulation.until(4 * HOUR);
    assert!(simulation.used("spare", 0, 2 * HOUR) > 0.98 * (8 * HOUR) as f64);
    assert_eq!(simulation.used("spare", 2 * HOUR + 1000, 4 * HOUR), 0.0);
}

#[test]
fn a_project_gets_its_share_beside_a_year_of_submitted_work() {
    let mut simulation = FetchSimulation::new(
        json!([{"name": "n", "cpu": 8}]),
        &plain(&[("p", 100.0)]),
        None,
        always(json!({"runtime": 300})),
    );
    let run = Run::new(
        simulation.next_run(&"default".into()),
        workload(json!([{"inst": 1_000_000, "runtime": 300}])).declared(),
        Time(0),
    );
    simulation.engine.handle(Event::Submit(Box::new(run)), Time(0));
    let part = simulation.until(12 * HOUR).used("p", 0, 11 * HOUR) / (8 * 11 * HOUR) as f64;
    assert!((0.475..0.525).contains(&part), "{part}");
}

#[test]
fn exclusions_keep_a_project_off_hosts_and_gpus_and_the_others_fill_them() {
    let cluster = json!([{"name": "old", "cpu": 4, "gpus": 2}, {"name": "new", "cpu": 4}]);
    let picky = ProjectPolicy {
        gpus: false,
        avoid: [("hostname".into(), ["old".to_owned()].into())].into(),
        ..ProjectPolicy::default()
    };
    let script = |_: &str, kind, _| Some(json!({"runtime": 300, "gpus": u8::from(kind == ResourceKind::Gpu)}));
    let mut simulation = FetchSimulation::new(
        cluster,
        &[("picky", 1000.0, picky), ("any", 1.0, ProjectPolicy::default())],
        None,
        Box::new(script),
    );
    simulation.until(6 * HOUR);
    assert!(simulation.done.iter().all(|(project, host, ..)| **project == *"any" || host == "new"));
    assert!(
        simulation.asked("picky", ResourceKind::Gpu).is_empty()
            && !simulation.asked("any", ResourceKind::Gpu).is_empty()
    );
    assert!(simulation.used("", 0, 5 * HOUR) > 0.98 * (8 * 5 * HOUR) as f64, "{}", simulation.used("", 0, 5 * HOUR));
    assert!(simulation.sent - simulation.done.len() < 100, "{}", simulation.sent - simulation.done.len());
}

#[test]
fn a_server_that_sends_a_trickle_or_tasks_that_fit_nowhere_does_not_keep_the_others_from_being_asked() {
    for poor in [json!({"runtime": 1, "cpu": 0.01}), json!({"runtime": 600, "cpu": 64})] {
        let mut calls = 0;
        let script = move |project: &str, _, _| {
            calls += u32::from(project == "poor");
            // The first call of a request only asks whether the server is up.
            Some(if project != "poor" {
                json!({"runtime": 600})
            } else if calls % 3 == 2 {
                poor.clone()
            } else {
                json!(null)
            })
        };
        let mut simulation = FetchSimulation::new(
            json!([{"name": "n", "cpu": 4}]),
            &plain(&[("poor", 9.0), ("rich", 1.0)]),
            None,
            Box::new(script),
        );
        assert!(
            simulation.until(2 * HOUR).used("rich", 0, HOUR) > 0.9 * (4 * HOUR) as f64,
            "{}",
            simulation.used("rich", 0, HOUR)
        );
    }
}

#[test]
fn work_that_a_lowered_budget_cannot_start_fills_no_buffer() {
    let mut simulation = FetchSimulation::new(
        json!([{"name": "n", "cpu": 4}]),
        &plain(&[("p", 1.0)]),
        Some(100),
        always(json!({"runtime": 300})),
    );
    let run = Run::new(
        simulation.next_run(&"default".into()),
        workload(json!([{"inst": 99, "watts": 60, "runtime": 9999}])).declared(),
        Time(0),
    );
    simulation
        .engine
        .handle(Event::Budget(BudgetRequest { watts: Some(Watts::whole(40)), ..BudgetRequest::default() }), Time(0));
    simulation.engine.handle(Event::Submit(Box::new(run)), Time(0));
    assert!(simulation.until(6 * HOUR).used("p", 0, 5 * HOUR) > 0.98 * (4 * 5 * HOUR) as f64);
}

#[test]
fn work_that_cannot_fill_the_hosts_is_not_fetched_without_end() {
    let cluster = json!([{"name": "small", "cpu": 1}, {"name": "large", "cpu": 9}]);
    let mut simulation =
        FetchSimulation::new(cluster, &plain(&[("p", 1.0)]), None, always(json!({"runtime": 600, "host": "small"})));
    simulation.until(6 * HOUR);
    assert!(simulation.sent - simulation.done.len() <= 61, "{}", simulation.sent - simulation.done.len());
}
