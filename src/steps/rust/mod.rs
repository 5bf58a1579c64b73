//! `use`, which runs steps that users write in Rust: the public types that they see, and their code as the engine holds it.

mod code;
mod error;
mod misfit;
mod panics;
mod read;
mod record;
mod setting;
mod step;
mod steps;
#[cfg(test)]
pub mod tests;

pub use code::{Code, CodeKind, Given, JsonEdit, StepVerdict};
pub use error::{Error, ErrorKind};
pub use panics::hide_messages as hide_panic_messages;
pub use read::USE;
pub use record::Record;
pub use setting::Setting;
pub use step::Use;
pub use steps::{Steps, registered};
