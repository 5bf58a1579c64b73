//! The registry's REST calls, over any of its URLs, with each failure sorted by its HTTP status.
//! The converter's own classes would call a 500 or a 401 as final as a corrupt record.

use std::cell::Cell;
use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use schema_registry_converter::async_impl::schema_registry::{self as rest, SrSettings};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, RawRegisteredSchema, SrCall};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::codec::{Kind, Link, SchemaId};
use crate::plan::{Credentials, RegistrySettings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(10);
const CONFLICT_RETRIES: usize = 2;
const CONFLICT_PAUSE: Duration = Duration::from_millis(200);
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
/// The registry's codes for no such subject, version, schema and the like.
const NOT_FOUND: std::ops::RangeInclusive<u32> = 40401..=40499;

pub struct Client {
    runtime: Runtime,
    settings: RegistrySettings,
    endpoints: Vec<SrSettings>,
    /// The URL that answered last.
    preferred: Cell<usize>,
}

#[derive(Debug)]
pub enum CallError {
    Outage(String),
    /// The registry itself has said no.
    Denied {
        status: u16,
        message: String,
    },
}

/// Why one URL gave no result.
enum Reply {
    NotFound,
    NoSuchPath,
    Error(CallError),
}

/// `None` if the registry has no such thing.
pub type Found<T> = Result<Option<T>, CallError>;

/// A schema as it is sent to the registry.
#[derive(Clone, Copy)]
pub struct Submission<'s> {
    pub subject: &'s str,
    pub kind: Kind,
    pub text: &'s str,
    pub links: &'s [Link],
}

impl Client {
    pub fn new(settings: &RegistrySettings) -> Result<Client, String> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let endpoint = |url: &String| {
            SrSettings::new_builder(url.clone())
                .set_timeout(TIMEOUT)
                .build_with(http(settings)?)
                .map_err(|error| causes(&error))
        };
        let endpoints = settings.urls.iter().map(endpoint).collect::<Result<_, String>>()?;
        Ok(Client { runtime, settings: settings.clone(), endpoints, preferred: Cell::new(0) })
    }

    pub fn by_id(&self, id: SchemaId) -> Found<RawRegisteredSchema> {
        let found = match id {
            SchemaId::Number(number) => self.call(SrCall::GetById(number)),
            SchemaId::Guid(guid) => self.anywhere(async |at| {
                let (endpoint, guid) = (&self.endpoints[at], guid.to_string());
                let ask = async || rest::perform_sr_call(endpoint, SrCall::GetByGuid(&guid)).await.map_err(sort);
                match ask().await {
                    // A registry from before GUIDs has no such path. Asking again, once it has shown
                    // that it is up, tells that from a proxy that had lost its backend.
                    Err(Reply::NoSuchPath) if rest::get_all_subjects(endpoint).await.is_ok() => ask()
                        .await
                        .map_err(|error| if matches!(error, Reply::NoSuchPath) { Reply::NotFound } else { error }),
                    answer => answer,
                }
            }),
        };
        or_not_found(found)
    }

    pub fn latest(&self, subject: &str) -> Found<RawRegisteredSchema> {
        self.call(SrCall::GetLatest(&escaped(subject)))
    }

    /// Finds a soft-deleted version too, which other schemas may still refer to.
    pub fn version(&self, subject: &str, version: u32) -> Found<RawRegisteredSchema> {
        let subject = escaped(subject);
        match or_not_found(self.call(SrCall::GetBySubjectAndVersion(&subject, version)))? {
            None => or_not_found(self.direct(&format!("subjects/{subject}/versions/{version}?deleted=true"), None)),
            found => Ok(found),
        }
    }

    pub fn versions(&self, subject: &str) -> Found<Vec<u32>> {
        self.anywhere(async |at| rest::get_all_versions(&self.endpoints[at], escaped(subject)).await.map_err(sort))
    }

    pub fn look_up(&self, schema: Submission<'_>) -> Found<RawRegisteredSchema> {
        self.call(SrCall::PostForVersion(&escaped(schema.subject), &schema.body()))
    }

    pub fn register(&self, schema: Submission<'_>) -> Found<RawRegisteredSchema> {
        let post = || self.call(SrCall::PostNew(&escaped(schema.subject), &schema.body()));
        // Apicurio answers 409 or 500 when another client is adding the same subject or text at that moment.
        for _ in 0..CONFLICT_RETRIES {
            match post() {
                Err(CallError::Denied { status: 409, .. } | CallError::Outage(_)) => std::thread::sleep(CONFLICT_PAUSE),
                answer => return answer,
            }
        }
        post()
    }

    /// Whether the subject's compatibility rule would let it in.
    pub fn would_accept(&self, schema: Submission<'_>) -> Result<bool, CallError> {
        let path = format!("compatibility/subjects/{}/versions/latest", escaped(schema.subject));
        let verdict: Option<serde_json::Value> = self.direct(&path, Some(schema.body()))?;
        Ok(verdict.is_none_or(|verdict| verdict["is_compatible"] != false))
    }

    fn call(&self, call: SrCall<'_>) -> Found<RawRegisteredSchema> {
        self.anywhere(async |at| rest::perform_sr_call(&self.endpoints[at], call).await.map_err(sort))
    }

    /// For the two calls that the converter lacks.
    fn direct<T: DeserializeOwned>(&self, path: &str, body: Option<String>) -> Found<T> {
        let client =
            http(&self.settings).and_then(|builder| builder.timeout(TIMEOUT).build().map_err(|error| causes(&error)));
        let (client, outage) = (client.map_err(CallError::Outage)?, |error: reqwest::Error| outage(causes(&error)));
        self.anywhere(async |at| {
            let url = format!("{}/{path}", self.settings.urls[at]);
            let request = match body.clone() {
                Some(body) => {
                    client.post(url).header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(body)
                }
                None => client.get(url),
            };
            let response = request.send().await.map_err(outage)?;
            match response.status() {
                status if status.is_success() => response.json().await.map_err(outage),
                status => Err(by_status(status.as_u16(), response.json().await.ok().as_ref())),
            }
        })
    }

    /// Asks each URL in turn. One that lacks something may only be behind the others.
    fn anywhere<T>(&self, ask: impl AsyncFn(usize) -> Result<T, Reply>) -> Found<T> {
        let (mut outages, first) = (Vec::new(), self.preferred.get());
        for at in (0..self.endpoints.len()).map(|turn| (first + turn) % self.endpoints.len()) {
            let url = &self.settings.urls[at];
            match self.runtime.block_on(ask(at)) {
                Err(Reply::Error(CallError::Outage(cause))) => outages.push(format!("{url}: {cause}")),
                Err(Reply::NoSuchPath) => outages.push(format!("{url}: HTTP 404; check the URL and its path")),
                Err(Reply::NotFound) => self.preferred.set(at),
                Err(Reply::Error(denied)) => return Err(denied),
                Ok(found) => {
                    self.preferred.set(at);
                    return Ok(Some(found));
                }
            }
        }
        if outages.len() < self.endpoints.len() { Ok(None) } else { Err(CallError::Outage(outages.join("; "))) }
    }
}

/// What was asked for came from a record, so a complaint about it is one about that record.
fn or_not_found<T>(found: Found<T>) -> Found<T> {
    if matches!(found, Err(CallError::Denied { .. })) { Ok(None) } else { found }
}

impl Submission<'_> {
    fn body(&self) -> String {
        serde_json::json!({"schemaType": self.kind.name(), "schema": self.text, "references": self.links}).to_string()
    }
}

fn http(settings: &RegistrySettings) -> Result<reqwest::ClientBuilder, String> {
    let authorization = settings.credentials.as_ref().map(|credentials| match credentials {
        Credentials::Basic { username, password } => {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))
        }
        Credentials::Bearer(token) => format!("Bearer {token}"),
    });
    let mut headers = HeaderMap::new();
    if let Some(authorization) = authorization {
        let mut value =
            HeaderValue::try_from(authorization).map_err(|_| "the token has characters that HTTP forbids")?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    let builder = reqwest::Client::builder().default_headers(headers).connect_timeout(CONNECT_TIMEOUT);
    let Some(pem) = &settings.authorities else { return Ok(builder) };
    let certificates = reqwest::Certificate::from_pem_bundle(pem.as_bytes())
        .map_err(|error| format!("`ca_file`: {}", causes(&error)))?;
    Ok(builder.tls_certs_only(certificates))
}

fn escaped(subject: &str) -> String {
    utf8_percent_encode(subject, IN_A_PATH).to_string()
}

/// The converter gives the status only inside its message.
fn sort(error: SRCError) -> Reply {
    match error.error.split_once("with status ").and_then(|(_, rest)| rest.get(..3)?.parse().ok()) {
        Some(status) => by_status(status, error.source().and_then(|source| source.downcast_ref())),
        None => outage(error.source().map_or_else(|| error.error.clone(), causes)),
    }
}

/// Only the registry's own error body makes a no final: a proxy sends the same statuses while it is down.
fn by_status(status: u16, body: Option<&RawError>) -> Reply {
    // The converter makes up a body for one that is not JSON.
    let body = body.filter(|body| !body.message.starts_with("couldn't parse schema registry error"));
    match (status, body) {
        (404, Some(body)) if NOT_FOUND.contains(&body.error_code) => Reply::NotFound,
        (404, _) => Reply::NoSuchPath,
        (400 | 409 | 413 | 422, Some(body)) => {
            Reply::Error(CallError::Denied { status, message: body.message.clone() })
        }
        (401 | 403, _) => outage(format!("HTTP {status}; check the credentials under `schema_registry`")),
        _ => outage(format!("HTTP {status}")),
    }
}

fn outage(cause: String) -> Reply {
    Reply::Error(CallError::Outage(cause))
}

/// reqwest says what went wrong only in the innermost error.
fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
