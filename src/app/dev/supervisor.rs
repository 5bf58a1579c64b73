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

use super::error::{DevError, cannot, not_ready};
use super::server::Server;

const SCRIPT: &str = include_str!("supervisor.sh");
const START_LIMIT: Duration = Duration::from_secs(180);
/// One probe of [`Supervisor::retry`] should wait this long.
pub const PROBE_LIMIT: Duration = Duration::from_secs(2);

pub struct Launch<'a> {
    pub server: Server,
    pub java: &'a Path,
    pub jvm_options: &'a str,
    /// Java first runs with these arguments, if there are any, and must succeed.
    pub preparation: Vec<String>,
    /// Java then runs the server with these.
    pub main: Vec<String>,
    /// It is removed when the server is gone.
    pub scratch: TempDir,
    /// A server whose data outlives it is shut down in good order. Any other is killed.
    pub keeps_data: bool,
}

pub fn scratch_folder(server: Server) -> Result<TempDir, DevError> {
    TempDir::with_prefix(format!("onceflow-{}-", server.slug)).map_err(cannot("create a temporary folder"))
}

pub struct Supervisor {
    /// This is the server's own, and not the script's.
    pub pid: u32,
    server: Server,
    shell: Child,
    output: BufReader<ChildStdout>,
}

impl Supervisor {
    /// Returns once the server's process has begun.
    pub fn spawn(launch: Launch<'_>) -> Result<Self, DevError> {
        let mut shell = Command::new("sh")
            .args(["-c", SCRIPT, &format!("onceflow-{}", launch.server.slug)])
            .arg(launch.scratch.path())
            .arg(if launch.keeps_data { "TERM" } else { "KILL" })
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
        let (mut supervisor, mut line) = (Self { pid: 0, server: launch.server, shell, output }, String::new());
        let pid = supervisor.output.read_line(&mut line).ok().and_then(|_| line.trim().parse().ok());
        supervisor.pid = pid.ok_or_else(|| supervisor.ended())?;
        Ok(supervisor)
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
                return Err(not_ready(self.server)(error));
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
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
