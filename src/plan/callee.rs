//! What a stage calls. Each has a place: its step's, or one after the steps for an object store.

use super::{Action, Http, ObjectStore, Postgres, Stage, Use};
use crate::library::CodeKind;

#[derive(Clone, Copy)]
pub enum Callee<'s> {
    Http(&'s Http),
    Postgres(&'s Postgres),
    Async(&'s Use),
    /// A synchronous step, which is called only after it has asked for another attempt.
    Again(&'s Use),
    /// For the source's references.
    Fetch(&'s ObjectStore),
    /// For a target's large values.
    Store(&'s ObjectStore),
}

impl Callee<'_> {
    /// Whether a call may be made again after it has, or may have, taken effect.
    pub fn is_repeatable(self) -> bool {
        !matches!(self, Callee::Http(http) if !http.idempotent)
    }
}

impl Action {
    pub fn callee(&self) -> Option<Callee<'_>> {
        match self {
            Action::Http(http) => Some(Callee::Http(http)),
            Action::Postgres(postgres) => Some(Callee::Postgres(postgres)),
            Action::Use(step) if step.kind == CodeKind::Async => Some(Callee::Async(step)),
            _ => None,
        }
    }
}

impl Stage {
    /// In the order in which a record meets them, each with its place.
    pub fn calls(&self) -> impl Iterator<Item = (usize, Callee<'_>)> {
        let fetch = self.source.claim_check.iter().map(|store| (self.fetching_place(), Callee::Fetch(store)));
        let stores = self.stores.iter().map(|store| (self.storing_place(store), Callee::Store(store)));
        let steps = self.steps.iter().enumerate().filter_map(|(at, step)| match &step.action {
            Action::Use(step) if step.kind != CodeKind::Async => Some((at, Callee::Again(step))),
            action => Some((at, action.callee()?)),
        });
        fetch.chain(steps).chain(stores)
    }

    /// Those that a record makes even if nothing fails.
    pub fn step_calls(&self) -> impl Iterator<Item = (usize, Callee<'_>)> {
        self.steps.iter().enumerate().filter_map(|(at, step)| Some((at, step.action.callee()?)))
    }

    pub fn callee(&self, place: usize) -> Callee<'_> {
        let found = self.steps.get(place).and_then(|step| step.action.callee());
        found.or_else(|| Some(self.calls().find(|(at, _)| *at == place)?.1)).expect("something calls from there")
    }

    pub fn fetching_place(&self) -> usize {
        self.steps.len()
    }

    pub fn storing_place(&self, store: &ObjectStore) -> usize {
        let at = self.stores.iter().position(|known| known.name == store.name);
        self.steps.len() + 1 + at.expect("a stage lists its targets' stores")
    }

    /// How dead letters, logs and metrics name a place.
    pub fn label(&self, place: usize) -> String {
        match place.checked_sub(self.steps.len()) {
            None => self.steps[place].label.clone(),
            Some(0) => "from.claim_check".to_owned(),
            Some(number) => format!("stores.{}", self.stores[number - 1].name),
        }
    }
}
