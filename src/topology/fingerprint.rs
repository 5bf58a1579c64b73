//! What a step is recognised by after an edit of its file.

use sha2::{Digest, Sha256};

use crate::plan::read::{Node, NodeContent};
use crate::plan::{Fingerprint, StepIdentity};

/// It hashes the file's own text, so a variable's value plays no part.
pub fn of(kind: &'static str, &StepIdentity { id, id_key, main_key }: &StepIdentity<'_>, body: &Node) -> Fingerprint {
    let mut settings = match &body.kind {
        NodeContent::Mapping(entries) => {
            Vec::from_iter(entries.iter().map(|(key, it)| (key.key().to_lowercase(), it.plain_text())))
        }
        _ => vec![(main_key.to_owned(), body.plain_text())],
    };
    let is_id_written = settings.extract_if(.., |(key, _)| key == id_key).count() > 0;
    settings.sort();
    let main = settings.iter().filter(|(key, _)| key == main_key);
    Fingerprint { kind, id_key, id: id.to_owned(), is_id_written, hashes: [hash(settings.iter()), hash(main)] }
}

/// It is short, so that it says little of a secret that is written in the step.
fn hash<'s>(settings: impl Iterator<Item = &'s (String, String)>) -> String {
    let text = String::from_iter(settings.map(|(key, value)| format!("{key}:{value}\n")));
    hex::encode(&Sha256::digest(text)[..4])
}
