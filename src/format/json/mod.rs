//! JSON to values and back, copying whatever was not changed.

mod cursor;
mod decode;
mod encode;
mod repeats;
mod scan;
#[cfg(test)]
mod tests;

pub use decode::decode;
pub use encode::encode;
pub use repeats::rewritten;
