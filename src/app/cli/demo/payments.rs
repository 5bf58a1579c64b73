//! A payment service on loopback that now and then fails, and charges once for each `Idempotency-Key`.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use anyhow::{Context, Result, ensure};

use super::orders::DemoOrder;

/// The first call for one order in this many is declined, and for another it is charged but never answered.
const FLAKINESS: u64 = 400;
const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// It runs until the process ends.
pub struct Payments {
    pub address: SocketAddr,
    ledger: Arc<Mutex<Charges>>,
}

#[derive(Default)]
pub struct Charges {
    /// Every call for it is declined.
    pub troubled: Option<DemoOrder>,
    /// In the order in which they were made.
    pub charges: Vec<DemoOrder>,
    pub failed_calls: u64,
    /// Those that were answered with an earlier charge.
    pub repeated_calls: u64,
    called: HashSet<DemoOrder>,
    /// Places in `charges`.
    by_key: HashMap<Vec<u8>, usize>,
}

enum ChargeOutcome {
    Charged(usize),
    Declined,
    HangUp,
}

impl Payments {
    pub fn start(troubled: DemoOrder) -> Result<Payments> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot start the payment service")?;
        let ledger = Arc::new(Mutex::new(Charges { troubled: Some(troubled), ..Charges::default() }));
        let payments = Payments { address: listener.local_addr()?, ledger: Arc::clone(&ledger) };
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let ledger = Arc::clone(&ledger);
                // An error ends only its connection.
                thread::spawn(move || serve(&connection, &ledger));
            }
        });
        Ok(payments)
    }

    pub fn ledger(&self) -> MutexGuard<'_, Charges> {
        lock(&self.ledger)
    }
}

impl Charges {
    fn capture(&mut self, order: DemoOrder, key: Vec<u8>) -> ChargeOutcome {
        let flaw = self.called.insert(order).then_some(order.0 % FLAKINESS);
        if self.troubled == Some(order) || flaw == Some(111) {
            self.failed_calls += 1;
            return ChargeOutcome::Declined;
        }
        if let Some(&charge) = self.by_key.get(&key) {
            self.repeated_calls += 1;
            return ChargeOutcome::Charged(charge);
        }
        self.by_key.insert(key, self.charges.len());
        self.charges.push(order);
        if flaw == Some(222) {
            self.failed_calls += 1;
            return ChargeOutcome::HangUp;
        }
        ChargeOutcome::Charged(self.charges.len() - 1)
    }
}

fn lock(ledger: &Mutex<Charges>) -> MutexGuard<'_, Charges> {
    ledger.lock().expect("nothing panics with the ledger in hand")
}

fn serve(mut connection: &TcpStream, ledger: &Mutex<Charges>) -> Result<()> {
    let mut requests = BufReader::new(connection);
    loop {
        let (order, key) = read_request(&mut requests)?;
        let (status, body) = match lock(ledger).capture(order, key) {
            ChargeOutcome::Charged(charge) => ("200 OK", format!(r#"{{"id":"cap-{charge}"}}"#)),
            ChargeOutcome::Declined => ("503 Service Unavailable", "{}".to_owned()),
            ChargeOutcome::HangUp => return Ok(()),
        };
        let head = format!("HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    }
}

/// The order and the idempotency key of `POST /orders/<id>/capture`.
fn read_request(connection: &mut impl BufRead) -> Result<(DemoOrder, Vec<u8>)> {
    let (mut source, mut head) = (connection.take(MAX_REQUEST_BYTES), Vec::new());
    while !head.ends_with(b"\r\n\r\n") {
        ensure!(source.read_until(b'\n', &mut head)? > 0, "the connection has ended");
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head)?;
    let header = |name: &str| {
        let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| header.value).context("a header is missing")
    };
    source.take(str::from_utf8(header("content-length")?)?.parse()?).read_to_end(&mut Vec::new())?;
    let number = request.path.and_then(|path| path.strip_prefix("/orders/ord-")?.strip_suffix("/capture"));
    Ok((DemoOrder(number.context("no such path")?.parse()?), header("idempotency-key")?.to_vec()))
}
