//! Closing a client of librdkafka 2.16.0 can hang for ever (librdkafka #4884; rust-rdkafka #509 and #611). So a client
//! that is given up closes on a thread of its own, and may still be open as the process exits.

use rdkafka::ClientConfig;

pub fn close_in_background(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}

/// Every client's settings start from this.
pub fn blank_settings() -> ClientConfig {
    // Were librdkafka the first to start OpenSSL, `exit` would free it under the threads of a client that is still
    // open, and they would crash. `openssl_serves_open_clients_while_the_process_exits` plays this.
    openssl_sys::init();
    ClientConfig::new()
}
