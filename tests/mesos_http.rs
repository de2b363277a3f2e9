//! The Mesos client against replies that a real master will not give on demand.

mod support;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use prost::Message;
use serde_json::json;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use wattpack::cluster::mesos::wire::call::Kind;
use wattpack::cluster::mesos::wire::event::{self, Body};
use wattpack::cluster::mesos::wire::{self, Text, answer, query};
use wattpack::cluster::mesos::{Address, Credentials, Mesos, MesosSettings, Security};
use wattpack::cluster::{Cluster, Identity};
use wattpack::engine::{Call, Ending, Engine, Event, ReportedState, Run, Saved, Settings};
use wattpack::placement::policies::PolicyName;
use wattpack::units::{Time, Watts};
use wiremock::matchers::{any, header, path};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

fn record(body: Body) -> Vec<u8> {
    let event = wire::Event { body: Some(body) }.encode_to_vec();
    [format!("{}\n", event.len()).into_bytes(), event].concat()
}

fn subscribed(heartbeat: f64) -> Vec<u8> {
    record(Body::Subscribed(event::Subscribed { framework: Text::of("f1"), heartbeat_seconds: Some(heartbeat) }))
}

fn scalars(cpus: f64) -> Vec<wire::Resource> {
    let scalar = |name: &str, value| wire::Resource {
        name: name.into(),
        scalar: Some(wire::Scalar { value }),
        ..Default::default()
    };
    vec![scalar("cpus", cpus), scalar("mem", 1024.0)]
}

fn offer() -> Vec<u8> {
    let offer =
        wire::Offer { id: Text::of("o1"), agent: Text::of("a1"), resources: scalars(4.0), ..Default::default() };
    record(Body::Offers(event::Offers { offers: vec![offer] }))
}

fn reply(status: u16) -> ResponseTemplate {
    ResponseTemplate::new(status).insert_header("Connection", "close")
}

/// One agent, on which two cores are allocated to a framework that we may not see.
fn agents() -> ResponseTemplate {
    let info = wire::AgentInfo { hostname: "n".into(), id: Some(Text::of("a1")), ..Default::default() };
    let agent = answer::Agent { info, active: true, total: scalars(6.0), allocated: scalars(2.0), deactivated: None };
    let agents = Some(answer::Agents { registered: vec![agent], recovered: Vec::new() });
    reply(200).set_body_bytes(wire::Answer { agents, ..Default::default() }.encode_to_vec())
}

struct FakeMaster {
    mock: MockServer,
    address: String,
    subscriptions: Arc<Mutex<Vec<String>>>,
}

impl FakeMaster {
    /// wiremock cannot hold a reply open, so a front answers each SUBSCRIBE with the next of `streams`.
    async fn start(streams: Vec<Vec<u8>>) -> Self {
        let mock = MockServer::builder().start().await;
        Mock::given(path("/api/v1")).respond_with(agents()).with_priority(9).mount(&mock).await;
        Mock::given(header("Mesos-Stream-Id", "s")).respond_with(reply(202)).with_priority(9).mount(&mock).await;
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let behind = *mock.address();
        let master = Self { mock, address: front.local_addr().unwrap().to_string(), subscriptions: Arc::default() };
        let subscriptions = master.subscriptions.clone();
        tokio::spawn(async move {
            let mut streams = streams.into_iter();
            let mut held = Vec::new();
            while let Ok((mut client, _)) = front.accept().await {
                let mut request = [0; 4096];
                let length = client.peek(&mut request).await.unwrap();
                let request = String::from_utf8_lossy(&request[..length]).into_owned();
                if let Some(stream) = (request.contains("/scheduler") && !request.contains("mesos-stream-id"))
                    .then(|| streams.next())
                    .flatten()
                {
                    subscriptions.lock().unwrap().push(request);
                    client
                        .write_all(&[b"HTTP/1.1 200 OK\r\nMesos-Stream-Id: s\r\n\r\n", &stream[..]].concat())
                        .await
                        .unwrap();
                    held.push(client);
                } else {
                    tokio::spawn(async move {
                        copy_bidirectional(&mut client, &mut TcpStream::connect(behind).await?).await
                    });
                }
            }
        });
        master
    }

    async fn answer(&self, kind: Kind, response: ResponseTemplate) {
        let is_kind = move |request: &Request| kind_of(request) == Some(kind);
        Mock::given(is_kind).respond_with(response).mount(&self.mock).await;
    }

    async fn count(&self, kind: Kind) -> usize {
        self.mock.received_requests().await.unwrap().iter().filter(|request| kind_of(request) == Some(kind)).count()
    }

    /// For each SUBSCRIBE, whether it named the framework's id.
    fn resumed(&self) -> Vec<bool> {
        self.subscriptions.lock().unwrap().iter().map(|request| request.contains("\n\u{2}f1")).collect()
    }
}

fn kind_of(request: &Request) -> Option<Kind> {
    request.url.path().ends_with("scheduler").then(|| wire::Call::decode(&*request.body).unwrap().kind())
}

fn client(address: &str) -> Mesos {
    let master = Some(Credentials { principal: "ops".into(), secret: "sesame".into() });
    let config = MesosSettings {
        address: Address::parse(address, false).unwrap(),
        name: "test".into(),
        role: "*".into(),
        user: "me".into(),
        containerizer: Default::default(),
        security: Security { master, ..Security::default() },
        listed_hosts: None,
        connect_timeout: Duration::from_secs(2),
    };
    Mesos::new(config).unwrap()
}

async fn joined(master: &FakeMaster) -> Mesos {
    let mut mesos = client(&master.address);
    mesos.open(Identity::default()).await.unwrap();
    mesos
}

/// Runs an engine with one task until `last` has been seen `times` times.
async fn drive(mesos: &mut Mesos, times: usize, last: impl Fn(&Event) -> bool) -> Vec<Event> {
    let saved = Saved::with_run(Run::new(1, support::workload(json!([{}])).declared(), Time(0)));
    let mut engine = Engine::new(Settings::default(), PolicyName::BinPacking.build(Default::default()), saved, Time(0));
    let mut seen = Vec::new();
    while seen.iter().filter(|event| last(event)).count() < times {
        for event in tokio::time::timeout(Duration::from_secs(60), mesos.events()).await.unwrap().unwrap() {
            engine.handle(event.clone(), Time(0));
            seen.push(event);
        }
        for call in engine.poll(Time(0)).calls {
            mesos.send(call);
        }
    }
    seen
}

fn is_connected(event: &Event) -> bool {
    matches!(event, Event::Connected { .. })
}

#[tokio::test]
async fn every_form_of_redirect_is_followed_with_the_credentials() {
    for form in ["//{}/master/api/v1/scheduler", "{}", "https://{}/api/v1"] {
        let leader = FakeMaster::start(vec![subscribed(15.0)]).await;
        let standby = MockServer::start().await;
        let redirect = reply(307).insert_header("Location", form.replace("{}", &leader.address));
        Mock::given(any()).respond_with(redirect).mount(&standby).await;
        client(&standby.uri()).open(Identity::default()).await.unwrap();
        assert!(leader.subscriptions.lock().unwrap()[0].contains("Basic b3BzOnNlc2FtZQ=="), "{form}");
    }
}

#[tokio::test]
async fn a_server_that_is_no_working_master_is_given_up_with_the_cause() {
    let server = MockServer::start().await;
    let cases = [
        (reply(307).insert_header("Location", server.uri()), "redirect to each other"),
        (reply(200).set_body_string("<html>"), "is not Mesos"),
        (reply(503).set_body_string("No leader elected"), "No leader elected"),
    ];
    for (response, cause) in cases {
        let _mounted = Mock::given(any()).respond_with(response).mount_as_scoped(&server).await;
        let error = client(&server.uri()).snapshot().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_master_that_is_starting_is_waited_for_and_a_silent_one_is_passed_over() {
    let master = FakeMaster::start(Vec::new()).await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    Mock::given(any()).respond_with(reply(404)).up_to_n_times(1).mount(&master.mock).await;
    assert_eq!(client(&master.address).snapshot().await.unwrap().hosts.len(), 1);
    assert_eq!(
        client(&format!("{},{}", silent.local_addr().unwrap(), master.address)).snapshot().await.unwrap().hosts.len(),
        1
    );
}

#[tokio::test]
async fn load_that_access_rules_hide_is_still_counted() {
    assert_eq!(
        client(&FakeMaster::start(Vec::new()).await.address).snapshot().await.unwrap().elsewhere,
        Watts::whole(20)
    );
}

#[tokio::test]
async fn a_refused_list_of_agents_asks_for_a_cluster_file() {
    let master = FakeMaster::start(Vec::new()).await;
    let asks_for_agents =
        |request: &Request| wire::Query::decode(&*request.body).unwrap().kind() == query::Kind::GetAgents;
    Mock::given(asks_for_agents).respond_with(reply(403)).mount(&master.mock).await;
    assert!(client(&master.address).snapshot().await.unwrap_err().to_string().contains("--cluster FILE"));
}

#[tokio::test]
async fn an_accept_in_doubt_is_not_repeated_and_is_settled_by_subscribing_again() {
    let doubts = [reply(500), reply(503), reply(403), reply(400).set_body_string("Framework cannot be found")];
    for doubt in doubts {
        let master = FakeMaster::start(vec![[subscribed(15.0), offer()].concat(), subscribed(15.0)]).await;
        master.answer(Kind::Accept, doubt).await;
        drive(&mut joined(&master).await, 2, is_connected).await;
        assert_eq!((master.count(Kind::Accept).await, master.resumed()), (1, vec![false, true]));
    }
}

#[tokio::test]
async fn an_accept_that_is_refused_for_good_fails_its_tasks() {
    let master = FakeMaster::start(vec![[subscribed(15.0), offer()].concat()]).await;
    master.answer(Kind::Accept, reply(400).set_body_string("Failed to validate")).await;
    let seen = drive(&mut joined(&master).await, 1, |event| matches!(event, Event::Update(_))).await;
    assert!(
        matches!(seen.last(), Some(Event::Update(update)) if update.report == ReportedState::Ended(Ending::Invalid))
    );
}

#[tokio::test]
async fn a_silent_or_garbled_stream_is_replaced() {
    for stream in [
        subscribed(0.02),
        [subscribed(15.0), b"oops".to_vec()].concat(),
        [subscribed(15.0), b"2\n\xff\xff".to_vec()].concat(),
    ] {
        let master = FakeMaster::start(vec![stream, subscribed(15.0)]).await;
        drive(&mut joined(&master).await, 2, is_connected).await;
        assert_eq!(master.resumed(), [false, true]);
    }
}

#[tokio::test]
async fn a_call_for_an_earlier_subscription_is_not_sent() {
    let master = FakeMaster::start(vec![subscribed(15.0), subscribed(15.0)]).await;
    let mut mesos = joined(&master).await;
    mesos.events().await.unwrap();
    mesos.send(Call::Resubscribe);
    mesos.send(Call::Kill { attempt: 1, host: None });
    drive(&mut mesos, 1, |event| matches!(event, Event::Snapshot(_))).await;
    assert_eq!(master.count(Kind::Kill).await, 0);
}

#[tokio::test]
async fn a_retired_id_is_dropped_and_any_other_error_is_final() {
    let error = |text| record(Body::Error(Text::of(text)));
    let master =
        FakeMaster::start(vec![error("Framework has been removed"), subscribed(15.0), error("Not authorized")]).await;
    let mut mesos = client(&master.address);
    let identity = Identity { framework: Some("f1".into()), ..Identity::default() };
    mesos.open(identity.clone()).await.unwrap();
    assert!(matches!(drive(&mut mesos, 1, is_connected).await[0], Event::FrameworkRemoved));
    assert!(client(&master.address).open(identity).await.unwrap_err().to_string().contains("Not authorized"));
    assert_eq!(master.resumed(), [true, false, true]);
}

#[tokio::test]
async fn an_update_of_an_unknown_task_is_acknowledged_and_unknown_events_are_skipped() {
    let status = wire::Status {
        task: Text::of("stranger"),
        agent: Some(Text::of("a1")),
        uuid: Some(vec![7; 16]),
        ..Default::default()
    };
    let stream = [subscribed(15.0), b"2\n\x08\x63".to_vec(), record(Body::Update(event::Update { status }))].concat();
    let master = FakeMaster::start(vec![stream]).await;
    let mut mesos = joined(&master).await;
    drive(&mut mesos, 1, |event| matches!(event, Event::Update(_))).await;
    mesos.close(wattpack::cluster::CloseMode::TearDown).await.unwrap();
    assert_eq!([master.count(Kind::Acknowledge).await, master.count(Kind::Teardown).await], [1, 1]);
}
