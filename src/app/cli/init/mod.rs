//! `onceflow init`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Context;

use super::output;

const FILES: [(&str, &str); 3] = [
    ("topology.yaml", include_str!("topology.yaml")),
    ("topology.test.yaml", include_str!("topology.test.yaml")),
    ("orders.jsonl", include_str!("orders.jsonl")),
];

const OFFLINE: &str = "  onceflow check topology.yaml
  onceflow test topology.yaml
  onceflow try topology.yaml orders.jsonl";

const ON_KAFKA: &str = "  onceflow topics apply topology.yaml
  onceflow send topology.yaml orders orders.jsonl --key value.customerId
  onceflow run topology.yaml --drain
  onceflow tail topology.yaml orders.paid";

pub fn run(dir: &Path) -> anyhow::Result<()> {
    // A link to nowhere is in the way too.
    if let Some(path) = FILES.iter().map(|(name, _)| dir.join(name)).find(|path| path.symlink_metadata().is_ok()) {
        anyhow::bail!("{} exists already, so nothing was written; name another folder", shown(&path));
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot make the folder {}", shown(dir)))?;
    for (name, text) in FILES {
        let path = dir.join(name);
        let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", shown(&path)))?;
    }
    let names = FILES.map(|(name, _)| name).join(", ");
    let folder = if dir == Path::new(".") { "this folder".to_owned() } else { shown(dir) };
    output::line(format!("Wrote {names}. Next, in {folder}:\n\n{OFFLINE}\n"))?;
    output::line(format!("With `onceflow dev` running in another terminal:\n\n{ON_KAFKA}"))
}

fn shown(path: &Path) -> String {
    output::printable(&path.to_string_lossy()).into_owned()
}
