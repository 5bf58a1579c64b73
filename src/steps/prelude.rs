//! The names that a step is written with.

pub use std::sync::Arc;
pub use std::time::Duration;

pub use crate::base::value::Value;
pub use crate::base::value::shape::Shape;
pub use crate::expr::{Frame, Program, Scope, Slot};
pub use crate::plan::read::keys::*;
pub use crate::plan::read::*;
pub use crate::plan::*;
pub use crate::stored::digest::{Digest, digest};
