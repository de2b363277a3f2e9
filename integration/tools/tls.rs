//! The service and meters under TLS, with a certificate from `openssl`.

use std::process::Command;

use serde_json::json;

use crate::support::powercap::{Draw, Powercap};
use crate::support::program::Folder;
use crate::support::service::Service;

#[test]
fn a_client_needs_the_authority_and_a_wrong_key_starts_nothing() {
    let folder = Folder::with(json!([{}]));
    for name in ["ours", "other"] {
        folder.make_certificate(name);
    }
    folder.run("serve --listen 127.0.0.1:0 --tls-cert ours.pem --tls-key other.key").expect(2);
    let service = Service::start(&folder, "--tls-cert ours.pem --tls-key ours.key");
    let submit =
        |authority| folder.run(&format!("submit w.json --wait --server {} --server-ca-file {authority}", service.url));
    submit("ours.pem").expect(0);
    submit("other.pem").expect(3).says("certificate");
}

#[test]
fn a_meter_is_trusted_by_its_fingerprint_whatever_its_certificate_says() {
    let folder = Folder::with(json!([{"cmd": "sleep 1"}]));
    let _tree = Powercap::start(&folder, Draw { idle: 80.0, per_task: 0.0, range_joules: 262_143 });
    let fingerprint = |name: &str| {
        folder.make_certificate(name);
        let mut openssl = Command::new("openssl");
        let printed =
            openssl.args(["x509", "-noout", "-fingerprint", "-sha256", "-in"]).arg(folder.path(&format!("{name}.pem")));
        String::from_utf8(printed.output().unwrap().stdout).unwrap().trim().to_owned()
    };
    let [ours, other] = ["ours", "other"].map(fingerprint);
    let meter = folder.start("meter --listen 127.0.0.1:0 --state meter --tls-cert ours.pem --tls-key ours.key");
    // The certificate is not for this name.
    let address =
        meter.await_saying("Serving readings on ").split(',').next().unwrap().replace("127.0.0.1", "localhost");
    let run = |flags: String| folder.run(&format!("run w.json --json --meter https://{address} {flags}")).expect(0);
    assert!(run(format!("--meter-fingerprint '{ours}'")).json()["measured_peak_watts"].as_f64() > Some(70.0));
    run(format!("--meter-fingerprint '{other}'")).says(&format!("the fingerprint {}", ours.split_once('=').unwrap().1));
    run(String::new()).says("has no reading");
}
