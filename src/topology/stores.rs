//! The `stores` section, and the claim checks that name them.

use std::sync::Arc;

use bytesize::ByteSize;

use super::reader::{Fields, Reader};
use super::yaml::Node;
use super::{Reach, keys};
use crate::limits;
use crate::plan::{ClaimCheck, Location, ObjectStore, is_identifier};

const SETTINGS: [&str; 4] = ["endpoint", "region", "access_key_id", "secret_access_key"];

pub fn read(reader: &mut Reader<'_>, name: &str, node: &Node) -> Option<ObjectStore> {
    let fields = reader.section_or("url", node, &keys::STORE)?;
    let name = name.to_owned();
    if reader.reach == Reach::Offline {
        return Some(ObjectStore { url: format!("store://{name}"), name, location: Location::Folder("".into()) });
    }
    let (settings, folder) = (settings(reader, &fields), reader.folder);
    let fix = "write s3://bucket/prefix, or file:// and a folder's path";
    let (url, location) = reader.parsed(fields.get("url")?, "a store's URL", fix, |url| {
        let location = match url.split_once("://")? {
            (scheme, path) if scheme.eq_ignore_ascii_case("file") && !path.is_empty() => {
                Location::Folder(folder.join(path))
            }
            (scheme, rest) if scheme.eq_ignore_ascii_case("s3") => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let is_sound = is_identifier(bucket, 255) && object_store::path::Path::parse(prefix).is_ok();
                is_sound.then(|| Location::S3 {
                    bucket: bucket.into(),
                    prefix: prefix.into(),
                    settings: settings.clone(),
                })?
            }
            _ => return None,
        };
        Some((url.trim_end_matches('/').to_owned(), location))
    })?;
    if let (Location::Folder(_), Some(node)) = (&location, SETTINGS.iter().find_map(|key| fields.get(key))) {
        reader.note(node, "this is for S3, and the store is a folder", "remove it");
    }
    Some(ObjectStore { name, url, location })
}

fn settings(reader: &mut Reader<'_>, fields: &Fields<'_>) -> Vec<(&'static str, String)> {
    let mut settings =
        Vec::from_iter(SETTINGS.into_iter().filter_map(|key| Some((key, reader.text(fields.get(key)?)?))));
    if let [Some(half), None] | [None, Some(half)] = ["access_key_id", "secret_access_key"].map(|key| fields.get(key)) {
        reader.note(half, "this is half of the credentials", "give both `access_key_id` and `secret_access_key`");
    }
    if settings.iter().any(|(key, value)| *key == "endpoint" && value.starts_with("http://")) {
        settings.push(("allow_http", "true".to_owned()));
    }
    settings
}

pub fn of_target(reader: &mut Reader<'_>, node: &Node) -> Option<ClaimCheck> {
    let fields = reader.section_or("store", node, &keys::CLAIM_CHECK)?;
    let sizes = ByteSize::b(0)..=ByteSize::b(limits::VALUE_BYTES as u64);
    let above = fields.get("above").and_then(|node| reader.size(node, sizes)).unwrap_or(ClaimCheck::DEFAULT_ABOVE);
    Some(ClaimCheck { store: reader.one_of(fields.get("store")?, "stores", &reader.stores.clone())?, above })
}

/// It takes `above` too, so that one mapping serves the writer and the reader.
pub fn of_source(reader: &mut Reader<'_>, node: &Node) -> Option<Arc<ObjectStore>> {
    of_target(reader, node).map(|claim_check| claim_check.store)
}
