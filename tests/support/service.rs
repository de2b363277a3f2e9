//! A running `wattpack serve`, and plain HTTP calls.

use reqwest::Method;
use serde_json::Value;

use super::program::{Background, Folder, eventually};

pub struct Service {
    pub process: Background,
    pub url: String,
    pub token: String,
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// The status and the body. `line` is such as "GET http://…".
pub fn http(line: &str, headers: &[(&str, &str)], body: impl Into<reqwest::Body>) -> (u16, String) {
    let (method, url) = line.split_once(' ').unwrap();
    let request = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
        .request(method.parse::<Method>().unwrap(), url);
    let request = headers.iter().fold(request.body(body), |request, (name, value)| request.header(*name, *value));
    block_on(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    })
}

impl Service {
    pub fn start(folder: &Folder, flags: &str) -> Self {
        let process = folder.start(&format!("serve --listen 127.0.0.1:0 {flags}"));
        process.await_saying("The token is in");
        let [url, token] = ["address", "token"].map(|file| folder.read(&format!(".wattpack/{file}")).trim().to_owned());
        Self { process, url, token }
    }

    /// `line` is such as "GET /api/v1/runs".
    pub fn call(&self, line: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let bearer = format!("Bearer {}", self.token);
        let line = line.replacen(" /", &format!(" {}/", self.url), 1);
        http(&line, &[headers, &[("authorization", &bearer)]].concat(), body.to_owned())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call(&format!("GET /api/v1/{path}"), &[], "");
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn await_end_of(&self, run: u32) -> Value {
        eventually("the run ends", || self.get(&format!("runs/{run}"))["state"] == "ended");
        self.get(&format!("runs/{run}"))
    }
}
