//! The write buffer's batches in a file, so that a crash does not lose them.
//!
//! Nothing is synced, since Kafka has whatever is lost. Each batch's checksum is seeded with the one before, and the
//! first with the number of the last flush. So what reads back is always an unbroken sequel to the tables.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A batch's length and checksum.
type BatchHeader = [[u8; 8]; 2];

pub struct Journal {
    file: File,
    seed: u64,
}

impl Journal {
    /// Hands over each batch up to the first that is torn or damaged, and cuts the file there.
    pub fn open(path: &Path, last_flush: u64, mut replay: impl FnMut(&[u8])) -> io::Result<Journal> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let (size, mut sound, mut seed) = (file.metadata()?.len(), 0, last_flush);
        let mut reader = BufReader::new(&file);
        while let Some(left) = (size - sound).checked_sub(size_of::<BatchHeader>() as u64) {
            let mut header = BatchHeader::default();
            reader.read_exact(header.as_flattened_mut())?;
            let [length, checksum] = header.map(u64::from_le_bytes);
            if length > left {
                break;
            }
            let mut batch = vec![0; length as usize];
            reader.read_exact(&mut batch)?;
            if xxh3_64_with_seed(&batch, seed) != checksum {
                break;
            }
            replay(&batch);
            (sound, seed) = (sound + size_of::<BatchHeader>() as u64 + length, checksum);
        }
        file.set_len(sound)?;
        Ok(Journal { file, seed })
    }

    pub fn append(&mut self, batch: &[u8]) -> io::Result<()> {
        self.seed = xxh3_64_with_seed(batch, self.seed);
        let header: BatchHeader = [batch.len() as u64, self.seed].map(u64::to_le_bytes);
        self.file.write_all(header.as_flattened())?;
        self.file.write_all(batch)
    }

    pub fn restart(&mut self, last_flush: u64) -> io::Result<()> {
        self.seed = last_flush;
        self.file.set_len(0)
    }
}
