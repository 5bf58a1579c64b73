//! The rules of Confluent's data contracts, such as `ENCRYPT`. Its serializers run them, and we run none.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::RegistryError;

/// It is kept as it came, so that it can be registered again.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RuleSet(Json);

/// These apply to a record's fields.
const DOMAIN: &str = "domainRules";
/// These apply to its encoded bytes.
const ENCODING: &str = "encodingRules";

impl RuleSet {
    /// Migration rules are left out: a reader runs them to get from one version to another.
    fn enabled(&self, phases: &[&str]) -> Vec<&Json> {
        let rules = phases.iter().filter_map(|&phase| self.0[phase].as_array()).flatten();
        rules.filter(|rule| rule["disabled"] != true).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.enabled(&[DOMAIN, ENCODING]).is_empty()
    }

    pub fn includes(&self, other: &RuleSet) -> bool {
        let own = self.enabled(&[DOMAIN, ENCODING]);
        other.enabled(&[DOMAIN, ENCODING]).iter().all(|rule| own.contains(rule))
    }

    /// Names the rules that a writer must run, apart from those that a record's producer has run.
    fn to_write(&self, have_run: &RuleSet) -> Option<String> {
        let have_run = have_run.enabled(&[DOMAIN, ENCODING]);
        let rules = self.enabled(&[DOMAIN, ENCODING]).into_iter();
        named(rules.filter(|rule| rule["mode"] != "READ" && !have_run.contains(rule)))
    }

    /// Refuses to write to a subject that has these rules.
    pub fn allow_writing(&self, subject: &str, have_run: &RuleSet) -> Result<(), RegistryError> {
        let Some(rules) = self.to_write(have_run) else { return Ok(()) };
        Err(RegistryError::Rules(format!(
            "{subject} has rules that onceflow does not run, so it writes nothing under them: {rules}.\n\
             Write to a topic whose subject has no such rules, or disable them in the registry."
        )))
    }

    /// Refuses to change a record whose schema has these rules.
    pub fn allow_editing(&self, subject: &str) -> Result<(), RegistryError> {
        let Some(rules) = self.to_write(&RuleSet::default()) else { return Ok(()) };
        Err(RegistryError::Rules(format!(
            "a schema of {subject} has rules that onceflow does not run, so it edits nothing under them: {rules}.\n\
             Pass the records on unchanged, or give the target a `schema` or a format of its own."
        )))
    }

    /// Names the rules without which the bytes cannot be decoded at all.
    pub fn to_decode(&self) -> Option<String> {
        named(self.enabled(&[ENCODING]).into_iter().filter(|rule| rule["mode"] != "WRITE"))
    }

    /// Names the rules that would change what a reader sees of a field.
    pub fn to_read_fields(&self) -> Option<String> {
        named(self.enabled(&[DOMAIN]).into_iter().filter(|rule| rule["mode"] != "WRITE" && rule["kind"] != "CONDITION"))
    }
}

fn named<'r>(rules: impl Iterator<Item = &'r Json>) -> Option<String> {
    let text = |rule: &'r Json, field| rule[field].as_str().unwrap_or("?");
    let names = Vec::from_iter(rules.map(|rule| format!("`{}` ({})", text(rule, "name"), text(rule, "type"))));
    (!names.is_empty()).then(|| names.join(", "))
}
