//! A topology file: it gives a plan that can be drawn and run, or mistakes that can be shown.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::Target;
use crate::ops::graph::{self, Dot, Mermaid};
use crate::topology::{self, Reach};

pub const TARGET: Target = Target { name: "topology", seeds, check, rounds: 40 };

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fuzzed.yaml");

/// A topology names files, and none outside `examples` is to be read.
static LEADS_OUTSIDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\.\.|(?:file:|:-|[\s'",\[{])/\w|\\(?:x|u00|U0+)2[eEfF]|\\/"#).unwrap());

fn seeds() -> Vec<Vec<u8>> {
    let files = [
        include_str!("../../../examples/orders.yaml"),
        include_str!("../../../examples/payments.yaml"),
        include_str!("../../../examples/shop/topology.yaml"),
        include_str!("../../app/cli/init/topology.yaml"),
    ];
    files.into_iter().chain(include_str!("seeds/topologies.yaml").split("---\n")).map(Vec::from).collect()
}

fn check(input: &[u8]) -> bool {
    let Some(text) = str::from_utf8(input).ok().filter(|text| !LEADS_OUTSIDE.is_match(text)) else { return false };
    let reach = if text.contains("kafka:") { Reach::Cluster } else { Reach::Offline };
    let env = Arc::new([("SET".to_owned(), "a: [é".to_owned())].into());
    match topology::compile(text, Path::new(PATH), env, reach, &Default::default()) {
        Ok(plan) => {
            let graph = graph::of(&plan);
            assert!(!Mermaid(&graph).to_string().is_empty() && !Dot(&graph).to_string().is_empty());
            plan.stages.iter().for_each(super::task::try_stage);
            true
        }
        Err(mistakes) => {
            assert!(mistakes.located().next().is_some() && mistakes.to_string().contains("fuzzed.yaml"));
            false
        }
    }
}
