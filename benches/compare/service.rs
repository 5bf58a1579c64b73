//! A slow HTTP service on loopback that costs little CPU.
//!
//! One thread reads requests. Another sleeps until each reply is due, since tokio's timer rounds up to a millisecond.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tokio::net::TcpSocket;
use tokio::sync::oneshot;

use crate::support::checker::Id;
use crate::support::orders::Order;

pub const DELAY: Duration = Duration::from_millis(20);

/// Which orders get a 503 on their first call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failures {
    None,
    OneInAHundred,
}

impl Failures {
    pub fn include(self, number: Id) -> bool {
        self == Failures::OneInAHundred && number % 100 == 50
    }
}

/// It stops when dropped.
pub struct Service {
    pub url: String,
    tally: Arc<Mutex<Tally>>,
    _running: oneshot::Sender<()>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    received: usize,
    pub answered: usize,
    pub most_in_flight: usize,
    /// From reading a request to writing its reply, over all of them.
    pub delay: Duration,
}

struct Call {
    at: Instant,
    order: Id,
    stream: Arc<TcpStream>,
}

impl Service {
    pub fn start(failures: Failures) -> Service {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        // All the connections come at once.
        let listener = runtime.block_on(async { socket.listen(1024) }).unwrap();
        let ((calls, waiting), (running, dropped)) = (mpsc::channel(), oneshot::channel());
        let service = Service { url, tally: Arc::default(), _running: running };

        let tally = service.tally.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(receive(stream, calls.clone(), tally.clone()));
            }
        });
        thread::spawn(move || runtime.block_on(dropped));
        let tally = service.tally.clone();
        thread::spawn(move || answer(waiting, failures, &tally));
        service
    }

    pub fn tally(&self) -> Tally {
        *self.tally.lock().unwrap()
    }
}

async fn receive(reader: tokio::net::TcpStream, calls: Sender<Call>, tally: Arc<Mutex<Tally>>) -> io::Result<()> {
    reader.set_nodelay(true)?;
    let stream = Arc::new(TcpStream::from(reader.as_fd().try_clone_to_owned()?));
    let (mut request, mut filled) = ([0; 4096], 0);
    loop {
        reader.readable().await?;
        match reader.try_read(&mut request[filled..]) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            read => filled += read?,
        }
        if let Some(order) = order_in(&request[..filled]) {
            let mut tally = tally.lock().unwrap();
            tally.received += 1;
            tally.most_in_flight = tally.most_in_flight.max(tally.received - tally.answered);
            calls.send(Call { at: Instant::now(), order, stream: stream.clone() }).unwrap();
            filled = 0;
        }
    }
}

/// `None` until the request is whole.
fn order_in(request: &[u8]) -> Option<Id> {
    let (head, body) = str::from_utf8(request).ok()?.split_once("\r\n\r\n")?;
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    (body.len() >= length.unwrap_or(0)).then(|| Order::number_in(head.as_bytes()))
}

/// All wait equally long, so they fall due in the order that they came.
fn answer(waiting: Receiver<Call>, failures: Failures, tally: &Mutex<Tally>) {
    let mut failed = HashSet::new();
    for Call { at, order, stream } in waiting {
        let (status, body) = if failures.include(order) && failed.insert(order) {
            ("503 Service Unavailable", "{}".to_owned())
        } else {
            ("200 OK", format!(r#"{{"orderId":"ord-{order:09}"}}"#))
        };
        let length = body.len();
        let reply =
            format!("HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}");
        thread::sleep(DELAY.saturating_sub(at.elapsed()));
        let mut tally = tally.lock().unwrap();
        (tally.answered, tally.delay) = (tally.answered + 1, tally.delay + at.elapsed());
        drop(tally);
        // The socket's buffer is empty, so this fails only if the caller has gone.
        let _ = (&*stream).write_all(reply.as_bytes());
    }
}
