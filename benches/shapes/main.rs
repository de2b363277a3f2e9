//! Every feature, and some combinations, against plain tasks in the same run: through `plan`, `simulate` and the API, each
//! at two sizes. Arguments choose shapes and interfaces, as in `cargo bench --bench shapes -- simulate gangs+rack`.

mod features;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::Stdio;
use std::time::{Duration, Instant};

use support::program::Folder;
use support::service::Service;

/// A shape should take at most this many times as long as plain tasks. It is stopped at the second figure.
const TARGET: f64 = 5.0;
const PATIENCE: f64 = 12.0;
/// The larger size is ten times this.
const INTERFACES: [(&str, usize); 3] = [("plan", 10_000), ("simulate", 1_200), ("api", 5_000)];

/// In seconds. It is infinite for a command that has been stopped at the `limit`.
fn time_command(folder: &Folder, line: &str, limit: f64) -> f64 {
    let errors = std::fs::File::create(folder.path("errors")).unwrap();
    let began = Instant::now();
    let mut child = folder.command(line).stdout(Stdio::null()).stderr(errors).spawn().unwrap();
    while began.elapsed().as_secs_f64() < limit {
        if let Some(status) = child.try_wait().unwrap() {
            // 1 is for tasks that are late or can never fit.
            assert!(matches!(status.code(), Some(0 | 1)), "{line}: {}", folder.read("errors"));
            return began.elapsed().as_secs_f64();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    f64::INFINITY
}

/// Submits a run, looks into it, steers it and cancels it. The one host is drained, so nothing is launched.
fn time_api(folder: &Folder) -> f64 {
    let service = Service::start(folder, "");
    let host = service.get("hosts")["hosts"][0]["host"].as_str().unwrap().to_owned();
    let call = |line: &str, body: &str| {
        let (status, reply) = service.call(line, &[], body);
        assert!(status < 300, "{line}: {reply}");
    };
    call(&format!("POST /api/v1/hosts/drain?host={host}"), "");
    let workload = folder.read("w.json");
    let began = Instant::now();
    call("POST /api/v1/runs", &workload);
    for path in ["", "/tasks", "/status", "/why?task=t999"] {
        call(&format!("GET /api/v1/runs/1{path}"), "");
    }
    for path in ["/api/v1/hosts", "/api/v1/projects", "/api/v1/budget", "/metrics"] {
        call(&format!("GET {path}"), "");
    }
    for verb in ["hold", "priority?priority=1", "release", "cancel"] {
        call(&format!("POST /api/v1/runs/1/{verb}"), "");
    }
    for path in ["runs/1/summary", "runs/1/report", "usage"] {
        call(&format!("GET /api/v1/{path}"), "");
    }
    began.elapsed().as_secs_f64()
}

/// `None` if the interface does not take the shape.
fn time(interface: &str, shape: &str, count: usize, limit: f64) -> Option<f64> {
    let features: Vec<_> = shape.split('+').chain((interface == "api").then_some("tiny")).collect();
    let (common, own): (Vec<_>, Vec<_>) = features.iter().map(|feature| features::flags(feature)).unzip();
    let (common, own) = (common.join(" "), own.join(" "));
    let is_taken = match interface {
        // The service has only this machine.
        "api" => {
            (common.trim(), own.trim()) == ("", "")
                && !features.iter().any(|feature| features::NEED_HOSTS.contains(feature))
        }
        "plan" => own.trim().is_empty(),
        _ => true,
    };
    let folder = is_taken.then(|| features::folder(&features, count))?;
    let line = format!("{interface} w.json --cluster c.json --config limits.toml --json {common} {own}");
    Some(if interface == "api" { time_api(&folder) } else { time_command(&folder, &line, limit) })
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let is_interface = |word: &&str| INTERFACES.iter().any(|(name, _)| name == word);
    let (interfaces, mut shapes): (Vec<_>, Vec<_>) = words.iter().map(String::as_str).partition(is_interface);
    if shapes.is_empty() {
        shapes.extend(features::SHAPES.split_whitespace());
    }
    for (interface, small) in
        INTERFACES.into_iter().filter(|(name, _)| interfaces.is_empty() || interfaces.contains(name))
    {
        let sizes = [small, 10 * small];
        let plain = sizes.map(|count| {
            let mut times = [0; 3].map(|_| time(interface, "plain", count, f64::INFINITY).unwrap());
            times.sort_by(f64::total_cmp);
            times[1]
        });
        println!("\n{interface:<22}{:>9}{:>9}   growth", sizes[0], sizes[1]);
        println!("{:<22}{:>7.2} s{:>7.2} s{:>8.0}x", "plain", plain[0], plain[1], plain[1] / plain[0]);
        for shape in &shapes {
            let times = [0, 1].map(|size| time(interface, shape, sizes[size], PATIENCE * plain[size]));
            let [Some(small), Some(large)] = times else { continue };
            let ratios = [small / plain[0], large / plain[1]];
            let verdict = if ratios.iter().any(|&ratio| ratio > TARGET) { "   slow" } else { "" };
            println!("{shape:<22}{:>8.1}x{:>8.1}x{:>8.0}x{verdict}", ratios[0], ratios[1], large / small);
        }
    }
}
