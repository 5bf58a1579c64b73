//! TLS, SASL, and what is said when connecting fails.

use std::io::{Read, Write};
use std::net::TcpListener;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::support::{Kafka, Mechanism, Stage};

/// A stage with one record waiting, on the secure listener. `changes` replace or add properties.
fn secured(mechanism: Mechanism, changes: &[(&str, &str)]) -> Stage<'static> {
    let secure = Kafka::shared().secure();
    let mut stage = Stage::simple("");
    stage.project = stage.project.with_env("KAFKA_BROKERS", &secure.brokers);
    let mut properties: std::collections::BTreeMap<_, _> = secure.properties(mechanism).into_iter().collect();
    properties.extend(changes.iter().map(|(name, value)| (*name, (*value).to_owned())));
    properties.retain(|_, value| !value.is_empty());
    stage.rewrite(&format!("properties: {}", serde_json::to_string(&properties).unwrap()), "");
    stage.send_numbers([1]);
    stage
}

#[test]
fn a_stage_runs_over_sasl_ssl_with_each_mechanism() {
    for mechanism in [Mechanism::ScramSha512, Mechanism::Plain, Mechanism::OAuthBearer] {
        let stage = secured(mechanism, &[]);
        stage.drain().succeeded();
        assert_eq!(stage.output_numbers(), [1], "{mechanism:?}");
    }
}

/// An identity provider that hands anyone an unsigned token, which the test broker accepts.
fn token_endpoint() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let now = jiff::Timestamp::now().as_second();
    let parts =
        [r#"{"alg":"none"}"#.to_owned(), format!(r#"{{"sub":"tester","iat":{},"exp":{}}}"#, now - 5, now + 3600)];
    let [header, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let body = format!(r#"{{"access_token":"{header}.{claims}."}}"#);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            _ = write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            _ = client.read_to_end(&mut Vec::new());
        }
    });
    url
}

#[test]
fn oauth_tokens_are_fetched_from_an_identity_provider() {
    let url = token_endpoint();
    let oidc = [
        ("enable.sasl.oauthbearer.unsecure.jwt", ""),
        ("sasl.oauthbearer.config", ""),
        ("sasl.oauthbearer.method", "oidc"),
        ("sasl.oauthbearer.token.endpoint.url", &url),
        ("sasl.oauthbearer.client.id", "shop"),
        ("sasl.oauthbearer.client.secret", "open-sesame"),
    ];
    let stage = secured(Mechanism::OAuthBearer, &oidc);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1]);
}

/// The number of lines that are not about the admin server.
fn from_error(log: &str) -> usize {
    log.lines().filter(|line| !line.contains("admin server")).count()
}

#[test]
fn a_wrong_password_gets_one_message_that_does_not_show_it() {
    let run = secured(Mechanism::ScramSha512, &[("sasl.password", "let-me-in")]).drain();
    let run = run.exited_with(1).saying("cannot log in").saying("`sasl.*`");
    assert_eq!((from_error(&run.stderr), run.stderr.contains("let-me-in")), (2, false));
}

#[test]
fn an_unknown_certificate_names_the_setting() {
    secured(Mechanism::Plain, &[("ssl.ca.location", "")]).drain().exited_with(1).saying("ssl.ca.location");
}

#[test]
fn a_broker_that_never_answers_gets_one_message() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stage = Stage::simple("");
    stage.project = stage.project.with_env("KAFKA_BROKERS", &silent.local_addr().unwrap().to_string());
    let run = stage.drain().exited_with(1).saying("cannot reach Kafka at 127.0.0.1").saying("onceflow dev");
    assert_eq!(from_error(&run.stderr), 2);
}

#[test]
fn missing_topics_are_listed_with_the_way_out() {
    let stage = Stage::simple("");
    let missing =
        format!("{}.control, {}, {}.{}.replay, {};", stage.name, stage.letters, stage.input, stage.group, stage.output);
    stage.project.run("run topology.yaml").exited_with(1).saying(&missing).saying("--create-topics");
    assert_eq!(stage.kafka.partitions(&stage.output), 0);
}
