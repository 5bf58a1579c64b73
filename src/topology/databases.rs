//! The `databases` section, and the names of things in them.

use tokio_postgres::config::SslMode;

use super::database_url::{self, DatabaseUrlError, Url};
use super::reader::{Fields, YamlReader};
use super::yaml::Node;
use super::{Reach, keys, registry};
use crate::plan::{Database, SqlName, Verify};

/// Several copies, and the application, then fit into PostgreSQL's default of 100.
const CONNECTIONS: usize = 16;

pub fn read(reader: &mut YamlReader<'_>, name: &str, node: &Node) -> Option<Database> {
    let fields = reader.section_or("url", node, &keys::DATABASE)?;
    let name = name.to_owned();
    if reader.reach == Reach::Offline {
        return Some(Database { name, ..Database::default() });
    }
    let authorities = fields.get("ca_file").map(|node| registry::authorities(reader, node));
    let connections = fields.get("connections").and_then(|node| reader.number(node, 1..=1000)).unwrap_or(CONNECTIONS);
    let password = fields.get("password").and_then(|node| reader.text(node));
    let node = fields.get("url")?;
    let Url { mut hosts, role, connect_timeout, verify, root_file } =
        match database_url::parse(reader.text(node)?.trim()) {
            Ok(url) => url,
            Err(DatabaseUrlError { message, fix }) => return reader.refuse(node, message, fix),
        };
    let authorities = match (authorities, root_file) {
        (Some(_), Some(_)) => return reader.refuse(node, "`sslrootcert` does not go with `ca_file`", "remove one"),
        (Some(read), None) => Some(read?),
        (None, Some(path)) => Some(registry::authorities_in(reader, node, &path)?),
        (None, None) if verify == Verify::Chain => {
            let message = "with no `ca_file`, `sslmode=verify-ca` would take any publicly issued certificate";
            let fix = "name the server's authority in `ca_file`, or write `sslmode=verify-full`";
            return reader.refuse(node, message, fix);
        }
        (None, None) => None,
    };
    for host in &mut hosts {
        if let Some(password) = &password {
            host.password(password);
        }
        if authorities.is_some() {
            host.ssl_mode(SslMode::Require);
        }
    }
    let verify = if verify == Verify::Nothing && authorities.is_some() { Verify::Chain } else { verify };
    Some(Database { name, hosts, role, connect_timeout, verify, authorities, connections, ..Database::default() })
}

/// The one that `database` names, or else the file's only one. `node` has the `fields`.
pub fn chosen(reader: &mut YamlReader<'_>, node: &Node, fields: &Fields<'_>) -> Option<std::sync::Arc<Database>> {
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
pub fn sql_name(reader: &mut YamlReader<'_>, node: &Node) -> Option<SqlName> {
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
