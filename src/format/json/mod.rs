//! JSON to values and back, copying whatever was not changed.

mod cursor;
mod decode;
mod encode;
mod repeats;
mod scan;
mod surrogates;
#[cfg(test)]
mod tests;

pub use decode::{decode, decode_unicode};
pub use encode::encode;
pub use repeats::rewritten;
