//! Tests of the package as a whole, which may import any folder.

pub mod compatibility;
mod file_map;
mod fuzz;
