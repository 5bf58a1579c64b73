//! Finds out that a port is free before a JVM takes seconds to fail on it.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use super::error::{DevError, cannot};
use super::server::Server;

/// These ports are below those that the kernel hands out, or a connection could take the port while the JVM starts.
const UNASSIGNED: std::ops::Range<u16> = 20_000..32_768;

/// The port is held until the listener is dropped. 0 picks a free one.
pub fn reserve(server: Server, port: u16) -> Result<(SocketAddr, TcpListener), DevError> {
    if port == 0
        && let Some(reserved) = (0..100).find_map(|_| reserve(server, fastrand::u16(UNASSIGNED)).ok())
    {
        return Ok(reserved);
    }
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(DevError::PortTaken(server, port)),
        other => other.map_err(cannot(format!("listen on port {port}"))),
    }
}
