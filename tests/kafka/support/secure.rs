//! The shared broker's SASL_SSL listener.

use std::fs;
use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::certificate::Certificate;
use super::node::lasting_address;
use super::{Kafka, wait_until};

#[derive(Clone, Copy, Debug)]
pub enum Mechanism {
    ScramSha512,
    Plain,
    /// With Kafka's unsecured JWTs, which need no identity provider.
    OAuthBearer,
}

pub struct Secure {
    pub brokers: String,
    pub ca_file: PathBuf,
    pub username: &'static str,
    pub password: &'static str,
    keystore: PathBuf,
    scram_user: Once,
}

impl Kafka {
    pub fn secure(&self) -> &Secure {
        let secure = self.secure.as_ref().expect("only Kafka::shared() has a SASL_SSL listener");
        // It takes a JVM, so tests that never log in do not pay for it.
        secure.scram_user.call_once(|| {
            let credential = format!("SCRAM-SHA-512=[password={}]", secure.password);
            let arguments = ["--alter", "--user", secure.username, "--add-config", &credential];
            self.java_tool("org.apache.kafka.tools.ConfigCommand", &arguments, "");
            wait_until("the SCRAM user can log in", || secure.admits(Mechanism::ScramSha512));
        });
        secure
    }
}

impl Secure {
    pub(super) fn generate() -> Secure {
        let Certificate { file: ca_file, pem, key } = Certificate::generate();
        let keystore = ca_file.with_file_name("broker.pem");
        fs::write(&keystore, [key, pem].concat()).unwrap();
        let brokers = lasting_address().to_string();
        Secure { brokers, ca_file, username: "tester", password: "open-sesame", keystore, scram_user: Once::new() }
    }

    pub(super) fn dev_arguments(&self) -> Vec<String> {
        let login = |mechanism: &str, module: &str, options: &str| {
            format!(
                "--set=listener.name.sasl_ssl.{mechanism}.sasl.jaas.config=\
                 org.apache.kafka.common.security.{module} required {options};"
            )
        };
        vec![
            format!("--set=listeners=SASL_SSL://{}", self.brokers),
            "--set=ssl.keystore.type=PEM".to_owned(),
            format!("--set=ssl.keystore.location={}", self.keystore.display()),
            "--set=sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER".to_owned(),
            login("scram-sha-512", "scram.ScramLoginModule", ""),
            login("plain", "plain.PlainLoginModule", &format!(r#"user_{}="{}""#, self.username, self.password)),
            login("oauthbearer", "oauthbearer.OAuthBearerLoginModule", r#"unsecuredLoginStringClaim_sub="broker""#),
        ]
    }

    /// The librdkafka properties that log in.
    pub fn properties(&self, mechanism: Mechanism) -> Vec<(&'static str, String)> {
        let password = [("sasl.username", self.username.to_owned()), ("sasl.password", self.password.to_owned())];
        let token = [
            ("enable.sasl.oauthbearer.unsecure.jwt", "true".to_owned()),
            ("sasl.oauthbearer.config", format!("principal={}", self.username)),
        ];
        let (name, credentials) = match mechanism {
            Mechanism::ScramSha512 => ("SCRAM-SHA-512", password),
            Mechanism::Plain => ("PLAIN", password),
            Mechanism::OAuthBearer => ("OAUTHBEARER", token),
        };
        let transport = [
            ("security.protocol", "SASL_SSL".to_owned()),
            ("ssl.ca.location", self.ca_file.display().to_string()),
            ("sasl.mechanism", name.to_owned()),
        ];
        transport.into_iter().chain(credentials).collect()
    }

    /// Whether a plain client gets in.
    pub fn admits(&self, mechanism: Mechanism) -> bool {
        let mut config = rdkafka::ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config.extend(self.properties(mechanism).into_iter().map(|(key, value)| (key.to_owned(), value)));
        let client: BaseConsumer = config.create().unwrap();
        client.fetch_metadata(None, Duration::from_secs(5)).is_ok()
    }
}
