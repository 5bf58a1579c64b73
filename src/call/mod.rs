//! Calls to outside services: what a task asks for and is told, and the client that makes them.

mod client;
mod message;

pub use client::Caller;
pub use message::{Ask, CallRequest, HttpRequest, HttpResponse, Reply};
