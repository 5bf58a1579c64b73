//! One `http` step's connections, and a call over them.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytesize::ByteSize;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Method, Response, Url, redirect, retry};
use tokio::time::timeout;

use crate::call::{Answer, HttpRequest, Reply};
use crate::plan::Http;

const USER_AGENT: &str = concat!("onceflow/", env!("CARGO_PKG_VERSION"));
/// Many servers close an idle connection after 5 s, and a request sent at that moment has an unknown outcome.
const IDLE: Duration = Duration::from_secs(4);

pub struct Service {
    client: Client,
    method: Method,
    timeout: Duration,
    max_reply: usize,
}

impl Service {
    pub fn new(http: &Http) -> io::Result<Service> {
        let failed = |error: reqwest::Error| io::Error::other(format!("cannot set up HTTP: {}", root_cause(error)));
        let mut builder = Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .pool_idle_timeout(IDLE)
            // Ends before the call does, to tell a request that never left from one that got no reply.
            .connect_timeout(http.timeout.mul_f64(0.9));
        if let Some(pem) = &http.authorities {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(failed)?);
        }
        let method = Method::from_bytes(http.method.as_bytes()).map_err(io::Error::other)?;
        Ok(Service {
            client: builder.build().map_err(failed)?,
            method,
            timeout: http.timeout,
            max_reply: http.max_reply,
        })
    }

    pub async fn call(&self, request: HttpRequest) -> Reply {
        match timeout(self.timeout, self.exchange(request)).await {
            Ok(Ok(answer)) => Reply::Answered(answer),
            Ok(Err(failure)) => failure,
            Err(_) => Reply::Unknown(format!("timed out after {}", humantime::format_duration(self.timeout))),
        }
    }

    async fn exchange(&self, request: HttpRequest) -> Result<Answer, Reply> {
        let url = Url::parse(&request.url).map_err(|error| Reply::Unsent(format!("the URL is invalid: {error}")))?;
        // The builder turns credentials in the URL into a header.
        let mut builder = self.client.request(self.method.clone(), url);
        let has_length = request.headers.iter().any(|(name, _)| name == "content-length");
        for (name, value) in request.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or_else(|| Reply::Unsent("a header is invalid".to_owned()))?;
            builder = builder.header(name, value);
        }
        match request.body {
            Some(body) if !body.is_empty() => builder = builder.body(body),
            // Some servers answer 411 otherwise.
            _ if !has_length && matches!(self.method, Method::POST | Method::PUT | Method::PATCH) => {
                builder = builder.header(reqwest::header::CONTENT_LENGTH, 0);
            }
            _ => {}
        }
        let mut response = builder.send().await.map_err(sort)?;
        let body = self.body(&mut response).await?;
        let headers = response.headers().iter().map(|(name, value)| (name.as_str().into(), value.as_bytes().into()));
        Ok(Answer { status: response.status().as_u16(), headers: headers.collect(), body })
    }

    async fn body(&self, response: &mut Response) -> Result<Vec<u8>, Reply> {
        let too_large = || Reply::Unknown(format!("the reply is larger than {}", ByteSize(self.max_reply as u64)));
        let announced = response.content_length().unwrap_or(0);
        if announced > self.max_reply as u64 {
            return Err(too_large());
        }
        let mut body = Vec::with_capacity(announced as usize);
        let broken = |error| Reply::Unknown(format!("the reply is broken: {}", root_cause(error)));
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if body.len() + chunk.len() > self.max_reply {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

fn sort(error: reqwest::Error) -> Reply {
    if error.is_connect() && error.is_timeout() {
        Reply::Unsent("cannot connect: timed out".to_owned())
    } else if error.is_connect() {
        Reply::Unsent(format!("cannot connect: {}", root_cause(error)))
    } else if error.is_builder() {
        Reply::Unsent(format!("the request is invalid: {}", root_cause(error)))
    } else {
        Reply::Unknown(format!("no valid reply: {}", root_cause(error)))
    }
}

/// Only the outermost error knows the URL.
fn root_cause(error: reqwest::Error) -> String {
    let error: &(dyn Error + 'static) = &error.without_url();
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
