//! Whether an instance that is never restarted keeps to the memory, descriptors, threads and disk that it once needed.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::support::Instance;

/// Each has the percentage by which it may grow from the second quarter to the last. Open files and disk depend on
/// the instance's share of the partitions, which varies.
const MEASURES: [(&str, u64); 4] = [("memory, MB", 10), ("threads", 10), ("descriptors", 25), ("disk, MB", 25)];
const PARTS: u32 = 4;
const EVERY: Duration = Duration::from_secs(1);

pub struct Vitals {
    began: Instant,
    samples: Vec<(Duration, [u64; MEASURES.len()])>,
}

impl Vitals {
    pub fn begin() -> Vitals {
        Vitals { began: Instant::now(), samples: Vec::new() }
    }

    pub fn take_if_due(&mut self, instance: &Instance, data_folder: &Path) {
        let time = self.began.elapsed();
        if self.samples.last().is_none_or(|(last, _)| time - *last >= EVERY) {
            let count = |what: &str| fs::read_dir(format!("/proc/{}/{what}", instance.pid())).unwrap().count() as u64;
            let memory = instance.memory("RssAnon:") >> 20;
            self.samples.push((time, [memory, count("task"), count("fd"), size(data_folder) >> 20]));
        }
    }

    /// Prints each measure, and returns those that grow. The first quarter is for buffers to fill. They empty and fill
    /// again all the time, so medians are compared.
    pub fn growing(&self) -> Vec<&'static str> {
        let quarter = self.samples.last().unwrap().0 / PARTS;
        let mut growing = Vec::new();
        for (at, (name, percent)) in MEASURES.into_iter().enumerate() {
            let (medians, peaks): (Vec<_>, Vec<_>) = Iterator::unzip((0..PARTS).map(|part| {
                let times = quarter * part..=quarter * (part + 1);
                let samples = self.samples.iter().filter(|(time, _)| times.contains(time));
                let mut values = Vec::from_iter(samples.map(|(_, sample)| sample[at]));
                values.sort_unstable();
                (values[values.len() / 2], values[values.len() - 1])
            }));
            println!("{name} by quarter: medians {medians:?}, peaks {peaks:?}");
            growing.extend((medians[3] * 100 > medians[1] * (100 + percent)).then_some(name));
        }
        growing
    }
}

/// Files may go while they are counted.
fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

#[test]
fn memory_may_grow_by_a_tenth_and_no_more() {
    let growing = |last: u64| {
        let sample = |second: u64| (Duration::from_secs(second), [if second < 60 { 100 } else { last }, 9, 9, 9]);
        Vitals { samples: (0..100).map(sample).collect(), ..Vitals::begin() }.growing()
    };
    assert_eq!((growing(110), growing(111)), (vec![], vec!["memory, MB"]));
}
