//! The `schema_registry` section.

use reqwest::Url;

use super::keys;
use crate::format::registry::{Credentials, RegistrySettings};
use crate::plan::read::{Node, YamlReader, every};

pub fn read(reader: &mut YamlReader<'_>, node: &Node) -> Option<RegistrySettings> {
    let fields = reader.section_or("url", node, &keys::SCHEMA_REGISTRY)?;
    let urls = fields.get("url").and_then(|node| every(reader.one_or_more(node).iter().map(|node| urls(reader, node))));
    let [username, password, token] = ["username", "password", "token"].map(|key| reader.text(fields.get(key)?));
    let credentials = match ["username", "password", "token"].map(|key| fields.get(key)) {
        [None, None, None] => None,
        [None, None, Some(_)] => token.map(Credentials::Bearer),
        [Some(_), Some(_), None] => {
            username.zip(password).map(|(username, password)| Credentials::Basic { username, password })
        }
        _ => reader.refuse(node, "these credentials do not go together", "give `username` and `password`, or `token`"),
    };
    let authorities = fields.get("ca_file").and_then(|node| reader.authorities(node));
    Some(RegistrySettings { urls: urls?.concat(), credentials, authorities })
}

/// Java's clients take several in one string, with commas between them.
fn urls(reader: &mut YamlReader<'_>, node: &Node) -> Option<Vec<String>> {
    let fix = "write http://host:port or https://host:port, with a path if it has one; credentials have their own keys";
    reader.parsed(node, "a URL", fix, |list| {
        let plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
        };
        let urls = list.split(',').map(|text| Url::parse(text.trim()).ok().filter(plain));
        urls.map(|url| Some(url?.as_str().trim_end_matches('/').to_owned())).collect()
    })
}
