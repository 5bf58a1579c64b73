//! Other kinds of cluster, on which `scripts/test-clusters` runs the core tests.

use std::sync::LazyLock;

use super::{Mechanism, Stage, python};

/// As `ONCEFLOW_TEST_CLUSTER` names it. It holds for every [`Stage`].
pub static VARIANT: LazyLock<Variant> = LazyLock::new(|| match std::env::var("ONCEFLOW_TEST_CLUSTER").as_deref() {
    Err(_) => Variant::Usual,
    Ok("consumer-protocol") => Variant::ConsumerProtocol,
    Ok("acls") => Variant::Acls,
    Ok(other) => panic!("ONCEFLOW_TEST_CLUSTER is `consumer-protocol` or `acls`, not `{other}`"),
});

const ACL_PAGE: &str = include_str!("../../../docs/guides/deploy.md");
pub const BOUND_USER: &str = "bound";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    Usual,
    ConsumerProtocol,
    /// Stages log in as a user who has the documented ACLs alone.
    Acls,
}

impl Variant {
    pub(super) fn dev_arguments(self) -> &'static [&'static str] {
        match self {
            // The broker sets what the other tests set in the client.
            Variant::ConsumerProtocol => &[
                "--set=group.consumer.min.session.timeout.ms=3000",
                "--set=group.consumer.session.timeout.ms=3000",
                "--set=group.consumer.min.heartbeat.interval.ms=300",
                "--set=group.consumer.heartbeat.interval.ms=300",
            ],
            Variant::Usual | Variant::Acls => &[],
        }
    }
}

impl Stage<'_> {
    /// The lines of its `kafka` section, given a test's own.
    pub(super) fn kafka_section(&self, own: &str) -> String {
        match *VARIANT {
            Variant::Usual => own.to_owned(),
            Variant::ConsumerProtocol => {
                let kept = own.lines().filter(|line| !line.contains("session.timeout.ms"));
                Vec::from_iter(kept.chain(["properties: {group.protocol: consumer}"])).join("\n")
            }
            Variant::Acls => format!("{own}\n{}", self.bound_login()),
        }
    }

    /// The `properties` of a user whom ACLs bind, on the secure listener.
    pub fn bound_login(&self) -> String {
        let properties = self.kafka.secure().properties(Mechanism::OAuthBearer).into_iter();
        let user = format!("={BOUND_USER}");
        let lines = properties.map(|(name, value)| format!("  {name}: '{}'\n", value.replace("=tester", &user)));
        format!("properties:\n{}", String::from_iter(lines))
    }

    /// Those in the manual's table, and `more` operations on each of its topics. Every target's name starts with the output's.
    pub fn grant_documented_acls(&self, more: &[&str]) {
        let rows = ACL_PAGE.split_once("| Resource |").unwrap().1.lines().skip(2);
        let mut grants = Vec::new();
        for row in rows.take_while(|row| row.starts_with('|')) {
            let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim_matches([' ', '`'])));
            let name = cells[2].replace("orders.paid", &format!("{}*", self.output)).replace("orders", &self.input);
            let name = name.replace("shop.paid", &self.group).replace("shop", &self.name);
            let operations = cells[3].split(", ").chain(more.iter().copied().filter(|_| cells[1] == "Topic"));
            grants.extend(operations.map(|operation| (cells[1], name.clone(), operation)));
        }
        let grants = grants.iter().map(|(kind, name, operation)| [BOUND_USER, kind, name, operation]);
        python::grant(self.kafka, &Vec::from_iter(grants));
    }
}
