//! The two programs that can be started, as messages and folders name them.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub struct Server {
    name: &'static str,
    /// Its folders are named after this.
    pub slug: &'static str,
    pub port_flag: &'static str,
}

pub const KAFKA: Server = Server { name: "Kafka", slug: "kafka", port_flag: "--port" };
pub const REGISTRY: Server = Server { name: "Apicurio Registry", slug: "apicurio", port_flag: "--registry-port" };

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
