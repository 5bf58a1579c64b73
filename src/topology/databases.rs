//! The `databases` section.

use tokio_postgres::config::SslMode;

use super::database_url::{DatabaseUrlError, Url};
use super::{database_url, keys};
use crate::plan::read::{Node, Reach, YamlReader};
use crate::plan::{Database, Verify};

/// Several instances, and the application, then fit into PostgreSQL's default of 100.
const CONNECTIONS: usize = 16;

pub fn read(reader: &mut YamlReader<'_>, name: &str, node: &Node) -> Option<Database> {
    let fields = reader.section_or("url", node, &keys::DATABASE)?;
    let name = name.to_owned();
    if reader.reach == Reach::Offline {
        return Some(Database { name, ..Database::default() });
    }
    let authorities = fields.get("ca_file").map(|node| reader.authorities(node));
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
        (None, Some(path)) => Some(reader.authorities_in(node, &path)?),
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
