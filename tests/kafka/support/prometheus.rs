//! Scraping an instance as Prometheus does, and its `promtool`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use tempfile::NamedTempFile;

use super::http::Request;
use super::{Instance, PATIENCE};

pub struct Scraper {
    base: String,
}

pub struct Scrape {
    pub text: String,
    /// By series, less the prefix and the labels that all have, such as `retries_total{tier="1"}`.
    pub values: BTreeMap<String, f64>,
}

impl Scraper {
    pub fn of(instance: &Instance) -> Scraper {
        let logged = regex::Regex::new(r"admin server listening.*?(127\.0\.0\.1:\d+)\s").unwrap();
        super::wait_until("the admin server listens", || logged.is_match(&instance.log()));
        Scraper { base: format!("http://{}", &logged.captures(&instance.log()).unwrap()[1]) }
    }

    pub fn status_of(&self, path: &str) -> u16 {
        Request::new("GET", path, []).send(&self.base).status
    }

    /// Of a topology with one stage.
    #[track_caller]
    pub fn scrape(&self) -> Scrape {
        let reply = Request::new("GET", "/metrics", []).send(&self.base);
        assert_eq!(reply.status, 200, "{}", reply.body);
        let sample = regex::Regex::new(r#"^onceflow_(\w+)\{topology="[^"]+",stage="[^"]+",?(.*)\} (\S+)$"#).unwrap();
        let read = |line| {
            let (_, [name, labels, value]) = sample.captures(line).expect(line).extract();
            (format!("{name}{{{labels}}}").replace("{}", ""), value.parse().unwrap())
        };
        let values = reply.body.lines().filter(|line| !line.starts_with('#')).map(read).collect();
        Scrape { values, text: reply.body }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Scrape {
        let started = Instant::now();
        loop {
            let scrape = self.scrape();
            if holds(&scrape) {
                return scrape;
            }
            assert!(started.elapsed() < PATIENCE, "waited in vain for {what}:\n{}", scrape.text);
            thread::sleep(std::time::Duration::from_millis(100));
        }
    }

    /// Waits for one scrape that has all of these values.
    #[track_caller]
    pub fn wait_for(&self, expected: &[(&str, u32)]) -> Scrape {
        let has = |scrape: &Scrape, series: &str, value: u32| scrape.values.get(series) == Some(&value.into());
        self.wait_until(&format!("{expected:?}"), |scrape| expected.iter().all(|it| has(scrape, it.0, it.1)))
    }
}

/// Runs it with `input` as its standard input, and fails the test if it objects.
#[track_caller]
pub fn promtool(arguments: &[&str], input: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let program = Some(root.join("target/promtool/promtool")).filter(|unpacked| unpacked.exists());
    let stdin = NamedTempFile::new().unwrap();
    fs::write(&stdin, input).unwrap();
    let mut command = Command::new(program.unwrap_or("promtool".into()));
    let output = command.args(arguments).current_dir(root).stdin(stdin.reopen().unwrap()).output();
    let output = output.expect("promtool is missing; scripts/install-packages gets it");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "promtool {arguments:?}:\n{}", String::from_utf8_lossy(&said));
}
