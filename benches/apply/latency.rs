//! A network that is slow, or counts what passes. It relays TCP, so handshakes pay for their round trips too.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// A URL that leads to the loopback server at `url`, with `round_trip` added. It lasts as long as this process, and adds
/// the server's bytes to `received`.
pub fn relay(url: &str, round_trip: Duration, received: Arc<AtomicUsize>) -> String {
    let upstream = url.trim_start_matches("https://").to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relayed = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&upstream).unwrap();
            let connected = Instant::now() + round_trip;
            delay(&client, &server, connected, round_trip / 2, Arc::default());
            delay(&server, &client, connected, round_trip / 2, received.clone());
        }
    });
    relayed
}

/// Copies one direction. Reading goes on while earlier bytes wait, so that bandwidth is not limited.
fn delay(from: &TcpStream, to: &TcpStream, connected: Instant, one_way: Duration, count: Arc<AtomicUsize>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            count.fetch_add(length, Ordering::Relaxed);
            let _ = sender.send((Instant::now().max(connected) + one_way, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        let _ = in_flight.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        let _ = to.shutdown(Shutdown::Write);
    });
}
