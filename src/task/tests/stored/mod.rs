//! What a task stores, held against golden files in both directions.

pub mod deadlines;
mod identities;
mod kept;
mod letters;
mod parts;
mod restarts;
mod versions;

use super::rig::Rig;
use crate::steps::rust::tests as library;
use crate::task::effects::Written;
use crate::tests::compatibility::{plan, stored};

/// `stage` has the entries of a flow mapping. The file's hash is in what is stored, so its text must stay as it is.
fn rig(stage: &str) -> Rig {
    library::register();
    let text = format!("name: t\ndatabases: {{main: 'postgres://shop@db/shop'}}\nstages:\n  s: {{{stage}, to: out}}");
    // The first release had no grace unless the file gave one, and its dead letters name the hash of that file.
    let mut stage = plan(&text).stages.remove(0);
    let released = plan(&text.replace(" grace: 0s,", "")).stages.remove(0);
    std::sync::Arc::get_mut(&mut stage).unwrap().version.clone_from(&released.version);
    Rig::of(stage)
}

fn line(label: &str, written: &Written<'_>) -> String {
    stored::line(label, written.key, written.value, written.headers())
}
