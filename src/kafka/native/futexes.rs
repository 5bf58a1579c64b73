//! Since 6.17, Linux gives a process its own table of futexes, sized by the machine's cores. librdkafka keeps hundreds of
//! threads waiting, so on a small machine each wake-up would search a long chain.

use std::ffi::{c_int, c_ulong};

const PR_FUTEX_HASH: c_int = 78;
const PR_FUTEX_HASH_SET_SLOTS: c_ulong = 1;
/// Linux itself takes this many for 256 cores.
const SLOTS: c_ulong = 1024;

unsafe extern "C" {
    fn prctl(option: c_int, ...) -> c_int;
}

/// An older kernel refuses, and goes on with the large table that all processes share.
pub fn widen_futex_table() {
    unsafe { prctl(PR_FUTEX_HASH, PR_FUTEX_HASH_SET_SLOTS, SLOTS, 0 as c_ulong, 0 as c_ulong) };
}
