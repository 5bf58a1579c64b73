//! Calls to outside services: what a task asks for and is told, and the client that makes them.

mod message;

pub use message::{Answer, Reply, Request};
