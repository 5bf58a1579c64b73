//! The two programs that can be started, as messages and folders name them.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Kafka,
    Registry,
}

impl Server {
    /// For the names of folders.
    pub fn slug(self) -> &'static str {
        match self {
            Server::Kafka => "kafka",
            Server::Registry => "apicurio",
        }
    }

    pub fn port_flag(self) -> &'static str {
        match self {
            Server::Kafka => "--port",
            Server::Registry => "--registry-port",
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Server::Kafka => "Kafka",
            Server::Registry => "Apicurio Registry",
        })
    }
}
