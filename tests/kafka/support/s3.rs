//! A real S3 server, s3s-fs, which checks signatures. Tests reach its objects as files, past the client under test.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::{fs, thread};

use tempfile::TempDir;

use super::http::{Reply, Request};
use super::node::lasting_address;
use super::{unique, wait_until};

pub const KEY_ID: &str = "tester";
pub const SECRET: &str = "open-sesame-s3";

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/s3-server");

/// Its input closes with the test process, however that ends.
const UNTIL_STDIN_CLOSES: &str = r#"trap '' INT TERM; "$@" >.log 2>&1 & read -r _; kill -9 $!; wait; rm -rf "$PWD""#;

struct Server {
    address: SocketAddr,
    /// Has a folder for each bucket.
    folder: PathBuf,
    _tether: Child,
}

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let installed = Command::new(PROGRAM).arg("--version").output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let (address, folder) = (lasting_address(), TempDir::with_prefix("onceflow-s3-").unwrap().keep());
    let tether = Command::new("sh")
        .args(["-c", UNTIL_STDIN_CLOSES, "sh", PROGRAM, "--access-key", KEY_ID, "--secret-key", SECRET])
        .args(["--host", &address.ip().to_string(), "--port", &address.port().to_string(), "."])
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(&format!("s3s-fs listens; its log is {}/.log", folder.display()), || {
        TcpStream::connect(address).is_ok()
    });
    Server { address, folder, _tether: tether }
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
        fs::create_dir(bucket.file("")).unwrap();
        bucket
    }

    pub fn missing() -> Bucket {
        let (listener, address) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), SERVER.address);
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let bucket = Bucket { name: unique("bucket"), endpoint, is_reachable: Arc::new(AtomicBool::new(true)) };
        let is_reachable = Arc::clone(&bucket.is_reachable);
        thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| is_reachable.load(SeqCst)) {
                let server = TcpStream::connect(address).unwrap();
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
        fs::read_to_string(self.file(path)).ok()
    }

    /// Creates the bucket too.
    pub fn put(&self, path: &str, text: &str) {
        fs::create_dir_all(self.file(path).parent().unwrap()).unwrap();
        fs::write(self.file(path), text).unwrap();
    }

    fn file(&self, path: &str) -> PathBuf {
        SERVER.folder.join(&self.name).join(path)
    }
}

/// The URL of a server that is not S3, and gives every request the same page with this status.
pub fn web_server(status: u16) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let page = Reply { status, content_type: "text/html", body: "<html></html>".to_owned() };
    thread::spawn(move || {
        for client in listener.incoming().flatten().filter(|client| Request::read(client).is_some()) {
            let _ = page.write(client);
        }
    });
    url
}

fn forward(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
