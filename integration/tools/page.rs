//! The live page in a real browser.

use serde_json::json;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

use crate::browser::Browser;
use crate::support::program::{Folder, GATED, eventually};
use crate::support::service::{Service, block_on};

const MARKUP: &str = r#""><img src=x onerror=alert(1)><b>&amp;"#;

fn log_in(browser: &mut Browser, token: &str) {
    browser.await_text("Paste the token");
    browser.eval(&format!("token.value = {}; login.requestSubmit()", json!(token)));
}

#[test]
fn markup_stays_text_a_log_opens_and_a_task_can_be_cancelled_among_100_000() {
    let first = json!({"name": MARKUP, "project": "<i>p</i>", "priority": 1, "watts": 90, "cmd": GATED});
    let folder =
        Folder::with([first].into_iter().chain((0..100_000).map(|_| json!({"watts": 20, "cmd": GATED}))).collect());
    let service = Service::start(&folder, "--power-budget 100");
    folder.run("submit w.json").expect(0);
    folder.await_starts(1);

    let mut browser = Browser::open(&service.url);
    log_in(&mut browser, "wrong");
    browser.await_text("the token is missing or wrong");
    log_in(&mut browser, &service.token);
    for text in [MARKUP, "<i>p</i>", "budget"] {
        browser.await_text(text);
    }
    browser.eval("document.querySelector('a[href*=\"task=0\"]').click()");
    browser.await_text(&format!("hello from {MARKUP}"));
    assert_eq!(browser.eval("document.querySelectorAll('img').length"), 0);
    assert!(browser.eval("document.querySelectorAll('*').length").as_u64().unwrap() < 2000);

    browser.eval("window.confirm = () => true; document.querySelector('button[data-task]').click()");
    eventually("it is cancelled", || service.get("runs/1")["not_run"] == 1);
    assert_eq!(service.get("runs/1/tasks?limit=1")["tasks"][0]["not_run"], 1);
}

#[test]
fn a_page_of_another_origin_cannot_act_through_the_browser() {
    let folder = Folder::new();
    let other_site = block_on(MockServer::start());
    let page = ResponseTemplate::new(200).set_body_raw("elsewhere", "text/html");
    block_on(Mock::given(matchers::any()).respond_with(page).mount(&other_site));
    let service = Service::start(&folder, "");
    let mut browser = Browser::open(&service.url);
    log_in(&mut browser, &service.token);
    browser.await_text("None yet");

    browser.call("Page.navigate", json!({"url": other_site.uri()}));
    browser.await_text("elsewhere");
    let request = json!({"method": "POST", "mode": "no-cors", "credentials": "include", "body": r#"[{"cmd": "true", "cpu": 1, "ram": 1}]"#});
    assert_eq!(
        browser.eval(&format!("fetch('{}/api/v1/runs', {request}).then(answer => answer.type)", service.url)),
        "opaque"
    );
    assert_eq!(service.get("runs")["runs"], json!([]));
}
