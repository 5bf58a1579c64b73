//! A real PostgreSQL server from Debian's package, databases in it, its standby, and PgBouncer.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::certificate::Certificate;
use super::{Project, unique, wait_until};

/// Runs each line of its input and prints the status. The input ends with the test process, however that ends.
const KEEPER: &str = r#"trap '' PIPE
while read -r line; do eval "$line" </dev/null >>log 2>&1; echo $?; done
kill -9 $poolers >/dev/null 2>&1
pg_ctl stop -m immediate >/dev/null 2>&1
rm -rf "$PWD""#;

/// `test` is trusted. Any other user needs TLS and a password.
const ACCESS: &str = "host all,replication test 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";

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
        Postgres::create("initdb -U test -A trust -E UTF8 --no-locale --no-sync", settings)
    }

    /// A copy of the server as it is now, which follows it by streaming replication.
    pub fn standby(&self, settings: &str) -> Postgres {
        let instance = format!("pg_basebackup -d '{}' -D data -R -c fast --no-sync", self.url("postgres"));
        Postgres::create(&instance, &format!("fsync = off\n{settings}"))
    }

    /// `command` fills the data folder.
    fn create(command: &str, settings: &str) -> Postgres {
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

        server.must(command);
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

    /// The database behind a new PgBouncer, which opens this many sessions at most and hands them out in turn.
    pub fn pgbouncer(&self, database: &Database, mode: &str, sessions: u32) -> Database {
        let port = super::node::lasting_address().port();
        let configuration = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=test\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = any\npool_mode = {mode}\ndefault_pool_size = {sessions}\nserver_round_robin = 1\n",
            self.port
        );
        fs::write(self.folder.join(format!("{port}.ini")), configuration).unwrap();
        // It refuses to run as root too, and the server's user may be unable to reach `target`.
        let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/pgbouncer/pgbouncer");
        let own = self.folder.join("pgbouncer");
        if unpacked.exists() && !own.exists() {
            // Not in this process, whose other children would inherit the open file and keep it from being run.
            assert!(Command::new("cp").args([&unpacked, &own]).status().unwrap().success());
        }
        let on_path = std::env::var_os("PATH").unwrap_or_default();
        let folders = [self.folder.clone(), "/usr/sbin".into()].into_iter().chain(std::env::split_paths(&on_path));
        let program = folders.map(|folder| folder.join("pgbouncer")).find(|program| program.exists());
        let program = quoted(&program.expect("the tests need PgBouncer; run scripts/install-packages"));
        self.must(&format!(r#"{program} {port}.ini & poolers="$poolers $!""#));
        wait_until("PgBouncer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Database { url: database.url.replace(&format!(":{}/", self.port), &format!(":{port}/")), ..database.clone() }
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
