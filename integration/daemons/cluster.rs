//! A throw-away cluster of real Mesos daemons on loopback, which a test may kill and restart.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::master::{list, request};
use crate::support::program::eventually;

pub struct Plan<'a> {
    pub masters: usize,
    pub agents: usize,
    pub resources: &'a str,
    pub attributes: &'a str,
    /// For every daemon.
    pub variables: &'a [(&'a str, &'a str)],
}

pub const USUAL: Plan<'static> =
    Plan { masters: 1, agents: 2, resources: "cpus:4;mem:4096;watts:200", attributes: "idle_watts:50", variables: &[] };

pub struct Cluster {
    folder: TempDir,
    /// What to give `--master`.
    pub url: String,
    pub masters: Vec<String>,
    commands: BTreeMap<String, Command>,
    daemons: BTreeMap<String, Child>,
}

static NEXT_TASK_PORT: AtomicU16 = AtomicU16::new(27_000);

/// From below the range that Linux hands out, so that no connection takes it in the meantime.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(21_000);
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.take(5000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Cluster {
    /// Daemons are called `master-1`, `agent-1` and so on.
    pub fn start(plan: Plan<'_>) -> Self {
        let programs = std::env::var("MESOS_BIN").expect("set MESOS_BIN to the folder of mesos-master and mesos-agent");
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        let root = folder.path().display().to_string();
        let mut commands = BTreeMap::new();
        let ports: Vec<_> = (0..plan.masters).map(|_| free_port()).collect();
        let masters: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let mut url = masters[0].clone();
        let mut election = Vec::new();
        if plan.masters > 1 {
            let port = free_port();
            commands.insert("zookeeper".into(), zookeeper(&root, port));
            url = format!("zk://127.0.0.1:{port}/mesos");
            election = vec![format!("--zk={url}"), format!("--quorum={}", plan.masters / 2 + 1)];
        }
        let mut add = |kind: &str, number: usize, flags: Vec<String>| {
            let mut command = Command::new(format!("{programs}/mesos-{kind}"));
            command.args(flags).arg("--ip=127.0.0.1").arg(format!("--work_dir={root}/{kind}-{number}"));
            command.env("MESOS_ALLOCATION_INTERVAL", "100ms").env("MESOS_REGISTRATION_BACKOFF_FACTOR", "100ms");
            command
                .env("MESOS_LAUNCHER", "posix")
                .env("MESOS_SYSTEMD_ENABLE_SUPPORT", "false")
                .envs(plan.variables.to_vec());
            commands.insert(format!("{kind}-{number}"), command);
        };
        for (number, port) in (1..).zip(ports) {
            add(
                "master",
                number,
                [vec![format!("--port={port}"), "--hostname=127.0.0.1".into()], election.clone()].concat(),
            );
        }
        for number in 1..=plan.agents {
            let first_port = NEXT_TASK_PORT.fetch_add(20, Ordering::Relaxed);
            let flags = vec![
                format!("--port={}", free_port()),
                format!("--hostname=agent-{number}"),
                format!("--master={url}"),
                // The agents share this machine with each other and with tasks that wattpack runs itself.
                format!("--resources={};ports:[{1}-{2}]", plan.resources, first_port, first_port + 19),
                format!("--attributes={}", plan.attributes),
                format!("--runtime_dir={root}/run-{number}"),
            ];
            add("agent", number, flags);
        }
        let mut cluster = Self { folder, url, masters, commands, daemons: BTreeMap::new() };
        for name in cluster.commands.keys().cloned().collect::<Vec<_>>().iter() {
            cluster.launch(name);
        }
        eventually("all agents join", || list(&cluster.state()["slaves"]).len() == plan.agents);
        cluster
    }

    /// A master votes only once its copy of the registry has caught up. If the leader goes before that, the rest are no
    /// quorum, and none of them ever leads.
    pub fn await_all_masters_voting(&self) {
        let votes =
            |master| request(&format!("http://{master}/metrics/snapshot"), None)["registrar/log/recovered"] == 1.0;
        eventually("all masters vote", || self.masters.iter().all(votes));
    }

    pub fn launch(&mut self, name: &str) {
        let log =
            File::options().create(true).append(true).open(self.folder.path().join(format!("{name}.log"))).unwrap();
        let command = self.commands.get_mut(name).unwrap().stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        self.daemons.insert(name.into(), command.spawn().unwrap());
    }

    pub fn kill(&mut self, name: &str) {
        let mut daemon = self.daemons.remove(name).unwrap();
        daemon.kill().unwrap();
        daemon.wait().unwrap();
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        kill_process(Pid::from_child(&self.daemons[name]), signal).unwrap();
    }

    /// The leader's, or null while there is none.
    pub fn state(&self) -> Value {
        let states = self.masters.iter().map(|master| request(&format!("http://{master}/state"), None));
        states.into_iter().find(Value::is_object).unwrap_or_default()
    }

    pub fn leader(&self) -> String {
        let pid = self.state()["pid"].as_str().unwrap().to_owned();
        format!("master-{}", 1 + self.masters.iter().position(|master| pid.ends_with(master)).unwrap())
    }

    pub fn post(&self, path: &str, body: &str) {
        request(&format!("http://{}/{path}", self.masters[0]), Some(body));
    }

    /// The sum of the master's metrics whose names end in `suffix`.
    pub fn metric(&self, suffix: &str) -> f64 {
        let metrics = request(&format!("http://{}/metrics/snapshot", self.masters[0]), None);
        let named = metrics.as_object().unwrap().iter().filter(|(name, _)| name.ends_with(suffix));
        named.map(|(_, value)| value.as_f64().unwrap()).reduce(|a, b| a + b).expect("there is no such metric")
    }

    /// How many frameworks have ever registered, and how many still are.
    pub fn frameworks(&self) -> (usize, usize) {
        let state = self.state();
        let [ended, live] = ["completed_frameworks", "frameworks"].map(|key| list(&state[key]).len());
        (ended + live, live)
    }
}

fn zookeeper(root: &str, port: u16) -> Command {
    let jar = std::env::var("ZOOKEEPER_JAR").unwrap_or_else(|_| "/usr/share/java/zookeeper.jar".into());
    let settings =
        [format!("clientPort={port}"), format!("dataDir={root}/zookeeper"), "clientPortAddress=127.0.0.1".into()];
    fs::write(format!("{root}/zoo.cfg"), settings.join("\n") + "\ntickTime=1000\nadmin.enableServer=false\n").unwrap();
    let mut command = Command::new("java");
    command.args(["-cp", &jar, "org.apache.zookeeper.server.ZooKeeperServerMain", &format!("{root}/zoo.cfg")]);
    command
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for name in self.daemons.keys().cloned().collect::<Vec<_>>().iter() {
            self.kill(name);
        }
        for name in self.commands.keys().filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(self.folder.path().join(format!("{name}.log"))).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("HTTP ")).collect();
            eprintln!("{name} last said:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
        // Executors and tasks outlive their agent. Ours are those with a sandbox in our folder.
        let mark = format!("MESOS_DIRECTORY={}/", self.folder.path().display());
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let ours =
                fs::read(process.path().join("environ")).is_ok_and(|env| String::from_utf8_lossy(&env).contains(&mark));
            if let Some(pid) =
                process.file_name().to_string_lossy().parse().ok().and_then(Pid::from_raw).filter(|_| ours)
            {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }
}
