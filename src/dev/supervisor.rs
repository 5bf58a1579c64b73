//! Ties the broker's life to ours.
//!
//! A process that gets SIGKILL runs no code, but the kernel closes its pipes. So a small shell script stands
//! between us and the broker, and stops it and removes its files when our end of its standard input closes.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::TempDir;

const SCRIPT: &str = include_str!("supervisor.sh");

pub struct Launch<'a> {
    pub java: &'a Path,
    pub jvm_options: &'a str,
    pub jars: &'a Path,
    /// Holds `kafka.properties`. It is removed when the broker is gone.
    pub scratch: TempDir,
    /// The id to format the data folder with, unless it is formatted already.
    pub new_cluster_id: Option<String>,
    pub stop: Stop,
}

pub enum Stop {
    /// For data that outlives the broker.
    Orderly,
    AtOnce,
}

pub struct Supervisor {
    shell: Child,
    output: BufReader<ChildStdout>,
}

impl Supervisor {
    pub fn spawn(launch: Launch<'_>) -> io::Result<Self> {
        let mut shell = Command::new("sh")
            .args(["-c", SCRIPT, "onceflow-kafka"])
            .arg(launch.scratch.path())
            .arg(match launch.stop {
                Stop::Orderly => "TERM",
                Stop::AtOnce => "KILL",
            })
            .arg(launch.new_cluster_id.unwrap_or_default())
            .arg(launch.java)
            .args(["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"])
            .args(launch.jvm_options.split_whitespace())
            .arg("-cp")
            .arg(launch.jars.join("*"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Ctrl-C must reach only us, or it would end the script before it has cleaned up.
            .process_group(0)
            .spawn()?;
        let _removed_by_the_script = launch.scratch.keep();
        let output = BufReader::new(shell.stdout.take().expect("stdout is piped"));
        Ok(Self { shell, output })
    }

    /// Waits for the broker's process to begin. `None` if it never did.
    pub fn broker_pid(&mut self) -> Option<u32> {
        let mut line = String::new();
        self.output.read_line(&mut line).ok()?;
        line.trim().parse().ok()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.shell.try_wait(), Ok(None))
    }

    /// Waits for the broker to be gone.
    pub fn end_of_log(&mut self) -> String {
        io::read_to_string(&mut self.output).unwrap_or_default().trim().to_owned()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Waiting closes the script's standard input first.
        let _ = self.shell.wait();
    }
}
