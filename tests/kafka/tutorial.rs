//! Follows `docs/tutorial.md` from an empty folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use tempfile::TempDir;

use crate::docs::read;
use crate::support::{Instance, ONCEFLOW};

/// The tutorial's address. The test's own broker takes a free port.
const SHOWN_BROKERS: &str = "127.0.0.1:9092";

/// A user at a shell.
struct Reader {
    /// Before `home`, which must outlast it.
    dev: Option<Instance>,
    brokers: String,
    folder: PathBuf,
    home: TempDir,
}

impl Reader {
    fn shell(&self, line: &str) -> Command {
        let path = format!("{}:{}", Path::new(ONCEFLOW).parent().unwrap().display(), env!("PATH"));
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(&self.folder).env("PATH", path).env("KAFKA_BROKERS", &self.brokers);
        shell.env("XDG_DATA_HOME", self.home.path().join(".data"));
        shell
    }

    /// Returns what the terminal shows.
    fn enter(&mut self, line: &str) -> String {
        if let Some(folder) = line.strip_prefix("cd ") {
            self.folder.push(folder);
            return String::new();
        }
        if line == "onceflow dev" {
            let dev = Instance::spawn(&mut self.shell("exec onceflow dev --port 0"));
            dev.wait_for_log("stops it.\n", 1);
            // The lines before it are those of a first start, which fetches Kafka.
            let ready = format!("{}\n", dev.log().lines().last().unwrap());
            self.brokers = Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(&ready).unwrap().as_str().to_owned();
            self.dev = Some(dev);
            return ready.replace(&self.brokers, SHOWN_BROKERS);
        }
        let mut command = Instance::spawn(&mut self.shell(&format!("exec {line}")));
        assert!(command.wait().success(), "`{line}` failed");
        command.log()
    }

    fn topology(&self) -> String {
        fs::read_to_string(self.folder.join("topology.yaml")).unwrap()
    }

    fn edit(&self, diff: &str) {
        let side = |mark| String::from_iter(diff.split_inclusive('\n').filter_map(|line| line.strip_prefix(mark)));
        let (topology, old, new) = (self.topology(), side('-'), side('+'));
        assert_eq!(topology.matches(&old).count(), 1, "{diff}");
        fs::write(self.folder.join("topology.yaml"), topology.replace(&old, &new)).unwrap();
    }
}

/// `…` stands for any text in a line, and on a line of its own for any lines.
fn fits(shown: &str, printed: &str) -> bool {
    let pattern = shown.lines().map(|line| match line {
        "…" => r"(.*\n)*".to_owned(),
        _ => regex::escape(line).replace('…', ".*") + r"\n",
    });
    Regex::new(&format!("^{}$", String::from_iter(pattern))).unwrap().is_match(printed)
}

#[test]
fn the_tutorial_works_as_written() {
    let home = TempDir::with_prefix("onceflow-tutorial-").unwrap();
    // Until `dev` runs, no command may need a broker.
    let mut reader = Reader { dev: None, brokers: "127.0.0.1:1".to_owned(), folder: home.path().to_owned(), home };
    let mut commands = 0;
    for block in read("docs/tutorial.md").split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("yaml", file) if file.starts_with("# ") => {
                let (name, contents) = file["# ".len()..].split_once('\n').unwrap();
                fs::write(reader.folder.join(name), contents).unwrap();
            }
            ("yaml", shown) => assert!(reader.topology().contains(shown), "{shown}"),
            ("jsonl", sales) => fs::write(reader.folder.join("sales.jsonl"), sales).unwrap(),
            ("diff", diff) => reader.edit(diff),
            ("console", session) => {
                for exchange in session.strip_prefix("$ ").unwrap().split("\n$ ") {
                    let (line, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    let printed = reader.enter(line);
                    assert!(fits(shown, &printed), "`{line}` printed:\n{printed}\nThe tutorial shows:\n{shown}");
                    commands += 1;
                }
            }
            (language, _) => panic!("no test runs a block of `{language}`"),
        }
    }
    assert!(commands > 15);
    assert!(reader.dev.unwrap().terminate().success());
}
