//! Avro datums, without any framing. `docs/reference/formats.md` states the mapping and the rules.
//!
//! An [`AvroSchema`] is a flat table of types, and encodes values. An [`AvroDecoder`] is a flat table of
//! steps, compiled from a writer's schema and a reader's.

pub(super) mod decimal;
mod decode;
mod defaults;
mod encode;
mod names;
mod parse;
mod plan;
mod prepare;
mod schema;
mod shape;
pub(super) mod temporal;
#[cfg(test)]
mod tests;
mod wire;

pub use decode::AvroDecoder;
pub use schema::AvroSchema;
