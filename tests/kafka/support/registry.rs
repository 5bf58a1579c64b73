//! A real schema registry, started by `onceflow dev`.

use std::net::TcpListener;
use std::sync::{LazyLock, Mutex};
use std::thread;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::dev::Dev;
use super::http::{Reply, Request};

#[derive(Deserialize)]
pub struct Registry {
    /// With the path of its Confluent API.
    #[serde(rename = "registry")]
    pub url: String,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

impl Registry {
    /// Started by the first test that asks. Tests keep apart by their subjects; equal texts share an id.
    pub fn shared() -> &'static Registry {
        static SHARED: LazyLock<(Dev, Registry)> = LazyLock::new(|| {
            let (dev, Registry { url }) = Dev::start(["--registry", "--registry-port=0", "--no-broker"]);
            (dev, Registry { url: one_at_a_time(&url) })
        });
        &SHARED.1
    }

    /// Returns the id. `kind` is `AVRO`, `PROTOBUF` or `JSON`, and a reference is a name, a subject and a version.
    #[track_caller]
    pub fn register(&self, subject: &str, kind: &str, text: &str, references: &[(&str, &str, u32)]) -> u32 {
        let references: Vec<Value> = references
            .iter()
            .map(|(name, subject, version)| json!({"name": name, "subject": subject, "version": version}))
            .collect();
        let schema = json!({"schemaType": kind, "schema": text, "references": references});
        accepted::<Registered>(self.call("POST", &versions_path(subject), schema.to_string())).id
    }

    /// Empty if there is no such subject.
    #[track_caller]
    pub fn versions(&self, subject: &str) -> Vec<u32> {
        let reply = self.call("GET", &versions_path(subject), "");
        if reply.status == 404 { Vec::new() } else { accepted(reply) }
    }

    #[track_caller]
    pub fn latest_id(&self, subject: &str) -> u32 {
        accepted::<Registered>(self.call("GET", &format!("{}/latest", versions_path(subject)), "")).id
    }

    #[track_caller]
    pub fn set_compatibility(&self, subject: &str, level: &str) {
        let path = format!("/config/{}", utf8_percent_encode(subject, NON_ALPHANUMERIC));
        accepted::<Value>(self.call("PUT", &path, json!({"compatibility": level}).to_string()));
    }

    fn call(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Reply {
        Request::new(method, path, body).send(&self.url)
    }
}

/// A datum in the registry's wire format.
pub fn framed(id: u32, datum: &[u8]) -> Vec<u8> {
    [&[0], id.to_be_bytes().as_slice(), datum].concat()
}

/// The URL of a proxy at which requests take turns: Apicurio answers 409 or 500 when two registrations collide.
fn one_at_a_time(url: &str) -> String {
    static TURN: Mutex<()> = Mutex::new(());
    let upstream = reqwest::Url::parse(url).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}{}", listener.local_addr().unwrap(), upstream.path());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let origin = upstream.origin().ascii_serialization();
            thread::spawn(move || {
                let request = Request::read(&mut stream)?;
                let _turn = TURN.lock();
                request.send(&origin).write(stream).ok()
            });
        }
    });
    url
}

fn versions_path(subject: &str) -> String {
    format!("/subjects/{}/versions", utf8_percent_encode(subject, NON_ALPHANUMERIC))
}

#[track_caller]
fn accepted<T: DeserializeOwned>(reply: Reply) -> T {
    assert_eq!(reply.status, 200, "the registry said: {}", reply.body);
    serde_json::from_str(&reply.body).unwrap()
}
