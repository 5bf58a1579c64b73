//! A proxy in front of each broker. It cuts and delays connections, and catches a chosen request on its way.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::read_frame;

/// A late request that has found no worse moment is delivered after this.
const LATEST: Duration = Duration::from_secs(20);

/// Longer than the instances wait for a transaction.
const SPOILING: Duration = Duration::from_secs(6);

/// By their numbers in Kafka's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Produce = 0,
    JoinGroup = 11,
    InitProducerId = 22,
    AddOffsetsToTxn = 25,
    EndTxn = 26,
    TxnOffsetCommit = 28,
}

#[derive(Clone, Copy)]
pub enum Fate {
    Delivered,
    /// The connection is cut, and the broker never gets it.
    Lost,
    /// The broker acts on it, and the connection is cut before the reply.
    ReplyLost,
    /// The connection is cut, and the broker gets it in the middle of that client's next transaction.
    Late,
}

/// A request that waits for its fate. Dropped, it is delivered.
pub struct Caught {
    pub broker: usize,
    pub client: String,
    fate: Sender<Fate>,
}

impl Caught {
    pub fn meets(self, fate: Fate) {
        _ = self.fate.send(fate);
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Weather {
    #[default]
    Clear,
    /// Each request and reply waits this long.
    Slow(Duration),
    /// Connections are cut as soon as they are used.
    Cut,
    /// Connections stay open, and all that was sent arrives when it clears.
    Stalled,
}

#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// With the broker that has it, unless all do.
    weather: (Weather, Option<usize>),
    traps: Vec<(Request, String, Sender<Caught>)>,
    strays: Vec<Stray>,
    /// A late commit may have ended this client's transaction early. That shows only if the rest of it then fails.
    spoilt: Option<(String, Instant)>,
}

struct Stray {
    client: String,
    is_commit: bool,
    /// Its client has since ended the transaction that it belongs to.
    is_overtaken: bool,
    since: Instant,
    frame: Vec<u8>,
    upstream: TcpStream,
}

impl Wire {
    /// Returns the address to advertise for this broker.
    pub fn front(&self, broker: usize, upstream: SocketAddr) -> SocketAddr {
        let (wire, listener) = (self.clone(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let wire = wire.clone();
                thread::spawn(move || {
                    _ = wire.serve(broker, &client, upstream);
                    _ = client.shutdown(Shutdown::Both);
                });
            }
        });
        address
    }

    pub fn set(&self, weather: Weather, broker: Option<usize>) {
        self.state().weather = (weather, broker);
    }

    /// The next such request from a client whose id holds `client`.
    pub fn catch(&self, request: Request, client: &str) -> Receiver<Caught> {
        let (sender, caught) = mpsc::channel();
        self.state().traps.push((request, client.to_owned(), sender));
        caught
    }

    pub fn has_strays(&self) -> bool {
        self.deliver(|stray| stray.since.elapsed() > LATEST);
        !self.state().strays.is_empty()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn serve(&self, broker: usize, mut client: &TcpStream, address: SocketAddr) -> io::Result<()> {
        let mut upstream = TcpStream::connect(address)?;
        [client, &upstream].iter().try_for_each(|stream| stream.set_nodelay(true))?;
        let is_deaf = Arc::new(AtomicBool::new(false));
        let (wire, ends, deaf) = (self.clone(), (upstream.try_clone()?, client.try_clone()?), Arc::clone(&is_deaf));
        thread::spawn(move || {
            _ = wire.pass_replies(broker, &ends.0, &ends.1, &deaf);
            _ = ends.1.shutdown(Shutdown::Both);
        });
        while let Ok(frame) = read_frame(&mut client) {
            let (key, id) = (i16::from_be_bytes([frame[4], frame[5]]), client_id(&frame));
            match self.fate(broker, key, &id) {
                Fate::Delivered => self.deliver_strays_before(key, &id),
                Fate::Lost => break,
                Fate::ReplyLost => is_deaf.store(true, Ordering::SeqCst),
                Fate::Late => {
                    let (is_commit, since) = (key == Request::EndTxn as i16, Instant::now());
                    self.state().strays.push(Stray {
                        client: id,
                        is_commit,
                        is_overtaken: false,
                        since,
                        frame,
                        upstream,
                    });
                    return Ok(());
                }
            }
            if self.brave(broker).is_err() || key == Request::AddOffsetsToTxn as i16 && self.is_spoilt(&id) {
                break;
            }
            upstream.write_all(&frame)?;
        }
        upstream.shutdown(Shutdown::Write)
    }

    fn pass_replies(
        &self,
        broker: usize,
        mut from: &TcpStream,
        mut to: &TcpStream,
        deaf: &AtomicBool,
    ) -> io::Result<()> {
        loop {
            let frame = read_frame(&mut from)?;
            if deaf.load(Ordering::SeqCst) {
                return Ok(());
            }
            self.brave(broker)?;
            to.write_all(&frame)?;
        }
    }

    /// Waits as long as the weather says, or fails.
    fn brave(&self, broker: usize) -> io::Result<()> {
        loop {
            let (weather, place) = self.state().weather;
            match if place.is_none_or(|place| place == broker) { weather } else { Weather::Clear } {
                Weather::Clear => return Ok(()),
                Weather::Slow(delay) => break thread::sleep(delay),
                Weather::Cut => return Err(io::ErrorKind::ConnectionReset.into()),
                Weather::Stalled => thread::sleep(Duration::from_millis(fastrand::u64(20..200))),
            }
        }
        Ok(())
    }

    fn fate(&self, broker: usize, key: i16, client: &str) -> Fate {
        let mut state = self.state();
        let sprung = state.traps.iter().position(|(request, id, _)| *request as i16 == key && client.contains(id));
        let Some((_, _, trapper)) = sprung.map(|at| state.traps.remove(at)) else { return Fate::Delivered };
        drop(state);
        let (fate, verdict) = mpsc::channel();
        _ = trapper.send(Caught { broker, client: client.to_owned(), fate });
        verdict.recv().unwrap_or(Fate::Delivered)
    }

    /// At the worst moment: a commit when the next transaction has its records but no offsets, and anything else
    /// just before the next transaction's commit.
    fn deliver_strays_before(&self, key: i16, client: &str) {
        let moment = |stray: &Stray| if stray.is_commit { Request::AddOffsetsToTxn } else { Request::EndTxn };
        self.deliver(|stray| stray.client == client && stray.is_overtaken && key == moment(stray) as i16);
        let mut state = self.state();
        let overtaken = state.strays.iter_mut().filter(|stray| stray.client == client && key == Request::EndTxn as i16);
        overtaken.for_each(|stray| stray.is_overtaken = true);
    }

    fn is_spoilt(&self, client: &str) -> bool {
        self.state().spoilt.as_ref().is_some_and(|(id, since)| id == client && since.elapsed() < SPOILING)
    }

    fn deliver(&self, is_due: impl Fn(&Stray) -> bool) {
        let due = Vec::from_iter(self.state().strays.extract_if(.., |stray| is_due(stray)));
        for mut stray in due {
            if stray.is_commit {
                self.state().spoilt = Some((stray.client, Instant::now()));
            }
            _ = stray.upstream.write_all(&stray.frame);
            // For the broker to act on it.
            thread::sleep(Duration::from_millis(200));
            _ = stray.upstream.shutdown(Shutdown::Write);
        }
    }
}

/// It follows the length, the request's number and version, and the correlation id.
pub fn client_id(frame: &[u8]) -> String {
    let length = i16::from_be_bytes([frame[12], frame[13]]).max(0) as usize;
    String::from_utf8_lossy(&frame[14..14 + length]).into_owned()
}
