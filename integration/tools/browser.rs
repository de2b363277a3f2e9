//! Headless Chromium, driven by its DevTools protocol over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::program::{Folder, eventually};

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    _profile: Folder,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        // It looks up no name, so that it reaches nothing but the test's own server.
        let line = "exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking --no-proxy-server \
            --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --window-size=1200,1700 --user-data-dir=. \
            --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1";
        let profile = Folder::new();
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(profile.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, answers, session: Value::Null, last_id: 0, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": url}))["targetId"].clone();
        browser.session =
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].clone();
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_mut().unwrap(), "{message}\0").unwrap();
        let answers =
            (&mut self.answers).split(0).map(|answer| serde_json::from_slice::<Value>(&answer.unwrap()).unwrap());
        answers.into_iter().find(|answer| answer["id"] == self.last_id).expect("Chromium has gone")["result"].take()
    }

    pub fn eval(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "awaitPromise": true, "returnByValue": true}))["result"]["value"].take()
    }

    pub fn await_text(&mut self, text: &str) {
        eventually(&format!("the page shows {text:?}"), || {
            self.eval(&format!("document.body.innerText.includes({})", json!(text))) == true
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends, with all its processes, when its pipe does.
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
