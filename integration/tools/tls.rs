//! The service under TLS, with a certificate from `openssl`.

use serde_json::json;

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
