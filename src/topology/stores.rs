//! The `stores` section, and the claim checks that name them.

use reqwest::Url;

use super::keys;
use crate::plan::read::{Node, Reach, YamlReader};
use crate::plan::{Stage, is_identifier};
use crate::store::objects::{Location, ObjectStore, S3Access};

pub fn read(reader: &mut YamlReader<'_>, name: &str, node: &Node) -> Option<ObjectStore> {
    let fields = reader.section_or("url", node, &keys::STORE)?;
    let name = name.to_owned();
    if reader.reach == Reach::Offline {
        return Some(ObjectStore { url: format!("store://{name}"), name, location: Location::Folder("".into()) });
    }
    // An empty one is left out, so that `${VAR:-}` lets one file serve a folder, a local server and Amazon.
    let given = ["endpoint", "region", "access_key_id", "secret_access_key"]
        .map(|key| fields.get(key).filter(|node| reader.text(node).is_some_and(|text| !text.trim().is_empty())));
    let (access, folder) = (access(reader, given), reader.folder);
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
                    access: access.clone(),
                })?
            }
            _ => return None,
        };
        Some((url.trim_end_matches('/').to_owned(), location))
    })?;
    if let (Location::Folder(_), Some(node)) = (&location, given.into_iter().flatten().next()) {
        reader.note(node, "this is for S3, and the store is a folder", "remove it");
    }
    Some(ObjectStore { name, url, location })
}

/// The client panics on whatever it cannot put into a request.
fn access(reader: &mut YamlReader<'_>, [endpoint, region, id, secret]: [Option<&Node>; 4]) -> S3Access {
    if let (Some(half), None) | (None, Some(half)) = (id, secret) {
        reader.note(half, "this is half of the credentials", "give both `access_key_id` and `secret_access_key`");
    }
    let endpoint = endpoint.and_then(|node| {
        reader.parsed(node, "a server's URL", "write https://host:port, with no user, password or query", |text| {
            let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
            let is_plain = url.as_str() == format!("{}{}", url.origin().ascii_serialization(), url.path());
            is_plain.then_some(url)
        })
    });
    let region = region.and_then(|node| {
        let parse = |text: &str| is_identifier(text, 63).then(|| text.to_owned());
        reader.parsed(node, "a region", "write one such as eu-west-1", parse)
    });
    let [id, secret] = [id, secret].map(|node| {
        let parse = |text: &str| (!text.contains(char::is_control)).then(|| text.to_owned());
        reader.parsed(node?, "a key", "write it on one line", parse)
    });
    S3Access { endpoint, region, key: id.zip(secret) }
}

/// Notes what would work until the first large value comes. Each stage comes with its name's node.
pub fn check(reader: &mut YamlReader<'_>, stages: &[(&Node, Stage)]) {
    for (key, stage) in stages {
        let name = &stage.name;
        if stage.source.claim_check.is_some() {
            if stage.compensation.as_ref().is_some_and(|compensation| compensation.value.is_none()) {
                let message = format!("the compensation of stage `{name}` would repeat a value that may fit no topic");
                reader.note(key, message, "give `compensate` a `value` with the fields that it needs");
            }
            continue;
        }
        let mut claims = stages.iter().flat_map(|(_, writer)| {
            writer.targets().filter_map(|it| Some((writer.topic(it.output), &it.claim_check.as_ref()?.store.name)))
        });
        if let Some((topic, store)) = claims.find(|(topic, _)| stage.source.topics.iter().any(|it| it.name == *topic)) {
            let message = format!("stage `{name}` reads `{topic}`, whose large values are in store `{store}`");
            reader.note(key, message, format!("add `claim_check: {store}` to its `from`"));
        }
    }
}
