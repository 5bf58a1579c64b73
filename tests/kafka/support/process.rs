//! A process in the background, and the ways to hurt it.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_until;

const LOG_LINES_SHOWN: usize = 100;

/// One running instance. Dropping it kills it, and shows its log if the test is failing.
pub struct Instance {
    child: Child,
    log: NamedTempFile,
}

impl Instance {
    pub fn spawn(command: &mut Command) -> Instance {
        let log = NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(log.as_file().try_clone().unwrap());
        Instance::logging_to(log, command)
    }

    pub(super) fn logging_to(log: NamedTempFile, command: &mut Command) -> Instance {
        Instance { child: command.stderr(log.as_file().try_clone().unwrap()).spawn().unwrap(), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Waits until the log holds `text` at least `times` times.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str, times: usize) {
        wait_until(&format!("`{text}` is logged {times} times"), || self.log().matches(text).count() >= times);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process exits", || !self.is_running());
        self.child.wait().unwrap()
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.send(Signal::TERM);
        self.wait()
    }

    /// Sends two signals and waits. Two of one kind could be merged.
    #[track_caller]
    pub fn terminate_and_interrupt(&mut self) -> ExitStatus {
        self.send(Signal::TERM);
        self.send(Signal::INT);
        self.wait()
    }

    #[track_caller]
    pub fn kill9(&mut self) {
        self.send(Signal::KILL);
        self.child.wait().unwrap();
    }

    #[track_caller]
    pub fn freeze(&mut self) {
        self.send(Signal::STOP);
    }

    #[track_caller]
    pub fn thaw(&mut self) {
        self.send(Signal::CONT);
    }

    pub fn threads(&self) -> usize {
        fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().count()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    pub fn peak_rss_bytes(&self) -> u64 {
        self.memory("VmHWM:")
    }

    pub fn memory(&self, field: &str) -> u64 {
        memory(self.pid(), field).expect("the process has exited")
    }

    /// An instance that crashed by itself must not pass for one that the test killed.
    #[track_caller]
    fn send(&mut self, which: Signal) {
        assert!(self.is_running(), "the process had already exited: {}", self.child.wait().unwrap());
        signal(self.pid(), which);
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let end = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- end of the log of process {} ---\n{}", self.pid(), end.join("\n"));
        }
    }
}

/// A field of `/proc/<pid>/status`, in bytes, while the process runs.
pub fn memory(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024)
}

pub(super) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}
