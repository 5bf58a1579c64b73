//! The binary of `examples/steps`, which is a user's own onceflow.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

/// `cargo test` has built it, but not if it was told which test to run. So Cargo is asked, which then does nothing.
pub fn steps_binary() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--offline", "--example", "steps", "--message-format", "json-render-diagnostics"]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release")).current_dir(env!("CARGO_MANIFEST_DIR"));
        // Cargo sets these for a test. Some build scripts watch them, and would run again.
        let is_of_test =
            |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| name.starts_with(it));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_of_test)) {
            cargo.env_remove(name);
        }
        let built = cargo.output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        let mut messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>();
        messages.find_map(|message| Some(message.unwrap()["executable"].as_str()?.into())).unwrap()
    })
}
