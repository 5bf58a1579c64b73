//! A user's folder with a topology file in it, and the binary run from there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use super::{Instance, Kafka, binary};

pub struct Project {
    folder: TempDir,
    program: PathBuf,
    env: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// Writes `topology.yaml`, for commands that find `kafka` in `KAFKA_BROKERS`.
    pub fn new(kafka: &Kafka, topology: &str) -> Project {
        Project::offline(topology).with_env("KAFKA_BROKERS", &kafka.brokers)
    }

    /// For commands that need no broker.
    pub fn offline(topology: &str) -> Project {
        let folder = TempDir::with_prefix("onceflow-project-").unwrap();
        let project = Project { folder, program: binary(), env: BTreeMap::new() };
        project.write("topology.yaml", topology);
        project
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Project {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Runs the binary of `examples/steps` in place of ours.
    pub fn with_steps(self) -> Project {
        Project { program: super::example::steps_binary().into(), ..self }
    }

    pub fn set_binary(&mut self, program: PathBuf) {
        self.program = program;
    }

    /// Keeps to the binary as it is now, so that a build does not change a long run.
    pub fn pin_binary(&mut self) {
        let pinned = self.path().join("onceflow");
        fs::copy(&self.program, &pinned).unwrap();
        self.program = pinned;
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Adds lines to the end of `topology.yaml`.
    pub fn append(&self, lines: &str) {
        self.write("topology.yaml", fs::read_to_string(self.path().join("topology.yaml")).unwrap() + lines);
    }

    /// Runs to the end. `line` is split at spaces, as in `run topology.yaml --drain`.
    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.run_with_stdin(line, "")
    }

    #[track_caller]
    pub fn run_with_stdin(&self, line: &str, input: impl AsRef<[u8]>) -> Finished {
        // Files, unlike pipes, never fill up and block.
        let [stdin, stdout, stderr] = [(); 3].map(|()| NamedTempFile::new().unwrap());
        fs::write(&stdin, input).unwrap();
        let mut command = self.command(line);
        command.stdin(File::open(&stdin).unwrap()).stdout(stdout.reopen().unwrap());
        let mut instance = Instance::logging_to(stderr, &mut command);
        let code = instance.wait().code();
        Finished {
            code,
            stdout: String::from_utf8_lossy(&fs::read(&stdout).unwrap()).into_owned(),
            stderr: instance.log(),
        }
    }

    /// Starts it in the background.
    pub fn start(&self, line: &str) -> Instance {
        Instance::spawn(&mut self.command(line))
    }

    /// [`Project::start`] from a shell that has run `commands`, which may set limits.
    pub fn start_after(&self, commands: &str, line: &str) -> Instance {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"{commands}; exec "$@""#), "sh"]).arg(&self.program);
        Instance::spawn(&mut self.completed(shell, line))
    }

    pub fn command(&self, line: &str) -> Command {
        self.completed(Command::new(&self.program), line)
    }

    fn completed(&self, mut command: Command, line: &str) -> Command {
        command.args(line.split_whitespace()).current_dir(self.path()).env_remove("KAFKA_BROKERS");
        // Whatever an instance keeps by default stays out of the developer's home.
        command.env("XDG_DATA_HOME", self.path().join(".data")).env("XDG_STATE_HOME", self.path().join(".state"));
        command.envs(&self.env);
        command
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Finished {
        self.exited_with(0)
    }

    #[track_caller]
    pub fn exited_with(self, code: i32) -> Finished {
        assert_eq!(self.code, Some(code), "\n--- stdout ---\n{}\n--- stderr ---\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn saying(self, text: &str) -> Finished {
        assert!(self.stderr.contains(text), "`{text}` is not in:\n{}", self.stderr);
        self
    }
}
