//! The binary's allocator, and when it gives freed memory back to the system.
//!
//! mimalloc keeps freed memory for some seconds, and meanwhile makes new pages of it. Each thread has a page for each
//! size of block, and most of ours hold a block or two for hours. Such a page stays resident as a whole if it was made
//! of used memory, so with every client that is replaced, resident memory would grow while the heap does not.
//!
//! Memory that is given back at once leaves nothing to inherit, but costs a page fault when it is next used. So we give
//! it back at once for as long as that is cheap, and leave mimalloc its delay under heavy load.

use std::time::Duration;
use std::{env, fs, thread};

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

// Also serves librdkafka, which allocates for every record.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TICK: Duration = Duration::from_millis(200);
/// This many take about a hundredth of a core.
const FAULTS_A_TICK: u64 = 2000;
/// A store that opens or is flushed needs this many at once.
const SPARE_FAULTS: u64 = 20_000;
const DELAYING_TICKS: u32 = 50;

/// It does nothing where the system does not count page faults in `/proc`, or where the user has chosen a delay.
pub fn purge_while_cheap() {
    let Some(mut counted) = page_faults().filter(|_| env::var_os("MIMALLOC_PURGE_DELAY").is_none()) else { return };
    let (usual_delay, mut budget) = (mimalloc::option_get(PURGE_DELAY), FaultBudget::default());
    // Without this thread, mimalloc just keeps its delay.
    _ = thread::Builder::new().name("purger".to_owned()).spawn(move || {
        let mut was_purging = true;
        mimalloc::option_set(PURGE_DELAY, 0);
        loop {
            thread::sleep(TICK);
            let total = page_faults().unwrap_or(counted);
            let is_purging = budget.allows_purging(total - std::mem::replace(&mut counted, total));
            if is_purging != was_purging {
                mimalloc::option_set(PURGE_DELAY, if is_purging { 0 } else { usual_delay });
            }
            // What was freed under the delay would otherwise wait for the next thread that has time to purge it.
            mimalloc::collect(is_purging && !was_purging);
            was_purging = is_purging;
        }
    });
}

#[derive(Default)]
struct FaultBudget {
    /// These faults went beyond what the ticks have allowed.
    excess: u64,
    delaying_ticks: u32,
}

impl FaultBudget {
    /// Takes the page faults of the last tick. Only cheap ticks of purging earn the spare faults back, so under a
    /// lasting load each new try ends after one tick.
    fn allows_purging(&mut self, faults: u64) -> bool {
        if self.delaying_ticks > 0 {
            self.delaying_ticks -= 1;
        } else {
            self.excess = (self.excess + faults).saturating_sub(FAULTS_A_TICK);
            if self.excess > SPARE_FAULTS {
                *self = FaultBudget { excess: SPARE_FAULTS, delaying_ticks: DELAYING_TICKS };
            }
        }
        self.delaying_ticks == 0
    }
}

/// Counts the minor faults of all threads, ended ones too.
fn page_faults() -> Option<u64> {
    // It is the tenth field. The second is the program's name in brackets, which may hold spaces.
    fs::read_to_string("/proc/self/stat").ok()?.rsplit_once(')')?.1.split_whitespace().nth(7)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_light_load_is_purged_through_its_bursts_and_a_heavy_one_hardly_ever() {
        let mut budget = FaultBudget::default();
        let mut purging = |ticks: usize, faults: u64| (0..ticks).filter(|_| budget.allows_purging(faults)).count();
        assert_eq!(purging(100, FAULTS_A_TICK / 2), 100);
        assert_eq!([purging(1, SPARE_FAULTS), purging(100, FAULTS_A_TICK / 2)], [1, 100]);
        assert_eq!(purging(10 * (DELAYING_TICKS as usize + 1), 2 * SPARE_FAULTS), 10);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn memory_that_is_touched_counts_as_page_faults() {
        let before = page_faults().unwrap();
        std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!(page_faults().unwrap() > before);
    }
}
