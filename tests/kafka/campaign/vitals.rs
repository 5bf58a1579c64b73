//! Whether a copy that is never restarted keeps to the memory, descriptors, threads and disk that it once needed.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::support::Copy;

/// Each with the growth that chance may explain: a copy's share of the partitions and connections varies.
const MEASURES: [(&str, u64); 4] = [("memory, MB", 15), ("descriptors", 30), ("threads", 10), ("disk, MB", 15)];
const PARTS: u32 = 4;

#[derive(Default)]
pub struct Vitals(Vec<(Duration, [u64; MEASURES.len()])>);

impl Vitals {
    pub fn take(&mut self, time: Duration, copy: &Copy, data_folder: &Path) {
        let count = |what: &str| fs::read_dir(format!("/proc/{}/{what}", copy.pid())).unwrap().count() as u64;
        self.0.push((time, [copy.memory("RssAnon:") >> 20, count("fd"), count("task"), size(data_folder) >> 20]));
    }

    /// Prints each quarter's peaks. The first is for buffers to fill, and the last may not be far above the second.
    pub fn assert_flat(&self) {
        let quarter = self.0.last().unwrap().0 / PARTS;
        let mut growing = Vec::new();
        for (at, (name, slack)) in MEASURES.into_iter().enumerate() {
            let peaks = Vec::from_iter((0..PARTS).map(|part| {
                let samples = self.0.iter().filter(|(time, _)| (quarter * part..=quarter * (part + 1)).contains(time));
                samples.map(|(_, sample)| sample[at]).max().unwrap()
            }));
            println!("peak {name} by quarter: {peaks:?}");
            growing.extend((peaks[3] > peaks[1] + slack).then_some(name));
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
