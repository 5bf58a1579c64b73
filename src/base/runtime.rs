//! Each thread that waits on the network has a runtime of its own, so that none can hold up another.

pub fn new() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
