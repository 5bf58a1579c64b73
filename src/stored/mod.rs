//! Every form that outlives a process. A later release must open what an earlier one has written, so each form has a
//! version and a golden file. `docs/reference/storage.md` describes them.

pub mod claim;
pub mod digest;
pub mod headers;
pub mod offset_metadata;
pub mod replay;
pub mod windows;
