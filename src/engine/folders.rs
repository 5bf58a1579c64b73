//! An empty folder is either a new store or a mount point without its volume. The manifests tell which.

use std::collections::BTreeSet;

use crate::plan::Stage;
use crate::store::objects::{ObjectClient, ObjectStore};
use crate::stored::control::Manifest;

/// Adopts the folders that the stage writes and that none has adopted before. Returns all that its manifest must name.
pub fn adopt(stage: &Stage, manifests: &[Manifest]) -> BTreeSet<String> {
    let is_in_place =
        |store: &ObjectStore| ObjectClient::new(store).is_ok_and(|it| it.is_folder_in_place() == Some(true));
    let is_adopted = |store: &ObjectStore| {
        let is_known = is_known(store, manifests);
        // One that only its objects vouch for would look bare once they have expired.
        let may_adopt = !is_known || is_in_place(store);
        (may_adopt && ObjectClient::new(store).is_ok_and(|it| it.adopt_folder())) || is_known
    };
    let written = stage.stores.iter().filter(|store| is_adopted(store)).map(|store| store.url.clone());
    let read = stage.source.claim_check.iter().filter(|store| is_known(store, manifests) || is_in_place(store));
    written.chain(read.map(|store| store.url.clone())).collect()
}

/// Whether one of the stages would adopt the store as it starts.
pub fn is_new(store: &ObjectStore, stages: &[&Stage], manifests: &[Manifest]) -> bool {
    stages.iter().flat_map(|stage| &stage.stores).any(|written| written.url == store.url) && !is_known(store, manifests)
}

fn is_known(store: &ObjectStore, manifests: &[Manifest]) -> bool {
    manifests.iter().any(|manifest| manifest.folders.contains(&store.url))
}
