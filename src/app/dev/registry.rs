//! Starts Apicurio Registry, which serves Confluent's API and keeps its schemas in memory.

use std::sync::atomic::AtomicBool;

use super::error::DevError;
use super::server::Server;
use super::supervisor::{Launch, PROBE_LIMIT, Shutdown, Supervisor, scratch_folder};
use super::{APICURIO_VERSION, jars, java, ports};
use crate::base::runtime;

const JVM_OPTIONS: &str = "-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dquarkus.log.level=WARN";
const CONFLUENT_API: &str = "/apis/ccompat/v6";

/// It stops when this is dropped or the process dies.
pub struct Registry {
    pub url: String,
    pub pid: u32,
    supervisor: Supervisor,
}

impl Registry {
    /// Returns before it is ready, so that a broker can start meanwhile. Port 0 picks a free one.
    pub fn launch(port: u16) -> Result<Self, DevError> {
        let java = java::find()?;
        let runner = format!("apicurio-registry-app-{APICURIO_VERSION}.Final-runner.jar");
        let runner = jars::fetch_once(Server::Registry, APICURIO_VERSION)?.join(runner);
        let (address, _) = ports::reserve(Server::Registry, port)?;
        let scratch = scratch_folder(Server::Registry)?;
        let (supervisor, pid) = Supervisor::spawn(Launch {
            server: Server::Registry,
            java: &java,
            jvm_options: JVM_OPTIONS,
            preparation: Vec::new(),
            main: vec![
                format!("-Dquarkus.http.host={}", address.ip()),
                format!("-Dquarkus.http.port={}", address.port()),
                // A killed Vert.x leaves its cache folder behind.
                format!("-Djava.io.tmpdir={}", scratch.path().display()),
                "-jar".to_owned(),
                runner.display().to_string(),
            ],
            scratch,
            stop: Shutdown::AtOnce,
        })?;
        Ok(Self { url: format!("http://{address}{CONFLUENT_API}"), pid, supervisor })
    }

    /// Returns once it answers, or soon after `stop` is set.
    pub fn wait_until_ready(&mut self, stop: &AtomicBool) -> Result<(), DevError> {
        let client = reqwest::Client::builder().no_proxy().timeout(PROBE_LIMIT).build();
        let client = client.map_err(DevError::not_ready(Server::Registry))?;
        let subjects = format!("{}/subjects", self.url);
        let list_subjects = async || client.get(&subjects).send().await?.error_for_status().map(drop);
        self.supervisor.retry(stop, || runtime::block_on(list_subjects()))
    }

    pub fn ensure_running(&mut self) -> Result<(), DevError> {
        self.supervisor.ensure_running()
    }
}
