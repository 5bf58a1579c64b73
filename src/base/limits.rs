//! What one record may cost. Past any of these it becomes a dead letter.
//! `docs/guarantees.md` states the same figures to users.

/// Bytes in one key or value that is decoded or encoded.
pub const VALUE_BYTES: usize = 32 << 20;
/// Lists and maps inside one another.
pub const NESTING: usize = 128;
/// Elements and fields in one decoded value.
pub const ELEMENTS: usize = 1_000_000;
/// Records that `explode` makes of one input, over all of a stage's steps.
pub const FAN_OUT: usize = 10_000;
/// Bytes that one input writes, over all of its outputs.
pub const OUTPUT_BYTES: usize = 64 << 20;
/// Units of work for all expressions on one input: about one per element visited or 32 bytes read.
pub const EXPRESSION_COST: u64 = 10_000_000;
/// Bytes that expressions and edits may build for one input.
pub const EXPRESSION_BYTES: usize = 64 << 20;
/// Bytes in an event's id, which travels in a header.
pub const EVENT_ID_BYTES: usize = 1024;
/// Bytes in the answers to all of one input's calls.
pub const ANSWER_BYTES: usize = 64 << 20;
/// Bytes in the rows that one `postgres` step returns for one input.
pub const RESULT_BYTES: usize = 8 << 20;
/// Bytes in the key and the fields of one window. It fits the smallest changelog.
pub const SUMMARY_BYTES: usize = 60_000;
/// Items in the list of one `collect` or `top`.
pub const LIST_ITEMS: usize = 5000;
/// Sessions of one key that are open at once.
pub const OPEN_SESSIONS: usize = 3000;
/// Records that one record may match in a join when it arrives.
pub const JOIN_MATCHES: usize = 10_000;
/// Bytes that a `state` or a stateful `use` step keeps for one key.
pub const STEP_STATE_BYTES: usize = 32 << 10;
