//! The two readers of outside bytes neither panic nor take memory out of proportion, whatever they are given.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use wattpack::cluster::mesos::recordio::{Decoder, FramingError};
use wattpack::input::Source;
use wattpack::workload::Workload;

struct Counting;

thread_local! {
    /// Bytes in use, and the most there have been.
    static USED: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(change: isize) {
    let (used, most) = USED.get();
    USED.set((used + change, most.max(used + change)));
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn peak_bytes(work: impl FnOnce()) -> usize {
    USED.set((0, 0));
    work();
    USED.get().1 as usize
}

fn decode(stream: &[u8], chunk: usize) -> Result<Vec<Vec<u8>>, FramingError> {
    let mut decoder = Decoder::default();
    let mut records = Vec::new();
    for chunk in stream.chunks(chunk) {
        decoder.push(chunk);
        while let Some(record) = decoder.pop()? {
            records.push(record.to_vec());
        }
    }
    Ok(records)
}

fn read_within_bounds(bytes: &[u8]) {
    let peak = peak_bytes(|| {
        if let Err(error) = Source::decode("w".into(), bytes).and_then(|source| Workload::parse(&source)) {
            assert!(
                error.to_string().len() < 2000 && !error.to_string().contains(|c: char| c.is_control() && c != '\t'),
                "{error}"
            );
        }
    });
    assert!(peak <= 16_384 + 400 * bytes.len(), "{peak} bytes to read {}", bytes.len());
}

const SAMPLE: &[u8] = include_bytes!("../examples/pipeline.json");
const WORDS: &[&str] = &[
    "[",
    "]",
    "{",
    "}",
    ",",
    ":",
    "\"",
    "\\",
    "\"\\ud800\"",
    "/*",
    "*/",
    "//",
    "\n",
    "é",
    "1",
    "-1",
    "1e999",
    "null",
    "\"cpu\":",
    "\"inst\":",
    "\"after\":",
    "\"ram\":\"1é\"",
    "\"timeout\":\"99999999999999999999y\"",
    "\"tasks\":",
    "\"defaults\":",
];

proptest! {
    #![proptest_config(support::seeded(2000))]

    #[test]
    fn records_come_out_whole_however_the_stream_is_cut(
        records in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..8),
        chunk in 1..50usize,
    ) {
        let stream: Vec<u8> = records.iter().flat_map(|record| [format!("{}\n", record.len()).as_bytes(), record].concat()).collect();
        prop_assert_eq!(decode(&stream, chunk), Ok(records));
    }

    #[test]
    fn a_stream_takes_no_more_memory_than_has_come(
        stream in prop::collection::vec(prop_oneof![6 => b'0'..=b'9', 1 => Just(b'\n'), 1 => any::<u8>()], 0..200),
        chunk in 1..50usize,
    ) {
        prop_assert!(peak_bytes(|| drop(decode(&stream, chunk))) <= 1024 + 64 * stream.len());
    }

    #[test]
    fn any_bytes_are_read_or_refused(bytes in prop::collection::vec(any::<u8>(), 0..300)) {
        read_within_bounds(&bytes);
    }

    #[test]
    fn any_json_like_text_is_read_or_refused(words in prop::collection::vec(select(WORDS), 0..40)) {
        read_within_bounds(words.concat().as_bytes());
    }

    #[test]
    fn any_damage_to_a_good_file_is_read_or_refused(edits in prop::collection::vec((any::<Index>(), 0..6usize, select(WORDS)), 1..4)) {
        let mut bytes = SAMPLE.to_vec();
        for (at, length, word) in edits {
            let at = at.index(bytes.len() - length);
            bytes.splice(at..at + length, word.bytes());
        }
        read_within_bounds(&bytes);
    }
}

#[test]
fn a_length_past_the_limit_is_refused_before_its_bytes_come() {
    assert_eq!(decode(b"999999999999\n", 1), Err(FramingError::TooLong));
    assert_eq!(decode(&[b'0'; 100], 1), Err(FramingError::BadLength));
    assert_eq!(decode(b"<html>", 1), Err(FramingError::BadLength));
}

#[test]
fn instances_and_defaults_are_not_copied_for_each_task() {
    let defaults = serde_json::json!({"cpu": 1, "ram": 1, "inst": 10_000, "cmd": "x".repeat(100_000), "env": {"A": "x".repeat(100_000)}});
    let file = serde_json::json!({"defaults": defaults, "tasks": vec![serde_json::json!({"env": {"B": 1}}); 1000]});
    let source = support::source(&file);
    assert!(peak_bytes(|| assert_eq!(Workload::parse(&source).unwrap().instances(), 10_000_000)) < 4 << 20);
}
