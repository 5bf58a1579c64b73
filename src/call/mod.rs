//! Calls to outside services: what a task asks for and is told, and the client that makes them.

mod client;
mod message;

pub use client::Caller;
pub use message::{Answer, Ask, HttpRequest, Reply, Request};
