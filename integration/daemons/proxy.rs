//! A relay in front of a master, which can go wrong in ways that a network does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::spawn;

#[derive(Default)]
pub struct Faults {
    /// Makes the first event stream deliver nothing more, without closing it.
    pub silence_first_stream: AtomicBool,
    /// Cuts the connection of the next launch before the master has it.
    pub lose_launch: AtomicBool,
    /// Cuts it after the master has it, and before the answer is back.
    pub lose_launch_answer: AtomicBool,
    pub streams: AtomicUsize,
}

/// Gives the relay's address.
pub fn start(master: &str) -> (String, Arc<Faults>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let faults = Arc::new(Faults::default());
    let started = (listener.local_addr().unwrap().to_string(), faults.clone());
    let master = master.to_owned();
    spawn(move || {
        for client in listener.incoming().flatten() {
            if let Ok(server) = TcpStream::connect(&master) {
                relay(client, server, faults.clone());
            }
        }
    });
    started
}

fn relay(client: TcpStream, server: TcpStream, faults: Arc<Faults>) {
    let ends = Arc::new([client, server]);
    let cut_on_answer = Arc::new(AtomicBool::new(false));
    for from in 0..2 {
        let ends = ends.clone();
        let faults = faults.clone();
        let cut_on_answer = cut_on_answer.clone();
        spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            let mut is_first_stream = false;
            while let Ok(length @ 1..) = (&ends[from]).read(&mut buffer) {
                let text = String::from_utf8_lossy(&buffer[..length]);
                let is_request = from == 0;
                let is_launch = is_request && text.contains("WATTPACK_TASK");
                if is_launch && faults.lose_launch.swap(false, SeqCst) || !is_request && cut_on_answer.load(SeqCst) {
                    break;
                }
                cut_on_answer.fetch_or(is_launch && faults.lose_launch_answer.swap(false, SeqCst), SeqCst);
                is_first_stream |=
                    !is_request && text.contains("Mesos-Stream-Id") && faults.streams.fetch_add(1, SeqCst) == 0;
                let silenced = is_first_stream && faults.silence_first_stream.load(SeqCst);
                if !silenced && (&ends[1 - from]).write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            for end in ends.iter() {
                let _ = end.shutdown(Shutdown::Both);
            }
        });
    }
}
