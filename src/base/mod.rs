//! What every other folder shares: records, values, limits and text.

pub mod limits;
pub mod record;
pub mod runtime;
pub mod sync;
pub mod text;
pub mod value;
