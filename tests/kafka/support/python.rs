//! Confluent's Python client, as `tests/interop/client.py` drives it.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Once;

use serde_json::Value;

use super::{Kafka, Registry};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs one command on the shared broker and registry, and returns its result for each topic.
#[track_caller]
pub fn client(command: &str, topics: &[Value]) -> Vec<Value> {
    install();
    let script = format!("{ROOT}/tests/interop/client.py");
    let arguments = [script.as_str(), command, &Kafka::shared().brokers, &Registry::shared().url];
    serde_json::from_slice(&python(&arguments, &Value::from(topics).to_string())).unwrap()
}

/// Each is a user, a type of resource, its name and an operation, as `tests/interop/acls.py` takes them.
#[track_caller]
pub fn grant(kafka: &Kafka, acls: &[[&str; 4]]) {
    install();
    python(&[&format!("{ROOT}/tests/interop/acls.py"), &kafka.brokers], &serde_json::to_string(acls).unwrap());
}

/// The first run installs the packages, which two must not do at once.
fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| drop(python(&["--version"], "")));
}

pub fn schema_file(name: &str) -> String {
    format!("{ROOT}/tests/interop/schemas/{name}")
}

#[track_caller]
fn python(arguments: &[&str], stdin: &str) -> Vec<u8> {
    let mut python = Command::new(format!("{ROOT}/scripts/python"))
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let fed = python.stdin.take().unwrap().write_all(stdin.as_bytes());
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success(), "Python failed:\n{}", String::from_utf8_lossy(&output.stderr));
    fed.unwrap();
    output.stdout
}
