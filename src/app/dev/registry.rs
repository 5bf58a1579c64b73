//! Starts Apicurio Registry, which serves Confluent's API and keeps its schemas in memory.

use std::sync::atomic::AtomicBool;

use super::error::{DevError, not_ready};
use super::server::REGISTRY;
use super::supervisor::{Launch, PROBE_LIMIT, Supervisor, scratch_folder};
use super::{APICURIO_VERSION, KAFKA_VERSION, jars, java, ports};
use crate::base::runtime;

const JVM_OPTIONS: &str = "-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dquarkus.log.level=WARN";
const CONFLUENT_API: &str = "/apis/ccompat/v6";

/// It stops when this is dropped or the process dies.
pub struct Registry {
    pub url: String,
    pub supervisor: Supervisor,
}

impl Registry {
    /// Returns before it is ready, so that a broker can start meanwhile. Port 0 picks a free one.
    pub fn launch(port: u16) -> Result<Self, DevError> {
        let java = java::find()?;
        let runner = format!("apicurio-registry-app-{APICURIO_VERSION}.Final-runner.jar");
        let bundle = format!("-Dartifact=io.apicurio:apicurio-registry-app:{APICURIO_VERSION}.Final:tar.gz:all");
        let maven_args = ["dependency:unpack", &bundle, &format!("-Dkafka.version={KAFKA_VERSION}")];
        let runner = jars::fetch_once(REGISTRY, APICURIO_VERSION, &maven_args)?.join(runner);
        let (address, _) = ports::reserve(REGISTRY, port)?;
        let scratch = scratch_folder(REGISTRY)?;
        let supervisor = Supervisor::spawn(Launch {
            server: REGISTRY,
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
            keeps_data: false,
        })?;
        Ok(Self { url: format!("http://{address}{CONFLUENT_API}"), supervisor })
    }

    /// Returns once it answers, or soon after `stop` is set.
    pub fn wait_until_ready(&mut self, stop: &AtomicBool) -> Result<(), DevError> {
        let client = reqwest::Client::builder().no_proxy().timeout(PROBE_LIMIT).build();
        let client = client.map_err(not_ready(REGISTRY))?;
        let subjects = format!("{}/subjects", self.url);
        let list_subjects = async || client.get(&subjects).send().await?.error_for_status().map(drop);
        self.supervisor.retry(stop, || runtime::block_on(list_subjects()))
    }
}
