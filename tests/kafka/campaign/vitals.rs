//! Whether an instance that is never restarted keeps to the memory, descriptors, threads and disk that it once needed.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::support::Instance;

const MEASURES: [&str; 4] = ["memory, MB", "descriptors", "threads", "disk, MB"];
/// From the second quarter to the last. An instance's share of the partitions varies.
const CHANCE_PERCENT: u64 = 25;
const PARTS: u32 = 4;

#[derive(Default)]
pub struct Vitals(Vec<(Duration, [u64; MEASURES.len()])>);

impl Vitals {
    pub fn take(&mut self, time: Duration, instance: &Instance, data_folder: &Path) {
        let count = |what: &str| fs::read_dir(format!("/proc/{}/{what}", instance.pid())).unwrap().count() as u64;
        self.0.push((time, [instance.memory("RssAnon:") >> 20, count("fd"), count("task"), size(data_folder) >> 20]));
    }

    /// The first quarter is for buffers to fill. They empty and fill again all the time, so medians are compared.
    pub fn assert_flat(&self) {
        let quarter = self.0.last().unwrap().0 / PARTS;
        let mut growing = Vec::new();
        for (at, name) in MEASURES.into_iter().enumerate() {
            let (medians, peaks): (Vec<_>, Vec<_>) = Iterator::unzip((0..PARTS).map(|part| {
                let samples = self.0.iter().filter(|(time, _)| (quarter * part..=quarter * (part + 1)).contains(time));
                let mut values = Vec::from_iter(samples.map(|(_, sample)| sample[at]));
                values.sort_unstable();
                (values[values.len() / 2], values[values.len() - 1])
            }));
            println!("{name} by quarter: medians {medians:?}, peaks {peaks:?}");
            growing.extend((medians[3] * 100 > medians[1] * (100 + CHANCE_PERCENT)).then_some(name));
        }
        assert!(growing.is_empty(), "these grow: {growing:?}");
    }
}

/// Files may go while they are counted.
fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}
