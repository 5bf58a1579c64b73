//! A schema as the registry serves it, and the context that it lives in.

use serde::Deserialize;
use serde_json::Value as Json;

use super::rules::RuleSet;
use crate::format::codec::Link;

/// Each call leaves out some of the fields.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Served {
    pub subject: Option<String>,
    pub version: Option<u32>,
    pub id: Option<u32>,
    /// It is absent for Avro.
    pub schema_type: Option<String>,
    pub schema: Option<String>,
    pub references: Option<Vec<Link>>,
    #[serde(default)]
    pub metadata: Json,
    #[serde(default)]
    pub rule_set: RuleSet,
}

impl Served {
    pub fn context(&self) -> &str {
        context_of(self.subject.as_deref().unwrap_or_default())
    }

    /// Lists its references. One that names no context is in that of the schema which has it.
    pub fn links(&self) -> Vec<Link> {
        let qualify = |link: &Link| Link { subject: qualified(self.context(), &link.subject), ..link.clone() };
        self.references.iter().flatten().map(qualify).collect()
    }

    /// It is equal for one and the same schema. An id is not, since each context counts its own.
    pub fn fingerprint(&self) -> u128 {
        let identity = serde_json::json!([self.schema, self.links(), self.rule_set]);
        xxhash_rust::xxh3::xxh3_128(identity.to_string().as_bytes())
    }
}

/// The `:.name:` before a subject, which is empty in the default context.
pub fn context_of(subject: &str) -> &str {
    let end = subject.strip_prefix(":.").and_then(|rest| rest.find(':')).filter(|&length| length > 0);
    end.map_or("", |length| &subject[..length + 3])
}

/// A subject that names a context stays in that one.
pub fn qualified(context: &str, subject: &str) -> String {
    if subject.starts_with(":.") { subject.to_owned() } else { format!("{context}{subject}") }
}
