//! avro.
