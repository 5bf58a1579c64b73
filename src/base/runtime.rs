//! The tokio runtimes. Whatever only waits on the network shares one. Calls and database pools work for each record,
//! so each of those has its own, and cannot hold up the admin server or a signal.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

pub fn new() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Its thread starts on first use, and runs until the process ends.
pub fn shared() -> &'static Handle {
    static SHARED: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = new().expect("the process has no file descriptors left for a runtime");
        let (handle, run) = (runtime.handle().clone(), move || runtime.block_on(std::future::pending::<()>()));
        std::thread::Builder::new().name("network".into()).spawn(run).expect("the process can start no more threads");
        handle
    });
    &SHARED
}

/// Waits for the future on the caller's thread, which must not be one that runs async tasks.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    shared().block_on(future)
}
