//! Puts values into S3 or a folder, and gets them back verified.

use std::error::Error;
use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStoreExt, RetryConfig, StaticCredentialProvider};

use crate::store::objects::{Location, ObjectStore, S3Access};
use crate::stored::claim::Claim;

/// A longer fault is an outage, which the stage waits out itself.
const RETRIES: usize = 2;
const RETRY_FOR: Duration = Duration::from_secs(5);
/// Tells a store whose objects have all expired from a bare mount point. As a folder, it outlasts the deletion of old files.
const MARKER: &str = ".onceflow";
/// No value has this checksum.
const NO_OBJECT: Claim = Claim { sha256: [0; 32], size: 0 };

pub struct ObjectClient {
    name: String,
    store: Box<dyn object_store::ObjectStore>,
    prefix: Path,
    folder: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub enum ObjectError {
    Invalid(String),
    /// The store refuses every object or just this one, as with a 403. Only other objects can tell which.
    Refused(String),
    Outage(String),
}

impl ObjectClient {
    /// This does not reach the store yet.
    pub fn new(ObjectStore { name, location, .. }: &ObjectStore) -> Result<ObjectClient, ObjectError> {
        let unusable = |error: &dyn Error| ObjectError::Outage(format!("cannot use store `{name}`: {error}"));
        let (store, prefix, folder): (Box<dyn object_store::ObjectStore>, _, _) = match location {
            Location::Folder(folder) => {
                let folder = std::path::absolute(folder).map_err(|error| unusable(&error))?;
                let folder = folder.canonicalize().unwrap_or(folder);
                (Box::new(LocalFileSystem::new().with_fsync(true)), Path::from_absolute_path(&folder), Some(folder))
            }
            Location::S3 { bucket, prefix, access } => {
                (Box::new(s3(bucket, access).map_err(|error| unusable(&error))?), Path::parse(prefix), None)
            }
        };
        Ok(ObjectClient { name: name.clone(), store, prefix: prefix.map_err(|error| unusable(&error))?, folder })
    }

    /// Takes a folder that is there for the store's, even if it is empty. This is for a store's first use.
    pub fn adopt_folder(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| {
            // Another instance may have made it.
            _ = std::fs::create_dir(folder.join(MARKER));
            folder.join(MARKER).is_dir()
        })
    }

    /// Whether a folder shows that it is the store's. A bucket gives `None`.
    pub fn is_folder_in_place(&self) -> Option<bool> {
        self.folder.as_ref().map(|_| self.check_folder().is_ok())
    }

    /// It writes an object that is there already too, so that its time until expiry starts again.
    pub async fn put(&self, claim: &Claim, value: Bytes) -> Result<(), ObjectError> {
        self.check_folder()?;
        self.store.put(&self.path(claim), value.into()).await.map(drop).map_err(|error| self.outage(&error))
    }

    /// An object is blamed only if it is still missing or wrong after the store has shown that it works.
    pub async fn get(&self, claim: &Claim) -> Result<Vec<u8>, ObjectError> {
        match self.fetch(claim).await {
            Err(ObjectError::Invalid(_)) => self.probe(false).await?,
            other => return other,
        }
        self.fetch(claim).await
    }

    /// Whether the store is there, without writing to it. A folder that is yet to be adopted `may_be_empty`.
    pub async fn probe(&self, may_be_empty: bool) -> Result<(), ObjectError> {
        if let Some(folder) = &self.folder {
            return if may_be_empty && folder.is_dir() { Ok(()) } else { self.check_folder() };
        }
        let path = self.path(&NO_OBJECT);
        match self.store.get(&path).await {
            Err(error) if self.is_no_such_object(&error) => {}
            Err(error) => return Err(self.outage(&error)),
            Ok(_) => return Err(ObjectError::Outage(format!("store `{}`: its endpoint is no S3 server", self.name))),
        }
        // Some servers say `NoSuchKey` of a bucket that is missing, and all do if the endpoint has a path too many.
        self.store.list(Some(&path)).next().await.transpose().map(drop).map_err(|error| self.outage(&error))
    }

    async fn fetch(&self, claim: &Claim) -> Result<Vec<u8>, ObjectError> {
        let invalid = |what| ObjectError::Invalid(format!("its object in store `{}` {what}", self.name));
        let found = match self.store.get(&self.path(claim)).await {
            Ok(found) => found,
            Err(error) if self.is_no_such_object(&error) => return Err(invalid("is missing, and may have expired")),
            Err(error) => return Err(self.outage(&error)),
        };
        if found.meta.size != claim.size as u64 {
            return Err(invalid("has another size than its reference says"));
        }
        let value = found.bytes().await.map_err(|error| self.outage(&error))?;
        if Claim::of(&value) == *claim { Ok(value.into()) } else { Err(invalid("does not match its checksum")) }
    }

    /// A missing bucket gives 404 too, as does any web server that is not S3.
    fn is_no_such_object(&self, error: &object_store::Error) -> bool {
        matches!(error, object_store::Error::NotFound { .. })
            && (self.folder.is_some() || error.to_string().contains("<Code>NoSuchKey</Code>"))
    }

    fn path(&self, claim: &Claim) -> Path {
        self.prefix.clone().join(claim.name())
    }

    /// A volume that is not mounted must neither be written past, nor make every object look expired.
    fn check_folder(&self) -> Result<(), ObjectError> {
        let Some(folder) = self.folder.as_ref().filter(|folder| !folder.join(MARKER).exists()) else { return Ok(()) };
        let is_object =
            |entry: DirEntry| hex::decode(entry.file_name().as_encoded_bytes()).is_ok_and(|it| it.len() == 32);
        let problem = match folder.read_dir().map(|entries| entries.flatten().any(is_object)) {
            Ok(true) => return Ok(()),
            Ok(false) => format!(
                "has neither objects nor `{MARKER}`, so its volume may not be mounted; if it is, run `mkdir {MARKER}` there"
            ),
            Err(error) if error.kind() == ErrorKind::NotFound => "does not exist".to_owned(),
            Err(error) => format!("cannot be read: {error}"),
        };
        Err(ObjectError::Outage(format!("store `{}`: the folder {} {problem}", self.name, folder.display())))
    }

    fn outage(&self, error: &(dyn Error + 'static)) -> ObjectError {
        let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        let cause = without_body(&root.to_string());
        let is_denied = root.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::PermissionDenied);
        // 400 is for an object whose encryption key is disabled, among others.
        let is_refused =
            is_denied || ["400", "403"].iter().any(|status| cause.starts_with(&format!("it answered {status}")));
        let cause = format!("store `{}`: {cause}", self.name);
        if is_refused { ObjectError::Refused(cause) } else { ObjectError::Outage(cause) }
    }
}

fn s3(bucket: &str, S3Access { endpoint, region, key }: &S3Access) -> object_store::Result<AmazonS3> {
    let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_FOR, ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    if let Some(url) = endpoint {
        // `with_endpoint` would yield to the environment's AWS_ENDPOINT_URL_S3.
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, url.as_str().trim_end_matches('/'));
        builder = builder.with_allow_http(url.scheme() == "http");
    }
    if let Some(region) = region {
        builder = builder.with_region(region);
    }
    if let Some((key_id, secret_key)) = key.clone() {
        // Set one by one, they would be sent with the environment's session token, which belongs to another key.
        let credential = AwsCredential { key_id, secret_key, token: None };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    }
    builder.build()
}

/// An answer's body may quote the request with its session token, so only its status and S3's code are kept.
fn without_body(cause: &str) -> String {
    let Some((_, answer)) = cause.split_once("status code: ") else {
        return cause.split('<').next().unwrap_or_default().trim_end().to_owned();
    };
    let (status, body) = answer.split_once(':').unwrap_or((answer, ""));
    match body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')) {
        Some((code, _)) => format!("it answered {status} ({code})"),
        None => format!("it answered {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_keeps_nothing_of_a_body_but_its_code() {
        let refusal = "Server returned non-2xx status code: 403 Forbidden";
        let xml = "<Error><Code>InvalidToken</Code><Token-0>sesame</Token-0></Error>";
        assert_eq!(without_body(&format!("{refusal}: {xml}")), "it answered 403 Forbidden (InvalidToken)");
        assert_eq!(without_body(&format!("{refusal}: bad token sesame")), "it answered 403 Forbidden");
        assert_eq!(without_body("Connection refused"), "Connection refused");
    }
}
