//! The forecast and the choice, with BOINC's worked example.

use crate::fetch::choice::priorities;
use crate::fetch::{
    Amount, ByKind, Candidate, FetchSettings, Forecast, HostPool, QueuedJob, ResourceKind, Saturation, Verdict, choose,
};
use crate::units::Span;

const FOUR_CORES: ByKind<f64> = ByKind([4.0, 0.0]);

fn plan() -> FetchSettings {
    FetchSettings { min_buffer: Span::whole(1800), max_buffer: Span::whole(3600), ..FetchSettings::default() }
}

fn job(lane: usize, seconds: i64, count: u32) -> QueuedJob {
    QueuedJob { lane, width: 1.0, runtime: Span::whole(seconds), count }
}

fn pool(instances: f64, admits: &[bool]) -> HostPool {
    HostPool { instances, running: Vec::new(), admits: admits.to_vec() }
}

fn on_four_cores(jobs: &[QueuedJob]) -> Saturation {
    Forecast::play(vec![pool(4.0, &[true])], jobs.to_vec(), plan().max_buffer).outlook(None)
}

fn project(share: f64, recent_use: f64, jobs: &[QueuedJob], outlook: Saturation) -> Candidate {
    let queued = jobs.iter().map(|job| job.runtime.as_f64() * f64::from(job.count)).sum();
    Candidate {
        share: share.try_into().unwrap(),
        recent_use,
        queued: ByKind([queued, 0.0]),
        needed: ByKind([jobs.iter().map(|job| f64::from(job.count)).sum(), 0.0]),
        outlook: ByKind([outlook, Saturation::default()]),
        correction: 1.0,
        ..Candidate::default()
    }
}

fn for_cores(candidates: &[Candidate]) -> Vec<Verdict> {
    choose(candidates, FOUR_CORES, &plan()).into_iter().map(|verdicts| verdicts[ResourceKind::Cpu]).collect()
}

fn short(seconds: f64, instances: u32) -> Verdict {
    Verdict::Short(Amount { seconds, instances })
}

#[test]
fn boincs_example() {
    let jobs = [1200, 1800, 3000, 600, 900].map(|seconds| job(0, seconds, 1));
    let outlook = on_four_cores(&jobs);
    assert_eq!(outlook, Saturation { instances: 4.0, idle: 0.0, saturated: Span::whole(1200), shortfall: 6900.0 });
    let rounded = |projects: &[Candidate]| {
        priorities(projects, FOUR_CORES, &plan()).iter().map(|priority| format!("{priority:.4}")).collect::<Vec<_>>()
    };
    assert_eq!(
        rounded(&[project(100.0, 40.0, &[], outlook), project(300.0, 60.0, &[], outlook)]),
        ["-1.6000", "-0.8000"]
    );
    let projects = [project(100.0, 40.0, &jobs[3..], outlook), project(300.0, 60.0, &jobs[..3], outlook)];
    assert_eq!(rounded(&projects), ["-1.7042", "-1.2167"]);
    assert_eq!(for_cores(&projects), [Verdict::Outranked, short(6900.0, 0)]);
}

#[test]
fn saturation_ends_at_the_first_gap_and_millions_of_short_instances_are_played_in_steps() {
    assert_eq!(on_four_cores(&[job(0, 3600, 3)]).saturated, Span::ZERO);
    let Saturation { saturated, shortfall, .. } =
        on_four_cores(&[QueuedJob { runtime: Span::from_thousandths(1), ..job(0, 0, 8_000_000) }]);
    assert!((saturated.as_f64() - 2000.0).abs() < 4.0 && (shortfall - 6400.0).abs() < 1.0, "{saturated} {shortfall}");
}

#[test]
fn a_backup_is_asked_only_for_what_stands_idle_and_never_before_a_tiny_share() {
    let idle = on_four_cores(&[job(0, 99, 1)]);
    let low = on_four_cores(&[job(0, 99, 4)]);
    let backup = |outlook| project(0.0, 0.0, &[], outlook);
    assert_eq!(for_cores(&[backup(low)]), [Verdict::BackupNotNeeded]);
    assert_eq!(for_cores(&[backup(idle)]), [short(1.0, 3)]);
    let barred = Candidate { bar: ByKind([Some(Verdict::NoNewWork); 2]), ..project(1e9, 0.0, &[], idle) };
    assert_eq!(for_cores(&[backup(idle), project(0.001, 1.0, &[], idle), barred])[0], Verdict::Outranked);
}

#[test]
fn devices_that_exclusions_leave_idle_are_filled_by_a_project_that_may_use_them() {
    let pools = vec![pool(3.0, &[true, true]), pool(1.0, &[false, true])];
    let jobs = [job(0, 3600, 3)];
    let forecast = Forecast::play(pools, jobs.to_vec(), plan().max_buffer);
    let projects =
        [project(100.0, 0.0, &jobs, forecast.outlook(Some(0))), project(1.0, 9.0, &[], forecast.outlook(Some(1)))];
    assert_eq!(for_cores(&projects), [Verdict::Covered(Span::whole(3600)), short(3600.0, 1)]);
}

#[test]
fn a_report_carries_a_top_up_unless_a_better_project_could_give_it() {
    let outlook = on_four_cores(&[job(0, 3000, 4)]);
    let [better, worse] = [1.0, 9.0].map(|used| project(100.0, used, &[job(0, 3000, 2)], outlook));
    let reporting = |project: &Candidate| Candidate { reporting: true, ..project.clone() };
    let covered = Verdict::Covered(Span::whole(3000));
    assert_eq!(for_cores(&[better.clone(), reporting(&worse)]), [covered; 2]);
    assert_eq!(
        for_cores(&[reporting(&better), worse]),
        [Verdict::ToppedUp(Amount { seconds: 2400.0, instances: 0 }), covered]
    );
}

#[test]
fn a_project_whose_runtimes_are_far_out_is_asked_for_less() {
    let asked = |correction| for_cores(&[Candidate { correction, ..project(1.0, 0.0, &[], on_four_cores(&[])) }])[0];
    assert_eq!([1.0, 2.0, 90.0, 0.01].map(asked), [short(14_400.0, 4), short(7200.0, 4), short(1.0, 4), short(1.0, 4)]);
}
