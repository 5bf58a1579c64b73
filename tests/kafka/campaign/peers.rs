//! A proxy in front of each node, for the other nodes. It can cut one broker off from them, and leaves its clients alone.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::wire::client_id;
use crate::support::read_frame;

#[derive(Clone, Default)]
pub struct Peers(Arc<(Mutex<Option<usize>>, Condvar)>);

impl Peers {
    /// Returns the address at which the other nodes find this one.
    pub fn front(&self, node: usize, upstream: SocketAddr) -> SocketAddr {
        let (peers, listener) = (self.clone(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let peers = peers.clone();
                thread::spawn(move || peers.serve(node, &caller, upstream));
            }
        });
        address
    }

    /// Connections stay open, and what was sent arrives when the cut heals, as after a loss of packets.
    pub fn cut_off(&self, broker: Option<usize>) {
        *self.0.0.lock().unwrap() = broker;
        self.0.1.notify_all();
    }

    fn serve(&self, node: usize, mut caller: &TcpStream, address: SocketAddr) -> io::Result<()> {
        let upstream = TcpStream::connect(address)?;
        [caller, &upstream].iter().try_for_each(|stream| stream.set_nodelay(true))?;
        let first = read_frame(&mut caller)?;
        let ends = [node, calling_node(&client_id(&first))];
        self.pass(&first, &upstream, ends)?;
        let relay = |mut from: &TcpStream, to: &TcpStream| {
            while read_frame(&mut from).and_then(|frame| self.pass(&frame, to, ends)).is_ok() {}
            to.shutdown(Shutdown::Both)
        };
        thread::scope(|scope| {
            scope.spawn(|| relay(&upstream, caller));
            relay(caller, &upstream)
        })
    }

    fn pass(&self, frame: &[u8], mut to: &TcpStream, ends: [usize; 2]) -> io::Result<()> {
        let (cut, healed) = &*self.0;
        drop(healed.wait_while(cut.lock().unwrap(), |cut| cut.is_some_and(|broker| ends.contains(&broker))));
        to.write_all(frame)
    }
}

/// A node's id is the first number in each of its client ids, as in `2`, `raft-client-2` and `broker-2-fetcher-0`.
fn calling_node(client: &str) -> usize {
    client.split('-').find_map(|part| part.parse().ok()).unwrap_or_else(|| panic!("which node is `{client}`?"))
}
