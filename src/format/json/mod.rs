//! JSON to values and back, copying whatever was not changed.

mod cursor;
mod decode;
mod encode;
mod outline;
mod projecting;
mod repeats;
mod scan;
mod surrogates;
#[cfg(test)]
mod tests;

pub use decode::{decode, decode_unicode};
pub use encode::{ObjectWriter, encode};
pub use projecting::ProjectingDecoder;
pub use repeats::rewritten;
