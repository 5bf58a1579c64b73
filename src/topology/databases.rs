//! The `databases` section, and the names of things in them.

use tokio_postgres::Config;

use super::reader::{Fields, Reader};
use super::yaml::Node;
use super::{Reach, keys, registry};
use crate::plan::{Database, SqlName, Verify};

const URL_FIX: &str =
    "write postgres://user@host:5432/database?sslmode=verify-full; `password` and `ca_file` have their own keys";

pub fn read(reader: &mut Reader<'_>, name: &str, node: &Node) -> Option<Database> {
    let fields = reader.section_or("url", node, &keys::DATABASE)?;
    let name = name.to_owned();
    if reader.reach == Reach::Offline {
        return Some(Database { name, ..Database::default() });
    }
    let authorities = fields.get("ca_file").and_then(|node| registry::authorities(reader, node));
    let connections = fields.get("connections").and_then(|node| reader.number(node, 1..=1000)).unwrap_or(32);
    let password = fields.get("password").and_then(|node| reader.text(node));
    let (mut config, verify) = reader.parsed(fields.get("url")?, "a PostgreSQL URL", URL_FIX, parse)?;
    if let Some(password) = password {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("onceflow");
    }
    if authorities.is_some() {
        config.ssl_mode(tokio_postgres::config::SslMode::Require);
    }
    let verify = if verify == Verify::Nothing && authorities.is_some() { Verify::Chain } else { verify };
    Some(Database { name, config, verify, authorities, connections, tls: Default::default() })
}

/// The client's parser knows only those of libpq's modes that verify nothing.
fn parse(url: &str) -> Option<(Config, Verify)> {
    let (start, query) = url.split_once('?').unwrap_or((url, ""));
    let mut verify = Verify::Nothing;
    let options = Vec::from_iter(query.split('&').map(|option| {
        verify = match option {
            "sslmode=verify-ca" => Verify::Chain,
            "sslmode=verify-full" => Verify::ChainAndName,
            other => return other,
        };
        "sslmode=require"
    }));
    let config: Config = format!("{start}?{}", options.join("&")).parse().ok().filter(|_| start.contains("://"))?;
    (!config.get_hosts().is_empty()).then_some((config, verify))
}

/// The one that `database` names, or else the file's only one. `node` has the `fields`.
pub fn chosen(reader: &mut Reader<'_>, node: &Node, fields: &Fields<'_>) -> Option<std::sync::Arc<Database>> {
    match (fields.get("database"), &reader.databases.clone()) {
        (Some(name), declared) => reader.one_of(name, "databases", declared),
        (None, declared) => match &declared[..] {
            [(_, only)] => only.clone(),
            [] => reader.refuse(node, "the file has no database", "add one under `databases`, at the top of the file"),
            _ => reader.refuse(node, "the file has several databases", "name one in `database`"),
        },
    }
}

/// As SQL reads it: in lower case, unless it is in double quotes.
pub fn sql_name(reader: &mut Reader<'_>, node: &Node) -> Option<SqlName> {
    let part = |text: &str| match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => (!quoted.is_empty() && !quoted.contains(char::is_control)).then(|| quoted.to_owned()),
        None => (!text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_'))
            .then(|| text.to_ascii_lowercase()),
    };
    let fix = r#"write `name` or `schema.name`; to keep capitals, write '"Name"'"#;
    reader.parsed(node, "the name of a table or a column", fix, |text| match text.split_once('.') {
        Some((schema, name)) => Some(SqlName { schema: Some(part(schema)?), name: part(name)? }),
        None => part(text).map(SqlName::new),
    })
}
