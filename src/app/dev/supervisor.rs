//! Ties a server's life to ours.
//!
//! A process that gets SIGKILL runs no code, but the kernel closes its pipes. So a small shell script stands
//! between us and the server, and stops it and removes its files when our end of its standard input closes.

use std::error::Error;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::error::{DevError, cannot};
use super::server::Server;

const SCRIPT: &str = include_str!("supervisor.sh");
const START_LIMIT: Duration = Duration::from_secs(180);
/// How long one probe of [`Supervisor::retry`] should wait.
pub const PROBE_LIMIT: Duration = Duration::from_secs(2);

pub struct Launch<'a> {
    pub server: Server,
    pub java: &'a Path,
    pub jvm_options: &'a str,
    /// Java's arguments for a run that must succeed first. Empty if there is none.
    pub preparation: Vec<String>,
    /// Java's arguments for the server itself.
    pub main: Vec<String>,
    /// It is removed when the server is gone.
    pub scratch: TempDir,
    pub stop: Shutdown,
}

pub enum Shutdown {
    /// For data that outlives the server.
    Orderly,
    AtOnce,
}

pub fn scratch_folder(server: Server) -> Result<TempDir, DevError> {
    TempDir::with_prefix(format!("onceflow-{}-", server.slug())).map_err(cannot("create a temporary folder"))
}

pub struct Supervisor {
    server: Server,
    shell: Child,
    output: BufReader<ChildStdout>,
}

impl Supervisor {
    /// Returns once the server's process has begun, with its pid.
    pub fn spawn(launch: Launch<'_>) -> Result<(Self, u32), DevError> {
        let mut shell = Command::new("sh")
            .args(["-c", SCRIPT, &format!("onceflow-{}", launch.server.slug())])
            .arg(launch.scratch.path())
            .arg(match launch.stop {
                Shutdown::Orderly => "TERM",
                Shutdown::AtOnce => "KILL",
            })
            .args([launch.preparation.join("\n"), launch.main.join("\n")])
            .arg(launch.java)
            .args(["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"])
            .args(launch.jvm_options.split_whitespace())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Ctrl-C must reach only us, or it would end the script before it has cleaned up.
            .process_group(0)
            .spawn()
            .map_err(cannot("run sh"))?;
        let _removed_by_the_script = launch.scratch.keep();
        let output = BufReader::new(shell.stdout.take().expect("stdout is piped"));
        let mut supervisor = Self { server: launch.server, shell, output };
        let pid = supervisor.read_pid().ok_or_else(|| supervisor.ended())?;
        Ok((supervisor, pid))
    }

    pub fn ensure_running(&mut self) -> Result<(), DevError> {
        if matches!(self.shell.try_wait(), Ok(None)) { Ok(()) } else { Err(self.ended()) }
    }

    /// Probes a starting server until it answers, it ends, or `stop` is set.
    pub fn retry<E>(&mut self, stop: &AtomicBool, probe: impl Fn() -> Result<(), E>) -> Result<(), DevError>
    where
        E: Error + Send + Sync + 'static,
    {
        let started = Instant::now();
        while let Err(error) = probe() {
            self.ensure_running()?;
            if stop.load(Ordering::Relaxed) {
                return Err(DevError::Interrupted(self.server));
            }
            if started.elapsed() > START_LIMIT {
                return Err(DevError::not_ready(self.server)(error));
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn read_pid(&mut self) -> Option<u32> {
        let mut line = String::new();
        self.output.read_line(&mut line).ok()?;
        line.trim().parse().ok()
    }

    /// Waits for the server to be gone.
    fn ended(&mut self) -> DevError {
        DevError::Ended(self.server, io::read_to_string(&mut self.output).unwrap_or_default().trim().to_owned())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Waiting closes the script's standard input first.
        let _ = self.shell.wait();
    }
}
