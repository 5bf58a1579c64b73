//! The service that an `http` step calls: it answers as a test says, and keeps a log of its calls.

use std::collections::HashMap;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::net::TcpSocket;

use super::checker::Id;
use super::http::Request;
use super::wait_until;

#[derive(Clone, Debug)]
pub struct Call {
    /// The number in its path.
    pub id: Id,
    /// How many calls had this id before it.
    pub earlier: u32,
    pub idempotency_key: String,
    pub at: Instant,
}

type Rule<T> = Box<dyn FnMut(&Call) -> T + Send>;

pub struct Service {
    address: SocketAddr,
    shared: Arc<Shared>,
    listening: Option<JoinHandle<()>>,
    /// Never listens. It keeps the port ours while connections are refused.
    _port: TcpSocket,
}

struct Shared {
    script: Mutex<Script>,
    changed: Condvar,
}

struct Script {
    status: Rule<u16>,
    stalls: Rule<bool>,
    latency: Duration,
    is_up: bool,
    calls: Vec<Call>,
    counts: HashMap<Id, u32>,
}

impl Service {
    /// `status` is asked once for each call, in the order of their arrival.
    pub fn new(status: impl FnMut(&Call) -> u16 + Send + 'static) -> Service {
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).unwrap();
        port.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let script = Script {
            status: Box::new(status),
            stalls: Box::new(|_| false),
            latency: Duration::ZERO,
            is_up: false,
            calls: Vec::new(),
            counts: HashMap::new(),
        };
        let shared = Arc::new(Shared { script: Mutex::new(script), changed: Condvar::new() });
        let mut service = Service { address: port.local_addr().unwrap(), shared, listening: None, _port: port };
        service.accept_connections();
        service
    }

    /// Answers 503 to as many of an id's first calls as `failures` says, and then 200.
    pub fn failing(failures: impl Fn(Id) -> u32 + Send + 'static) -> Service {
        Service::new(move |call| if call.earlier < failures(call.id) { 503 } else { 200 })
    }

    /// The `steps` of a stage that calls it with the number that the expression `id` gives. No call times out.
    pub fn steps(&self, id: &str) -> String {
        format!("steps: [{{http: {{url: '{}/{{{id}}}', timeout: 5m}}}}]", self.url())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set_latency(&self, latency: Duration) {
        self.shared.script().latency = latency;
    }

    /// From now on these calls, and no others, wait for their answers.
    pub fn stall(&self, which: impl FnMut(&Call) -> bool + Send + 'static) {
        self.shared.script().stalls = Box::new(which);
        self.shared.changed.notify_all();
    }

    pub fn release(&self) {
        self.stall(|_| false);
    }

    /// A connection that is still open is dropped at its next request, which is logged.
    pub fn refuse_connections(&mut self) {
        self.shared.script().is_up = false;
        if let Some(listening) = self.listening.take() {
            // Wakes the listener.
            let _ = TcpStream::connect(self.address);
            let _ = listening.join();
        }
    }

    pub fn accept_connections(&mut self) {
        let (listener, shared) = (TcpListener::bind(self.address).unwrap(), Arc::clone(&self.shared));
        shared.script().is_up = true;
        self.listening = Some(thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| shared.script().is_up) {
                let shared = Arc::clone(&shared);
                thread::spawn(move || shared.serve(stream));
            }
        }));
    }

    /// Answered or not, in the order of their arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.script().calls.clone()
    }

    pub fn called_ids(&self) -> Vec<Id> {
        self.shared.script().calls.iter().map(|call| call.id).collect()
    }

    pub fn times_called(&self, id: Id) -> u32 {
        self.shared.script().counts.get(&id).copied().unwrap_or(0)
    }

    #[track_caller]
    pub fn wait_for_calls(&self, id: Id, times: u32) {
        wait_until(&format!("{id} has been called {times} times"), || self.times_called(id) >= times);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.release();
        self.refuse_connections();
    }
}

impl Shared {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    fn serve(&self, mut stream: TcpStream) {
        while let Some(status) = Request::read(&stream).and_then(|request| self.answer(&request)) {
            if stream.write_all(format!("HTTP/1.1 {status} \r\nContent-Length: 0\r\n\r\n").as_bytes()).is_err() {
                break;
            }
        }
    }

    fn answer(&self, request: &Request) -> Option<u16> {
        // A client that is killed may leave half a request.
        let (id, idempotency_key) = (request.path()[1..].parse().ok()?, request.header("idempotency-key")?.to_owned());
        let mut script = self.script();
        let count = script.counts.entry(id).or_default();
        let call = Call { id, earlier: *count, idempotency_key, at: Instant::now() };
        *count += 1;
        script.calls.push(call.clone());
        if !script.is_up {
            return None;
        }
        let (status, latency) = ((script.status)(&call), script.latency);
        drop(self.changed.wait_while(script, |script| (script.stalls)(&call)).unwrap());
        thread::sleep(latency);
        Some(status)
    }
}
