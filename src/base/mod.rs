//! What every other folder shares: records, values, limits, text and credentials.

pub mod credentials;
pub mod descriptors;
pub mod form;
pub mod limits;
pub mod record;
pub mod runtime;
pub mod sync;
pub mod text;
pub mod value;
