//! A round, the event decoder and the store. Each group has a baseline, so that figures are ratios within one run.

use std::hint::black_box;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use prost::Message;
use serde_json::{Value, json};
use wattpack::cluster::mesos::recordio::Decoder;
use wattpack::cluster::mesos::wire;
use wattpack::engine::{
    Call, ClusterSnapshot, Ending, Engine, Event, Offer, Output, Record, ReportedState, Run, Saved, Settings, Update,
};
use wattpack::host::{Host, parse_cluster};
use wattpack::input::Source;
use wattpack::placement::policies::PolicyName;

use wattpack::store::{NewRun, Store};
use wattpack::units::{Span, Time};
use wattpack::workload::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn source(content: Value) -> Source {
    Source { name: "bench.json".into(), text: content.to_string() }
}

fn tasks(count: usize) -> Source {
    let mut rng = fastrand::Rng::with_seed(1);
    let task = |_| {
        let cpu = f64::from(rng.u8(1..=16)) / 2.0;
        let watts = f64::from(rng.u32(5000..150_000)) / 1000.0;
        json!({"cpu": cpu, "ram": rng.u16(128..16_384), "watts": watts, "cmd": "true"})
    };
    source((0..count).map(task).collect())
}

fn hosts(count: usize) -> Vec<Host> {
    parse_cluster(&source(json!({"hosts": [{"name": "n", "count": count, "cpu": 32, "ram": "128GiB", "watts": 400}]})))
        .unwrap()
}

fn offers(hosts: &[Host]) -> Event {
    Event::Offers(hosts.iter().map(Offer::of_all_that_is_free).collect())
}

/// From a run that has been read to the calls and records of its first round.
fn first_round(run: Run, hosts: &[Host], policy: PolicyName) -> (Engine, Output) {
    // No task is to starve, however many rounds are timed.
    let settings = Settings { starvation: Span::whole(1_000_000_000), ..Settings::for_known_hosts() };
    let mut engine = Engine::new(settings, policy.build(Default::default()), Saved::with_run(run), Time(0));
    let snapshot = ClusterSnapshot { hosts: hosts.into(), ..ClusterSnapshot::default() };
    for event in [Event::Connected { framework: None }, Event::Snapshot(snapshot), offers(hosts)] {
        engine.handle(event, Time(0));
    }
    let output = engine.poll(Time(0));
    (engine, output)
}

/// Bin-packing with no index: it walks the sorted queue for each offer.
fn plain_scan(workload: &Workload, hosts: &[Host]) -> usize {
    let mut queue: Vec<_> = workload.tasks.iter().map(|task| task.need).collect();
    queue.sort_by_key(|need| need.watts);
    for mut room in hosts.iter().map(|host| host.total) {
        queue.retain(|need| need.fits_in(&room).then(|| room -= *need).is_none());
    }
    queue.len()
}

fn round(criterion: &mut Criterion) {
    let workload = Workload::parse(&tasks(100_000)).unwrap();
    let hosts = hosts(1000);
    let mut group = criterion.benchmark_group("first round, 1000 offers and 100000 tasks");
    group.sample_size(10).bench_function("plain scan", |bencher| bencher.iter(|| plain_scan(&workload, &hosts)));
    for policy in [PolicyName::BinPacking, PolicyName::MaxMin, PolicyName::MaxGreedymins, PolicyName::Optimize] {
        group.bench_function(format!("{policy:?}"), |bencher| {
            bencher.iter_batched(
                || Run::new(1, workload.declared(), Time(0)),
                |run| first_round(run, &hosts, policy),
                BatchSize::PerIteration,
            );
        });
    }
}

fn gang(criterion: &mut Criterion) {
    let mut rng = fastrand::Rng::with_seed(1);
    let host = |n: usize| json!({"name": n, "cpu": 32, "ram": "128GiB", "watts": 400, "gpus": rng.u8(..=8), "attributes": {"rack": n / 20, "domain": n / 400}});
    let hosts = parse_cluster(&source(json!({"hosts": (0..2000).map(host).collect::<Vec<_>>()}))).unwrap();
    let member = |role, inst| json!({"cpu": 1, "ram": 1, "gpus": 1, "cmd": "true", "gang": "g", "gang_role": role, "inst": inst});
    let mut group = criterion.benchmark_group("first round, 2000 offers");
    for (name, file) in [
        ("100000 tasks", tasks(100_000)),
        ("a gang of 32 servers and 224 workers", source(json!([member("ps", 32), member("worker", 224)]))),
        ("a gang of 256 workers", source(json!([member("worker", 256)]))),
    ] {
        let workload = Workload::parse(&file).unwrap();
        group.sample_size(10).bench_function(name, |bencher| {
            let round = |run| first_round(run, &hosts, PolicyName::Optimize);
            bencher.iter_batched(|| Run::new(1, workload.declared(), Time(0)), round, BatchSize::PerIteration);
        });
    }
}

/// The launches of each round are dropped, so that the next finds the same queue.
fn later_round(criterion: &mut Criterion) {
    let hosts = hosts(10);
    let mut group = criterion.benchmark_group("later round, 10 offers");
    for count in [1000, 1_000_000] {
        let workload = Workload::parse(&tasks(count)).unwrap();
        let (mut engine, mut output) =
            first_round(Run::new(1, workload.declared(), Time(0)), &hosts, PolicyName::Optimize);
        let mut now = Time(0);
        group.bench_function(BenchmarkId::new("tasks waiting", count), |bencher| {
            bencher.iter(|| {
                let mut launched = 0;
                for call in &output.calls {
                    let Call::Accept { launches, .. } = call else { continue };
                    for launch in launches {
                        let dropped = Update::new(launch.attempt.id, ReportedState::Ended(Ending::Dropped), "");
                        engine.handle(Event::Update(dropped), now);
                        launched += 1;
                    }
                }
                assert!(launched > 0);
                now = now + Span::whole(60);
                engine.handle(offers(&hosts), now);
                output = engine.poll(now);
            });
        });
    }
}

fn decoder(criterion: &mut Criterion) {
    let record = |number: u32| {
        let task = wire::Text::of(format!("wattpack-{number}"));
        let agent = Some(wire::Text::of("agent-0123456789abcdef-S17"));
        let status = wire::Status { task, agent, state: Some(1), uuid: Some(vec![7; 16]), ..Default::default() };
        wire::Event { body: Some(wire::event::Body::Update(wire::event::Update { status })) }.encode_to_vec()
    };
    let records: Vec<_> = (0..10_000).map(record).collect();
    let stream: Vec<u8> =
        records.iter().flat_map(|record| [format!("{}\n", record.len()).as_bytes(), record].concat()).collect();
    let mut group = criterion.benchmark_group("decoding 10000 updates");
    group.throughput(Throughput::Elements(10_000));
    group.bench_function("protobuf alone", |bencher| {
        bencher.iter(|| {
            for record in &records {
                black_box(wire::Event::decode(&record[..]).unwrap());
            }
        });
    });
    group.bench_function("from the stream", |bencher| {
        bencher.iter(|| {
            let mut decoder = Decoder::default();
            for chunk in stream.chunks(1460) {
                decoder.push(chunk);
                while let Some(record) = decoder.pop().unwrap() {
                    black_box(wire::Event::decode(record).unwrap());
                }
            }
        });
    });
}

fn store(criterion: &mut Criterion) {
    let source = tasks(100);
    let (_, Output { records, .. }) = first_round(
        Run::new(1, Workload::parse(&source).unwrap().declared(), Time(0)),
        &hosts(100),
        PolicyName::Optimize,
    );
    let launches: Vec<_> =
        records.into_iter().filter(|record| matches!(record, Record::Attempt(_) | Record::Instance { .. })).collect();
    let fresh = || {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut store = Store::open(folder.path()).unwrap();
        store.create_run(NewRun::of(&source, "", "", Time(0))).unwrap();
        (store, folder)
    };
    let mut group = criterion.benchmark_group("syncing 100 launches to disk");
    for (name, records_per_commit) in [("one commit each", 2), ("one commit", launches.len())] {
        let commit = |(store, _): &mut (Store, _)| {
            for group in launches.chunks(records_per_commit) {
                store.commit(group).unwrap();
            }
        };
        group
            .sample_size(10)
            .bench_function(name, |bencher| bencher.iter_batched_ref(fresh, commit, BatchSize::PerIteration));
    }
}

criterion_group!(benches, round, gang, later_round, decoder, store);
criterion_main!(benches);
