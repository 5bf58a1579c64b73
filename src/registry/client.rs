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
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
/// The registry's codes for no such subject, version and schema.
const NOT_FOUND: std::ops::RangeInclusive<u32> = 40401..=40403;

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
        code: u32,
        message: String,
    },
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
            SchemaId::Guid(guid) => self.call(SrCall::GetByGuid(&guid.to_string())),
        };
        // The id came from a record, so a complaint about it is one about the record.
        found.or_else(|error| if matches!(error, CallError::Denied { .. }) { Ok(None) } else { Err(error) })
    }

    pub fn latest(&self, subject: &str) -> Found<RawRegisteredSchema> {
        self.call(SrCall::GetLatest(&escaped(subject)))
    }

    /// Finds a soft-deleted version too, which other schemas may still refer to.
    pub fn version(&self, subject: &str, version: u32) -> Found<RawRegisteredSchema> {
        let subject = escaped(subject);
        match self.call(SrCall::GetBySubjectAndVersion(&subject, version))? {
            None => self.direct(&format!("subjects/{subject}/versions/{version}?deleted=true"), None),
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
        self.call(SrCall::PostNew(&escaped(schema.subject), &schema.body()))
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
        let outage = |error: reqwest::Error| CallError::Outage(causes(&error));
        let client = http(&self.settings).map_err(CallError::Outage)?.timeout(TIMEOUT).build().map_err(outage)?;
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

    /// Asks each URL in turn until one gives an answer, be it no.
    fn anywhere<T>(&self, ask: impl AsyncFn(usize) -> Result<T, CallError>) -> Found<T> {
        let mut outages = Vec::new();
        for at in (0..self.endpoints.len()).map(|turn| (self.preferred.get() + turn) % self.endpoints.len()) {
            let answer = match self.runtime.block_on(ask(at)) {
                Ok(found) => Ok(Some(found)),
                Err(CallError::Denied { code, .. }) if NOT_FOUND.contains(&code) => Ok(None),
                // A proxy, or a wrong path in the URL, says no to everything.
                Err(CallError::Denied { status, .. }) if !self.is_registry(at) => Err(CallError::Outage(format!(
                    "HTTP {status}, and it lists no subjects; check the URL and its path"
                ))),
                Err(CallError::Denied { status: 404, .. }) => Ok(None),
                Err(error) => Err(error),
            };
            match answer {
                Err(CallError::Outage(cause)) => outages.push(format!("{}: {cause}", self.settings.urls[at])),
                answer => {
                    self.preferred.set(at);
                    return answer;
                }
            }
        }
        Err(CallError::Outage(outages.join("; ")))
    }

    fn is_registry(&self, at: usize) -> bool {
        self.runtime.block_on(rest::get_all_subjects(&self.endpoints[at])).is_ok()
    }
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
fn sort(error: SRCError) -> CallError {
    match error.error.split_once("with status ").and_then(|(_, rest)| rest.get(..3)?.parse().ok()) {
        Some(status) => by_status(status, error.source().and_then(|source| source.downcast_ref())),
        None => CallError::Outage(error.source().map_or_else(|| error.error.clone(), causes)),
    }
}

fn by_status(status: u16, body: Option<&RawError>) -> CallError {
    match status {
        400 | 404 | 405 | 409 | 413 | 415 | 422 => {
            let (code, message) = body.map_or((0, String::new()), |body| (body.error_code, body.message.clone()));
            CallError::Denied { status, code, message }
        }
        401 | 403 => CallError::Outage(format!("HTTP {status}; check the credentials under `schema_registry`")),
        _ => CallError::Outage(format!("HTTP {status}")),
    }
}

/// reqwest says what went wrong only in the innermost error.
fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
