//! Every step of a topology: its keys, its reading, its running, its state, its client and its tests.
//!
//! To add one, give it a folder with a [`StepKind`] and a type that is a [`Step`](crate::plan::Step), and name both in
//! the list below. `dedupe` is a short one to start from.

mod prelude;
#[cfg(test)]
mod tests;

use crate::plan::read::StepKind;
use crate::plan::read::keys::Section;

/// `cargo fmt` does not follow the modules that a macro declares, so `scripts/fmt` names their files.
macro_rules! steps {
    ($($module:ident: $($kind:ident),+;)+) => {
        $(pub mod $module;)+
        pub static KINDS: &[&StepKind] = &[$($(&$module::$kind),+),+];
        pub static STEP: Section = Section { name: "a step", keys: &[$($($module::$kind.key),+),+, crate::plan::read::keys::NAMED_STEPS] };
    };
}

steps! {
    conditions: FILTER, REQUIRE, TOMBSTONE;
    names: LET;
    replacements: MAP, KEY, EXPLODE;
    fields: SET, REMOVE;
    headers: HEADERS;
    emit: EMIT;
    rust: USE;
    dedupe: DEDUPE;
    lookup: LOOKUP;
    aggregate: AGGREGATE;
    join: JOIN;
    state: STATE;
    http: HTTP;
    postgres: POSTGRES;
}
