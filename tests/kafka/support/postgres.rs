//! A real PostgreSQL server from Debian's package, and databases in it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::certificate::Certificate;
use super::{Project, unique};

/// Runs each line of its input and prints the status. The input ends with the test process, however that ends.
const KEEPER: &str = r#"trap '' PIPE
while read -r line; do eval "$line" </dev/null >>log 2>&1; echo $?; done
pg_ctl stop -m immediate >/dev/null 2>&1
rm -rf "$PWD""#;

/// `test` is trusted. Any other user needs TLS and a password.
const ACCESS: &str = "host all test 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";

pub struct Postgres {
    pub port: u16,
    /// The server's certificate, which a client trusts as its authority.
    pub authority: PathBuf,
    folder: PathBuf,
    keeper: Mutex<Child>,
}

impl Postgres {
    /// The server of every test that does the server no harm.
    pub fn shared() -> &'static Postgres {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::private);
        &SHARED
    }

    /// A server for one test alone, which may stop it.
    pub fn private() -> Postgres {
        Postgres::with_settings("fsync = off")
    }

    /// `settings` are lines of `postgresql.conf`.
    pub fn with_settings(settings: &str) -> Postgres {
        // Not under `target`, which the server's user may be unable to reach.
        let folder = TempDir::with_prefix("onceflow-postgres-").unwrap().keep();
        let certificate = Certificate::generate();
        let (cert, key, access) = (folder.join("cert.pem"), folder.join("key.pem"), folder.join("access.conf"));
        fs::write(&cert, &certificate.pem).unwrap();
        fs::write(&key, &certificate.key).unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(&access, ACCESS).unwrap();

        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER]).current_dir(&folder).process_group(0).env_clear();
        keeper.env("PATH", format!("{}:/usr/bin:/bin", programs().display())).env("PGDATA", folder.join("data"));
        // The server refuses to run as root.
        if rustix::process::geteuid().is_root() {
            let (user, group) = (id_of_postgres("-u"), id_of_postgres("-g"));
            for path in [&folder, &cert, &key, &access] {
                chown(path, Some(user), Some(group)).unwrap();
            }
            keeper.uid(user).gid(group);
        }
        let keeper = Mutex::new(keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let mut server = Postgres { port: 0, authority: certificate.file, folder, keeper };

        server.must("initdb -U test -A trust -E UTF8 --no-locale --no-sync");
        let configuration = format!(
            "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nmax_connections = 300\ntimezone = 'UTC'\n\
             ssl = on\nssl_cert_file = {}\nssl_key_file = {}\nhba_file = {}\n{settings}\n",
            quoted(&cert),
            quoted(&key),
            quoted(&access)
        );
        fs::write(server.folder.join("data/postgresql.conf"), configuration).unwrap();
        let started = (0..20).any(|_| {
            server.port = super::node::lasting_address().port();
            server.run(&server.start_command())
        });
        assert!(started, "PostgreSQL did not start:\n{}", server.log());
        server
    }

    /// An empty database that no other test has.
    pub fn database(&self) -> Database {
        let name = unique("db").replace('-', "_");
        Session::open(&self.url("postgres")).run(&format!("CREATE DATABASE {name}"));
        Database { url: self.url(&name), name }
    }

    /// Stops it without a checkpoint, so that the next start has to recover.
    pub fn crash(&self) {
        self.must("pg_ctl stop -m immediate");
    }

    pub fn stop(&self) {
        self.must("pg_ctl stop -m fast");
    }

    /// Starts it again, on the same port.
    pub fn start(&self) {
        self.must(&self.start_command());
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap_or_default()).into_owned()
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://test@127.0.0.1:{}/{database}?sslmode=disable", self.port)
    }

    fn start_command(&self) -> String {
        format!("pg_ctl start -w -t 180 -o '-p {}'", self.port)
    }

    fn must(&self, line: &str) {
        assert!(self.run(line), "`{line}` failed:\n{}", self.log());
    }

    fn run(&self, line: &str) -> bool {
        let mut keeper = self.keeper.lock().unwrap();
        writeln!(keeper.stdin.as_mut().unwrap(), "{line}").unwrap();
        let mut status = String::new();
        BufReader::new(keeper.stdout.as_mut().unwrap()).read_line(&mut status).unwrap();
        status.trim() == "0"
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.keeper.get_mut().map(Child::wait);
    }
}

/// Each method uses a new connection, so it works across restarts.
#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub url: String,
}

impl Database {
    /// Adds it to the project's topology file, as `main`.
    pub fn declare_in(&self, project: &Project) {
        project.append(&format!("databases:\n  main: {}\n", self.url));
    }

    pub fn session(&self) -> Session {
        Session::open(&self.url)
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.session().run(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.session().rows(sql)
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.session().number(sql)
    }
}

/// One connection, which can hold a transaction open.
pub struct Session {
    client: Client,
    runtime: Runtime,
}

impl Session {
    fn open(url: &str) -> Session {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
        runtime.spawn(connection);
        Session { client, runtime }
    }

    /// Runs one statement or several.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    /// Each row as `psql -At` prints it: the columns joined by `|`, with nothing for a null.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let messages = match self.runtime.block_on(self.client.simple_query(sql)) {
            Ok(messages) => messages,
            Err(error) => panic!("{error:?} from: {sql}"),
        };
        let text = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or("")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        messages.into_iter().filter_map(text).collect()
    }

    /// The one value that `sql` selects.
    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.rows(sql).join("\n").parse().unwrap()
    }
}

/// Debian keeps the server's programs off the `PATH`, in a folder for each version.
fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let on_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&on_path).chain(versions.map(|version| version.path().join("bin")));
    let newest = folders.filter(|folder| folder.join("initdb").exists()).max();
    newest.expect("the tests need PostgreSQL's `initdb`; run scripts/install-packages")
}

fn id_of_postgres(which: &str) -> u32 {
    let id = Command::new("id").args([which, "postgres"]).output().unwrap();
    String::from_utf8_lossy(&id.stdout).trim().parse().expect("as root, the tests need the user `postgres`")
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display())
}
