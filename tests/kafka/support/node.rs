//! One Kafka server of a cluster, and the ways to hurt it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use tempfile::TempDir;

use super::kafka::java;

/// Takes a node's folder and a Java command, and then orders. Any exit of ours closes its input, and so ends the node.
const KEEPER: &str = r#"trap '' INT HUP PIPE
folder=$1; shift; cd "$folder" || exit
"$@" kafka.tools.StorageTool format --cluster-id=b25jZWZsb3ctdGVzdC0wMQ --config kafka.properties >log 2>&1
while read -r order; do
    case $order in
        start) "$@" kafka.Kafka kafka.properties >>log 2>&1 & pid=$! ;;
        KILL) kill -KILL "$pid"; wait 2>/dev/null; pid= ;;
        *) kill -"$order" "$pid" ;;
    esac
    [ "$order" = start ] || echo done
done
[ -z "$pid" ] || kill -KILL "$pid"; wait 2>/dev/null; rm -rf "$folder""#;

pub struct Node {
    keeper: Child,
    folder: PathBuf,
}

impl Node {
    /// Returns at once. `settings` are lines of `server.properties`.
    pub fn new(settings: &str, jars: &Path, jvm_options: &str) -> Node {
        let folder = TempDir::with_prefix("onceflow-node-").unwrap().keep();
        fs::write(folder.join("kafka.properties"), settings).unwrap();
        let keeper = Command::new("sh")
            .args(["-c", KEEPER, "sh"])
            .arg(&folder)
            .arg(java().get_program())
            .args(["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"])
            .args(jvm_options.split_whitespace())
            .arg("-cp")
            .arg(jars.join("*"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut node = Node { keeper, folder };
        node.start();
        node
    }

    /// Again, after a kill.
    pub fn start(&mut self) {
        writeln!(self.keeper.stdin.as_mut().unwrap(), "start").unwrap();
    }

    /// `KILL`, `STOP` or `CONT`.
    pub fn signal(&mut self, name: &str) {
        writeln!(self.keeper.stdin.as_mut().unwrap(), "{name}").unwrap();
        BufReader::new(self.keeper.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap_or_default()).into_owned()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.keeper.wait();
    }
}

/// Below the ports that the kernel hands out, so that no connection takes it while its node is down.
pub fn lasting_address() -> SocketAddr {
    static GIVEN: Mutex<Vec<SocketAddr>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock().unwrap();
    let mut addresses = std::iter::repeat_with(|| SocketAddr::from(([127, 0, 0, 1], fastrand::u16(10_000..20_000))));
    let address = addresses.find(|address| !given.contains(address) && TcpListener::bind(address).is_ok()).unwrap();
    given.push(address);
    address
}
