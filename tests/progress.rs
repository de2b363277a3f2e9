//! A run comes to its end, or a simulation says that it cannot.

mod support;

use serde_json::json;
use wattpack::placement::policies::{PolicyName, Tuning};
use wattpack::placement::{Outlook, Policy, Round};
use wattpack::simulation::{Simulation, Trial};
use wattpack::units::{Span, Watts};

/// Room can be reserved for the gang, for a starving task and for either project, all at once.
#[test]
fn a_gang_and_two_projects_never_wait_for_each_other() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let hosts = rng.u8(2..=3);
        let mut task = |number: usize| {
            let is_gang = number == 0;
            json!({
                "name": format!("t{number}"),
                "cmd": number,
                "gang": is_gang.then_some("g"),
                "project": rng.choice(["a", "b"]),
                "inst": if is_gang { hosts } else { rng.u8(1..=2) },
                "cpu": rng.u8(3..=4),
                "watts": rng.u8(10..=40),
                "runtime": rng.choice([1, 500, 4000, 20_000]),
                "deadline": (!is_gang && rng.bool()).then_some(20_000),
                "after": (number > 1 && rng.bool()).then_some("t1"),
            })
        };
        let tasks: serde_json::Value = (0..4).map(&mut task).collect();
        let workload = support::workload(tasks);
        let mut trial = Trial::on(support::hosts(json!([{"name": "n", "count": hosts, "cpu": 4}])));
        trial.settings.budget = rng.bool().then_some(Watts::whole(170));
        let simulation = Simulation::run(&workload, trial, PolicyName::default().build(Tuning::default()), drop);
        assert_eq!(u64::from(simulation.history().counts().finished), workload.instances(), "seed {seed}");
    }
}

struct PlacesNothing;

impl Policy for PlacesNothing {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        vec![0.0; outlook.entries.len()]
    }

    fn place(&mut self, _: &mut Round<'_, '_>) {}
}

#[test]
fn a_simulation_that_makes_no_progress_ends_with_an_error() {
    let workload = support::workload(json!([{"name": "t",  "runtime": 1}]));
    let mut trial = Trial::on(support::hosts(json!([{"name": "n", "cpu": 4}])));
    // A starving task would start whatever the policy does.
    trial.settings.starvation = Span::whole(1_000_000);
    let error = Simulation::run(&workload, trial, Box::new(PlacesNothing), drop).history().totals().unwrap_err();
    assert!(error.to_string().contains("makes no progress") && error.to_string().contains("\"t\""), "{error}");
}
