//! json_schema.
