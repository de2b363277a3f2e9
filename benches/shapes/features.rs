//! The features that a workload can have, and the files for any combination of them.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::program::Folder;

pub const TASKS_PER_HOST: usize = 100;
const HOSTS_PER_RACK: usize = 5;

/// Features combine with `+`.
pub const SHAPES: &str = "host near avoid rack classes gpus gangs deadlines projects priorities graph later sweeps wrong phases \
    schedule limits wrong+caps noise gauge sleep cost turnaround energy max-min most-cores switching report \
    gangs+rack gangs+deadlines gangs+schedule gangs+limits projects+priorities projects+deadlines projects+graph \
    limits+wrong sleep+cost sleep+gangs sleep+gangs+rack gangs+near gangs+wrong week+caps week+noise";

/// These mean nothing without the hosts and limits of the folder.
pub const NEED_HOSTS: [&str; 6] = ["host", "near", "rack", "gpus", "limits", "schedule"];

fn host_name(number: usize) -> String {
    format!("n{number:05}")
}

/// What a feature adds to task `number` of `count`.
fn keys(feature: &str, number: usize, count: usize, watts: u32, rng: &mut Rng) -> Value {
    let hosts = count / TASKS_PER_HOST;
    let mut some_hosts = |count| (0..count).map(|_| host_name(rng.usize(..hosts))).collect::<Vec<_>>();
    // It gives the same figures to all members of a gang.
    let mut group = Rng::with_seed(number as u64 / 4);
    match feature {
        "host" => json!({"host": some_hosts(1)[0]}),
        "near" => json!({"constraints": {"hostname": some_hosts(3)}}),
        "avoid" => json!({"avoid": {"hostname": some_hosts(2)}}),
        "rack" => json!({"constraints": {"rack": format!("r{}", group.usize(..hosts) / HOSTS_PER_RACK)}}),
        "classes" => json!({"class_to_watts": {"c0": watts / 2, "c1": watts + 10}}),
        "gpus" => json!({"gpus": u8::from(rng.u8(..10) == 0)}),
        "gangs" => json!({"gang": format!("g{}", number / 4)}),
        "deadlines" => json!({"deadline": group.u32(3600..40_000)}),
        "projects" => json!({"project": format!("p{}", group.usize(..hosts))}),
        "priorities" => json!({"priority": rng.u8(..100)}),
        "graph" if number > count / 10 => {
            let earlier = [0; 3].map(|_| format!("t{}", rng.usize(..number - count / 20)));
            json!({"after": earlier})
        }
        "later" => json!({"not_before": rng.u32(..20_000)}),
        "sweeps" => {
            json!({"cmd": format!("true {number} {{x}}"), "each": {"x": [number]}, "stdout": format!("out/{number}")})
        }
        "wrong" => json!({"actual": {"watts": watts * rng.u32(80..160) / 100}}),
        "phases" => json!({"actual": {"watts": [{"for": 30, "watts": watts / 2}, {"watts": watts}]}}),
        "tiny" => json!({"cpu": 0.1, "ram": 1}),
        // Twenty times as long, so that the run takes a week.
        "week" => json!({"runtime": 20 * rng.u32(60..3600)}),
        _ => json!({}),
    }
}

/// The flags for `plan` and `simulate`, and those that only `simulate` takes.
pub fn flags(feature: &str) -> (&'static str, &'static str) {
    match feature {
        "caps" => ("", "--powercap auto"),
        "noise" => ("", "--meter-noise 3% --meter-lag 2s"),
        "gauge" => ("", "--meter-refresh 10s"),
        "sleep" => ("", "--sleep"),
        "report" => ("", "--report report.html"),
        "cost" => ("--goal cost", ""),
        "turnaround" => ("--goal turnaround", ""),
        "energy" => ("--goal energy", ""),
        "max-min" => ("--policy max-min", ""),
        "most-cores" => ("--policy most-cores", ""),
        "switching" => ("--policy switching", ""),
        _ => ("", ""),
    }
}

fn settings(features: &[&str], hosts: usize) -> String {
    let of_feature = |feature: &&str| match *feature {
        "schedule" => format!(
            "[budget_schedule]\n'02:00' = {}\n'08:00' = {}\n'20:00' = {}\n",
            250 * hosts,
            130 * hosts,
            380 * hosts
        ),
        "limits" => format!("[limits.rack]\n'*' = {}\n", 370 * HOSTS_PER_RACK),
        "cost" => "[tariff]\n'07:00' = 0.4\n'11:00' = 0.1\n'16:00' = 0.5\n'22:00' = 0.2\n".into(),
        _ => String::new(),
    };
    format!("power_budget = {}\n{}", 380 * hosts, features.iter().map(of_feature).collect::<String>())
}

/// A folder with `count` distinct tasks in `w.json`, their hosts in `c.json`, and a budget.
pub fn folder(features: &[&str], count: usize) -> Folder {
    let mut rng = Rng::with_seed(count as u64);
    // Features draw from their own, so that the tasks' sizes are those of plain ones.
    let mut extras = Rng::with_seed(0);
    let task = |number| {
        let watts = rng.u32(10..90);
        let mut task = json!({"name": format!("t{number}"), "cmd": format!("true {number}"), "cpu": 1 << rng.u8(..4),
            "ram": rng.u16(256..16_000), "watts": watts, "runtime": rng.u16(60..3600)});
        for feature in features {
            let keys = keys(feature, number, count, watts, &mut extras);
            task.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        }
        task
    };
    let host = |number| {
        json!({"name": host_name(number), "cpu": 32, "ram": "128GiB", "watts": 400, "idle_watts": 80, "gpus": 4 * usize::from(number % 4 == 0 && features.contains(&"gpus")),
            "attributes": {"rack": format!("r{}", number / HOSTS_PER_RACK), "class": format!("c{}", if features.contains(&"classes") { number % 3 } else { 0 })}})
    };
    let hosts = count / TASKS_PER_HOST;
    let folder = Folder::new();
    folder.write("w.json", (0..count).map(task).collect::<Value>().to_string());
    folder.write("c.json", json!({"hosts": (0..hosts).map(host).collect::<Value>()}).to_string());
    folder.write("limits.toml", settings(features, hosts));
    folder
}
