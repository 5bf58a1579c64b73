//! The `http` step.

use std::collections::HashSet;
use std::time::Duration;

use bytesize::ByteSize;
use reqwest::header::HeaderName;

use super::{identity, keys, new_name, url};
use crate::base::value::shape::Shape;
use crate::expr::{Program, Scope};
use crate::plan::Http;
use crate::topology::expressions::{every, expression, template};
use crate::topology::keys::FLAGS;
use crate::topology::reader::YamlReader;
use crate::topology::stage::StageBuilder;
use crate::topology::yaml::Node;
use crate::topology::{Reach, registry};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Http> {
    let fields = reader.section_or("url", node, &keys::HTTP)?;
    let id = identity(reader, &mut stage.call_ids, "http", "id", &fields, node);
    let scope = &mut stage.scope;
    let url = fields.get("url").and_then(|node| url::read(reader, scope, node));
    let headers = fields.get("headers").and_then(|node| headers(reader, scope, node)).unwrap_or_default();
    let body = fields.get("body").and_then(|node| template(reader, scope, node));
    // Last, since the request cannot use its own reply.
    let into = (fields.get("into").and_then(|node| new_name(reader, node))).map(|name| scope.declare(name));
    let reply =
        Http::REPLY_FIELDS.map(|name| (name.into(), if name == "body" { Shape::json() } else { Shape::Unknown }));
    into.inspect(|&slot| scope.set_shape(slot, Shape::built(reply)));

    let usual_method = if body.is_some() { "POST" } else { "GET" };
    let (timeouts, sizes) = (Duration::from_millis(1)..=Duration::from_secs(300), ByteSize::b(1)..=ByteSize::mib(32));
    let accepted = fields.get("accept").map_or(&[][..], |node| reader.one_or_more(node));
    Some(Http {
        method: fields.get("method").and_then(|node| method(reader, node)).unwrap_or(usual_method).to_owned(),
        timeout: (fields.get("timeout").and_then(|node| reader.duration(node, timeouts)))
            .unwrap_or(Duration::from_secs(10)),
        max_reply: fields.get("max_reply").and_then(|node| reader.size(node, sizes)).unwrap_or(1 << 20),
        accept: accepted.iter().filter_map(|node| reader.number(node, 100..=599)).collect(),
        idempotent: fields.get("idempotent").and_then(|node| reader.choice(node, &FLAGS)).unwrap_or(true),
        authorities: fields.get("ca_file").and_then(|node| authorities(reader, node)),
        url: url?,
        id,
        headers,
        body,
        into,
    })
}

fn method(reader: &mut YamlReader<'_>, node: &Node) -> Option<&'static str> {
    let fix = format!("write one of {}", METHODS.join(", "));
    reader.parsed(node, "a method", &fix, |text| METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(text)))
}

fn headers(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Vec<(String, Program)>> {
    let mut seen = HashSet::new();
    every(reader.filled_mapping(node, "header").iter().map(|(key, value)| {
        let (name, value) = (header_name(reader, key), expression(reader, scope, value));
        let name = name?;
        if !seen.insert(name.clone()) {
            return reader.refuse(key, format!("`{name}` is given twice, under two spellings"), "keep one");
        }
        Some((name, value?))
    }))
}

fn header_name(reader: &mut YamlReader<'_>, key: &Node) -> Option<String> {
    let Ok(name) = HeaderName::from_bytes(key.key().as_bytes()) else {
        return reader.refuse(key, "this is not a header's name", "use letters, digits and `-`, with no spaces");
    };
    let fix = match name.as_str() {
        "idempotency-key" => "remove it; to choose what the key is made from, set `from.event_id`",
        "host" => "remove it; the host comes from `url`",
        "content-length" | "transfer-encoding" | "connection" => "remove it; the client frames each request",
        name => return Some(name.to_owned()),
    };
    reader.refuse(key, format!("the header `{name}` cannot be set"), fix)
}

/// A command that makes no calls needs no certificates.
fn authorities(reader: &mut YamlReader<'_>, node: &Node) -> Option<String> {
    let noted = reader.mistakes.len();
    let authorities = registry::authorities(reader, node);
    if reader.reach == Reach::Offline {
        reader.mistakes.truncate(noted);
    }
    authorities
}
