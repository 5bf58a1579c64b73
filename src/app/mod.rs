//! What people use: the command line, the admin server with its console, test cases and the private broker.

pub mod admin;
pub mod cases;
pub mod cli;
pub mod dev;

pub use cli::{main, main_with};
