//! A real S3 server, SeaweedFS. Tests reach its objects through its file API, past the client under test.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::{fs, thread};

use serde_json::json;
use tempfile::TempDir;

use super::http::{Reply, Request};
use super::{unique, wait_until};

pub const KEY_ID: &str = "tester";
pub const SECRET: &str = "open-sesame-s3";

const WEED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/seaweedfs");
const SERVICES: [&str; 4] = ["s3", "filer", "master", "volume"];
const SETTINGS: &str = "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
    -master.volumeSizeLimitMB=64 -volume.max=200 -s3 -s3.port.iceberg=0 -s3.config=s3.json";

/// Its input closes with the test process, however that ends. SIGTERM would take the server half a minute.
const UNTIL_STDIN_CLOSES: &str = r#"trap '' INT TERM; "$@" >log 2>&1 & read -r _; kill -9 $!; wait
for port in $PORTS; do rm -f /tmp/seaweedfs-*-"$port".sock; done; rm -rf "$PWD""#;

struct Server {
    s3_port: u16,
    files_port: u16,
    _tether: Child,
}

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let installed = Command::new(WEED).arg("version").output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let folder = TempDir::with_prefix("onceflow-s3-").unwrap().keep();
    // With `Admin`, writing to a missing bucket would create it.
    let credentials = [json!({"accessKey": KEY_ID, "secretKey": SECRET})];
    let identity = json!({"name": KEY_ID, "credentials": credentials, "actions": ["Read", "Write", "List"]});
    fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();

    // Below those that the kernel hands out, so that none is taken before the server binds it.
    let free = (fastrand::u16(10_000..19_000)..).filter(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok());
    let ports = Vec::from_iter(free.take(2 * SERVICES.len()));
    let flags = ["port", "port.grpc"].into_iter().flat_map(|kind| SERVICES.map(|name| format!("-{name}.{kind}")));
    let tether = Command::new("sh")
        .args(["-c", UNTIL_STDIN_CLOSES, "sh", WEED])
        .args(SETTINGS.split_whitespace())
        .args(flags.zip(&ports).map(|(flag, port)| format!("{flag}={port}")))
        .env("PORTS", Vec::from_iter(ports.iter().map(u16::to_string)).join(" "))
        .env("TMPDIR", &folder)
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let server = Server { s3_port: ports[0], files_port: ports[1], _tether: tether };
    wait_until(&format!("SeaweedFS listens; its log is in {}", folder.display()), || {
        [server.s3_port, server.files_port].iter().all(|&port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
    });
    server
});

/// A bucket that no other test has, behind an endpoint of its own.
pub struct Bucket {
    pub name: String,
    pub endpoint: String,
    is_reachable: Arc<AtomicBool>,
}

impl Bucket {
    pub fn existing() -> Bucket {
        let bucket = Bucket::missing();
        // The server listens long before it has a volume for the bucket, and an empty object would need none.
        wait_until("SeaweedFS stores an object", || bucket.ask("PUT", "first", "object").status == 201);
        bucket
    }

    pub fn missing() -> Bucket {
        let (listener, port) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), SERVER.s3_port);
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let bucket = Bucket { name: unique("bucket"), endpoint, is_reachable: Arc::new(AtomicBool::new(true)) };
        let is_reachable = Arc::clone(&bucket.is_reachable);
        thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| is_reachable.load(SeqCst)) {
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
                forward(client.try_clone().unwrap(), server.try_clone().unwrap());
                forward(server, client);
            }
        });
        bucket
    }

    /// While it is not, new connections are dropped unanswered.
    pub fn set_reachable(&self, is_reachable: bool) {
        self.is_reachable.store(is_reachable, SeqCst);
    }

    /// An entry of `stores`. With an endpoint and a key, the client looks nowhere else for either.
    pub fn store(&self, prefix: &str) -> String {
        let Bucket { name, endpoint, .. } = self;
        format!(
            "{{url: 's3://{name}/{prefix}', endpoint: '{endpoint}', access_key_id: {KEY_ID}, secret_access_key: {SECRET}}}"
        )
    }

    pub fn get(&self, path: &str) -> Option<String> {
        Some(self.ask("GET", path, "")).filter(|reply| reply.status == 200).map(|reply| reply.body)
    }

    /// Creates the bucket too.
    pub fn put(&self, path: &str, text: &str) {
        assert_eq!(self.ask("PUT", path, text).status, 201);
    }

    fn ask(&self, method: &str, path: &str, body: &str) -> Reply {
        let request = Request::new(method, &format!("/buckets/{}/{path}", self.name), body);
        request.send(&format!("http://127.0.0.1:{}", SERVER.files_port))
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
