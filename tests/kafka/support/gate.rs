//! A proxy in front of the real registry, for the faults and the features that it cannot produce itself.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::{mem, thread};

use native_tls::{Identity, TlsAcceptor};
use serde_json::json;

use super::Registry;
use super::certificate::Certificate;
use super::http::{Reply, Request};

#[derive(Clone, Copy, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// Connections are dropped unanswered.
    Down,
    Status(u16),
    /// 200, with a web page.
    Garbage,
    /// No answer, for as long as the client waits.
    Hang,
}

/// A request meets the fault, then the demand for authorization, then the scripted answers, then the registry.
pub struct Gate {
    /// Stands in for the registry's, path and all.
    pub url: String,
    /// The certificate of [`Gate::with_tls`]. Otherwise empty.
    pub ca_file: PathBuf,
    address: SocketAddr,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    fault: Fault,
    authorization: Option<String>,
    answers: Vec<(String, Reply)>,
    requests: Vec<String>,
}

impl Gate {
    pub fn new(registry: &Registry) -> Gate {
        Gate::open(registry, None, PathBuf::new())
    }

    pub fn with_tls(registry: &Registry) -> Gate {
        let Certificate { file, pem, key } = Certificate::generate();
        Gate::open(registry, Some(TlsAcceptor::new(Identity::from_pkcs8(&pem, &key).unwrap()).unwrap()), file)
    }

    pub fn set(&self, fault: Fault) {
        self.script.lock().unwrap().fault = fault;
    }

    /// Any other `Authorization` header, or none, gets 401.
    pub fn require_authorization(&self, header_value: &str) {
        self.script.lock().unwrap().authorization = Some(header_value.to_owned());
    }

    /// Answers each request whose path, without its query, ends so. The newest answer that fits is given.
    pub fn answer(&self, path_suffix: &str, status: u16, body: &str) {
        self.script.lock().unwrap().answers.push((path_suffix.to_owned(), Reply::json(status, body)));
    }

    /// Every request so far, answered or not, as `GET /apis/ccompat/v6/subjects`. Queries are left out.
    pub fn requests(&self) -> Vec<String> {
        self.script.lock().unwrap().requests.clone()
    }

    fn open(registry: &Registry, tls: Option<TlsAcceptor>, ca_file: PathBuf) -> Gate {
        let upstream = reqwest::Url::parse(&registry.url).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("{}://{address}{}", if tls.is_some() { "https" } else { "http" }, upstream.path());
        let gate = Gate { url, ca_file, address, script: Arc::default() };
        let script = Arc::downgrade(&gate.script);
        thread::spawn(move || listen(&listener, tls, &script, &upstream.origin().ascii_serialization()));
        gate
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // Wakes the listener, which then finds the script gone.
        drop(mem::take(&mut self.script));
        let _ = TcpStream::connect(self.address);
    }
}

fn listen(listener: &TcpListener, tls: Option<TlsAcceptor>, script: &Weak<Mutex<Script>>, origin: &str) {
    for stream in listener.incoming().flatten().take_while(|_| script.strong_count() > 0) {
        let (tls, script, origin) = (tls.clone(), script.clone(), origin.to_owned());
        thread::spawn(move || match tls {
            Some(tls) => serve(tls.accept(stream).ok()?, &script, &origin),
            None => serve(stream, &script, &origin),
        });
    }
}

/// `None` if the request went unanswered.
fn serve(mut stream: impl Read + Write, script: &Weak<Mutex<Script>>, origin: &str) -> Option<()> {
    let request = Request::read(&mut stream)?;
    let (fault, scripted) = script.upgrade()?.lock().unwrap().receive(&request);
    let reply = match fault {
        Fault::None => scripted.unwrap_or_else(|| request.send(origin)),
        Fault::Status(status) => refusal(status),
        Fault::Garbage => Reply { status: 200, content_type: "text/html", body: "<html>Please sign in</html>".into() },
        Fault::Down => return None,
        Fault::Hang => {
            let _until_the_client_leaves = io::copy(&mut stream, &mut io::sink());
            return None;
        }
    };
    reply.write(stream).ok()
}

impl Script {
    fn receive(&mut self, request: &Request) -> (Fault, Option<Reply>) {
        self.requests.push(format!("{} {}", request.method, request.path()));
        let admitted = self.authorization.is_none() || self.authorization.as_deref() == request.header("authorization");
        let answer = self.answers.iter().rfind(|(suffix, _)| request.path().ends_with(suffix));
        (self.fault, if admitted { answer.map(|(_, reply)| reply.clone()) } else { Some(refusal(401)) })
    }
}

fn refusal(status: u16) -> Reply {
    Reply::json(status, json!({"error_code": status, "message": "refused by the test's gate"}))
}
