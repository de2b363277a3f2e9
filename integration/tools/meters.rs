//! One powercap tree of files, read through each real exporter, and NVML through a stand-in library.

use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::powercap::{Draw, Powercap};
use crate::support::program::{Ended, Folder, eventually};
use crate::support::service::Service;

const STEADY: Draw = Draw { idle: 80.0, per_task: 0.0, range_joules: 262_143 };

/// Killed when dropped.
struct Daemon(Child);

impl Daemon {
    /// `line` has `{port}` where the port goes, which is given back once it is open.
    fn start(line: &str, variables: &[(&str, String)]) -> (Self, u16) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let words = shlex::split(&line.replace("{port}", &port.to_string())).unwrap();
        let child = Command::new(&words[0]).args(&words[1..]).envs(variables.to_vec()).stderr(Stdio::null()).spawn();
        let daemon = Self(child.expect(&words[0]));
        eventually(&format!("{} listens", words[0]), || TcpStream::connect(("127.0.0.1", port)).is_ok());
        (daemon, port)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn await_watts(service: &Service, watts: Option<f64>) {
    let is_near =
        |measured: Option<f64>| measured.zip(watts).map_or(measured == watts, |(a, b)| (a / b - 1.0).abs() < 0.04);
    eventually("the reading is right", || is_near(service.get("hosts")["hosts"][0]["measured_watts"].as_f64()));
}

#[test]
fn node_exporter_is_read_under_both_its_namings_and_its_silence_is_no_reading() {
    for naming in ["", "--collector.rapl.enable-zone-label"] {
        let folder = Folder::new();
        let _tree = Powercap::start(&folder, STEADY);
        let flags = format!(
            "--collector.disable-defaults --collector.rapl {naming} --path.sysfs={}",
            folder.path("sys").display()
        );
        let (exporter, port) =
            Daemon::start(&format!("prometheus-node-exporter --web.listen-address=127.0.0.1:{{port}} {flags}"), &[]);
        let service = Service::start(&folder, &format!("--meter http://127.0.0.1:{port}"));
        await_watts(&service, Some(80.0));
        kill_process(Pid::from_child(&exporter.0), Signal::STOP).unwrap();
        await_watts(&service, None);
    }
}

#[test]
fn pcp_is_read_through_pmproxy_by_elektrons_config_file() {
    let pcp = std::env::var("PCP_ROOT").expect("set PCP_ROOT to where Debian's pcp is unpacked, or to /");
    let folder = Folder::new();
    let _tree = Powercap::start(&folder, STEADY);
    let here = folder.path("").display().to_string();
    // The denki agent finds zones by their place in the hierarchy, and packages by the processors' topology.
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(target, folder.path(&format!("sys/class/powercap/{name}"))).unwrap()
    };
    link(".", "intel-rapl");
    for zone in ["intel-rapl:0:0", "intel-rapl:0:1"] {
        link(&format!("../{zone}"), &format!("intel-rapl:0/{zone}"));
    }
    std::fs::create_dir_all(folder.path("sys/devices/system/cpu/cpu0/topology")).unwrap();
    folder.write("sys/devices/system/cpu/cpu0/topology/physical_package_id", "0\n");

    let agent = format!("{pcp}/usr/lib/pcp/pmdas/denki/pmdadenki -U root -d 156 -r {here} -l {here}/denki.log");
    folder.write(
        "pmcd.conf",
        format!("denki 156 pipe binary {agent}\npmcd 2 dso pmcd_init {pcp}/usr/lib/pcp/pmdas/pmcd/pmda_pmcd.so\n"),
    );
    folder.write("names", "root {\ndenki\npmcd\n}\npmcd {\nhostname 2:0:21\nlabels 2:0:25\n}\ndenki {\nrapl\n}\ndenki.rapl {\nraw 156:0:1\n}\n");
    // By default pmproxy looks for a Redis server.
    let off = ["redis", "discover", "pmseries", "pmsearch"].map(|part| format!("[{part}]\nenabled = false\n")).concat();
    folder.write("pmproxy.conf", off + "[pmproxy]\nredis.enabled = false\nsecure.enabled = false\n");
    std::fs::create_dir(folder.path("pmproxy")).unwrap();
    let variables = [
        ("PCP_PMDAS_DIR", format!("{pcp}/usr/lib/pcp/pmdas")),
        ("PCP_BINADM_DIR", format!("{pcp}/usr/lib/pcp/bin")),
        ("PCP_RUN_DIR", here.clone()),
        ("PCP_TMP_DIR", here.clone()),
    ];
    let start = |name: &str, flags: &str| {
        let common = format!(
            "-f -A -U root -i 127.0.0.1 -p {{port}} -s {here}/{name}.socket -l {here}/{name}.log -c {here}/{name}.conf"
        );
        Daemon::start(&format!("{pcp}/usr/lib/pcp/bin/{name} {common} {flags}"), &variables)
    };
    // The config file names the host, so pmcd must listen at the address that its name has.
    let host = Service::start(&folder, "--meter none").get("hosts")["hosts"][0]["host"].as_str().unwrap().to_owned();
    let address = (&*host, 0).to_socket_addrs().unwrap().find(SocketAddr::is_ipv4).unwrap().ip().to_string();
    let also = if address == "127.0.0.1" { String::new() } else { format!("-i {address}") };
    let (_pmcd, pmcd) = start("pmcd", &format!("-n {here}/names {also}"));
    let (_proxy, proxy) = start("pmproxy", "");
    folder.write("config", format!("{host}:kernel.all.load[1]\n{host}:{pmcd}:denki.rapl.raw # the energy\n"));
    await_watts(&Service::start(&folder, &format!("--meter pcp://127.0.0.1:{proxy} --pcp-config config")), Some(80.0));
}

#[test]
fn nvml_is_loaded_at_run_time_and_all_gpus_that_have_a_sensor_add_up() {
    let folder = Folder::new();
    folder.run("meter --listen 127.0.0.1:0 --state meter").expect(3).says("nothing to measure");
    let library = "
        #[no_mangle] extern \"C\" fn nvmlInit_v2() -> u32 { 0 }
        #[no_mangle] extern \"C\" fn nvmlShutdown() -> u32 { 0 }
        #[no_mangle] extern \"C\" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 { *count = 3; 0 }
        #[no_mangle] extern \"C\" fn nvmlDeviceGetHandleByIndex_v2(at: u32, gpu: &mut usize) -> u32 { *gpu = 1 + at as usize; 0 }
        #[no_mangle] extern \"C\" fn nvmlDeviceGetPowerUsage(gpu: usize, mw: &mut u32) -> u32 {
            *mw = 70_500 * gpu as u32;
            if gpu == 3 { 3 } else { 0 }
        }";
    folder.write("nvml.rs", library);
    let built = Command::new("rustc")
        .args(["--crate-type=cdylib", "nvml.rs", "-o", "libnvidia-ml.so.1"])
        .current_dir(folder.path(""))
        .status();
    assert!(built.unwrap().success());
    let mut run = folder.command("run w.json --meter nvml --json");
    folder.set_tasks(serde_json::json!([{"cmd": "sleep 1"}]));
    let ended = Ended::from(run.env("LD_LIBRARY_PATH", folder.path("")).output().unwrap());
    assert_eq!(ended.expect(0).says("GPU 2 does not report its power").json()["measured_peak_watts"], 211.5);
}
