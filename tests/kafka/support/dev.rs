//! An `onceflow dev` that lives no longer than the tests.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde::de::DeserializeOwned;

use super::ONCEFLOW;

/// A static is never dropped, so `dev` is stopped by its standard input closing, as it does on any exit.
const UNTIL_STDIN_CLOSES: &str = r#"trap '' INT; "$@" & exec >&-; read -r _; kill $! 2>/dev/null; wait"#;

pub struct Dev {
    tether: Child,
}

impl Dev {
    /// Returns once it is ready, with what it then printed.
    pub fn start<'a, Ready: DeserializeOwned>(arguments: impl IntoIterator<Item = &'a str>) -> (Dev, Ready) {
        let mut tether = Command::new("sh")
            .args(["-c", UNTIL_STDIN_CLOSES, "sh", ONCEFLOW, "dev", "--json"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(tether.stdout.take().unwrap()).read_line(&mut line).unwrap();
        (Dev { tether }, serde_json::from_str(&line).expect("`onceflow dev` did not start; its message is above"))
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        // Waiting closes the tether's standard input first.
        let _ = self.tether.wait();
    }
}
