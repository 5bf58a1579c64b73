//! As much HTTP/1.1 as the registry's client and the gate need: one request a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::LazyLock;

use super::{PATIENCE, block_on};

const REGISTRY_JSON: &str = "application/vnd.schemaregistry.v1+json";

pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

impl Request {
    pub fn new(method: &str, target: &str, body: impl Into<Vec<u8>>) -> Request {
        let headers = vec![("content-type".to_owned(), REGISTRY_JSON.to_owned())];
        Request { method: method.to_owned(), target: target.to_owned(), headers, body: body.into() }
    }

    /// `None` if the client left, or refused our certificate, before it had sent one.
    pub fn read(stream: impl Read) -> Option<Request> {
        let mut stream = BufReader::new(stream);
        let mut head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = head.next()?;
        let (method, target) = first.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
        let header =
            |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        let mut request = Request { headers: head.filter_map(header).collect(), ..Request::new(method, target, []) };
        request.body.resize(request.header("content-length").map_or(0, |length| length.parse().unwrap()), 0);
        stream.read_exact(&mut request.body).ok()?;
        Some(request)
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(candidate, _)| candidate == name).map(|(_, value)| value.as_str())
    }

    /// Sends it to `base` followed by its target, with the headers that a registry goes by.
    pub fn send(&self, base: &str) -> Reply {
        // Each call has a runtime of its own, which a pooled connection would outlive.
        static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
            reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PATIENCE).build().unwrap()
        });
        let mut request = CLIENT.request(self.method.parse().unwrap(), format!("{base}{}", self.target));
        for (name, value) in self.headers.iter().filter(|(name, _)| name == "content-type" || name == "accept") {
            request = request.header(name, value);
        }
        block_on(async {
            let response = request.body(self.body.clone()).send().await.unwrap();
            Reply::json(response.status().as_u16(), response.text().await.unwrap())
        })
    }
}

impl Reply {
    pub fn json(status: u16, body: impl ToString) -> Reply {
        Reply { status, content_type: REGISTRY_JSON, body: body.to_string() }
    }

    pub fn write(&self, mut stream: impl Write) -> io::Result<()> {
        let (Reply { status, content_type, body }, length) = (self, self.body.len());
        let head = format!("Content-Type: {content_type}\r\nContent-Length: {length}\r\nConnection: close");
        stream.write_all(format!("HTTP/1.1 {status} \r\n{head}\r\n\r\n{body}").as_bytes())
    }
}
