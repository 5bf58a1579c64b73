//! `onceflow run` as a child process, so that it can really be killed.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const TOPOLOGY: &str = include_str!("../../../../examples/payments.yaml");
const TOPOLOGY_FILE: &str = "payments.yaml";

/// A temporary folder with the topology file and the processor's data.
pub struct Project {
    folder: TempDir,
    brokers: SocketAddr,
    payments: SocketAddr,
}

impl Project {
    pub fn create(brokers: SocketAddr, payments: SocketAddr) -> Result<Project> {
        let folder = TempDir::with_prefix("onceflow-demo-")?;
        fs::write(folder.path().join(TOPOLOGY_FILE), TOPOLOGY)?;
        Ok(Project { folder, brokers, payments })
    }

    pub fn run(&self, flag: &str) -> Result<Processor> {
        let log = self.folder.path().join("run.log");
        let child = Command::new(std::env::current_exe()?)
            .args(["run", TOPOLOGY_FILE, "--data-dir", "data", flag])
            .current_dir(&self.folder)
            .env("KAFKA_BROKERS", self.brokers.to_string())
            .env("PAYMENTS_URL", format!("http://{}", self.payments))
            .env("NO_PROXY", self.payments.ip().to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()
            .context("cannot start `onceflow run`")?;
        Ok(Processor { child, log })
    }
}

pub struct Processor {
    child: Child,
    log: PathBuf,
}

impl Processor {
    /// Returns an error if the process has failed.
    pub fn has_finished(&mut self) -> Result<bool> {
        match self.child.try_wait()? {
            Some(status) if !status.success() => {
                bail!("`onceflow run` ended with {status}:\n{}", fs::read_to_string(&self.log)?)
            }
            status => Ok(status.is_some()),
        }
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        ensure!(!self.has_finished()?, "`onceflow run` was stopped");
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }
}

impl Drop for Processor {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
