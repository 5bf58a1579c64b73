//! Turns SIGTERM and SIGINT into a flag that long-running commands watch.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{SignalKind, signal};

use crate::base::runtime;

/// The first signal sets the flag. A second one ends the process at once, which loses nothing.
pub fn stop_flag() -> io::Result<Arc<AtomicBool>> {
    let _entered = runtime::shared().enter();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&stop);
    tokio::spawn(async move {
        let mut next_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next_signal().await;
        // It may be set already, by a command that is ending and has yet to say why.
        flag.store(true, Ordering::Relaxed);
        next_signal().await;
        tracing::warn!("signalled again; stopping at once");
        std::process::exit(1);
    });
    Ok(stop)
}
