//! Finds out that a port is free before a JVM takes seconds to fail on it.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use super::error::{DevError, cannot};
use super::server::Server;

/// The port is held until the listener is dropped. 0 picks a free one.
pub fn reserve(server: Server, port: u16) -> Result<(SocketAddr, TcpListener), DevError> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(DevError::PortTaken(server, port)),
        other => other.map_err(cannot(format!("listen on port {port}"))),
    }
}
