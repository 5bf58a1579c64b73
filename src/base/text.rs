//! Text as people save, type and read it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A byte order mark is honoured and removed.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read_file(path: &Path, max_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoded(File::open(path)?).take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", max_bytes >> 20)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}

const CALENDAR_UNITS: [&str; 9] = ["mo", "mon", "month", "months", "y", "yr", "yrs", "year", "years"];

#[derive(Debug, thiserror::Error)]
pub enum DurationError {
    #[error("months and years have no fixed length; write days, such as `30d`")]
    NoFixedLength,
    #[error("`M` could mean minutes or months; write `m` for minutes, or days, such as `30d`")]
    Ambiguous,
    #[error("write a number with its unit: ms, s, m, h or d")]
    Unreadable,
}

/// Every duration that a user types, in a file or as an argument, is read here.
pub fn duration(text: &str) -> Result<Duration, DurationError> {
    let lower = text.to_ascii_lowercase();
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(DurationError::Ambiguous);
    }
    if lower.split(|letter: char| !letter.is_alphabetic()).any(|unit| CALENDAR_UNITS.contains(&unit)) {
        return Err(DurationError::NoFixedLength);
    }
    humantime::parse_duration(&lower).map_err(|_| DurationError::Unreadable)
}

/// Writes each word such as `900000ms` in the largest unit that it is a whole number of.
pub fn with_larger_units(words: &str) -> String {
    const UNITS: [(u64, &str); 4] = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let shorten = |word: &str| {
        let (number, rest) = word.split_once("ms").filter(|(_, rest)| ["", ","].contains(rest))?;
        let ms = number.parse::<u64>().ok()?;
        let (size, unit) = UNITS.into_iter().find(|(size, _)| ms.is_multiple_of(*size) && ms.max(1000) >= *size)?;
        Some(format!("{}{unit}{rest}", ms / size))
    };
    Vec::from_iter(words.split(' ').map(|word| shorten(word).unwrap_or_else(|| word.to_owned()))).join(" ")
}

/// Our own errors already quote their causes, which are not said twice.
pub fn with_causes(error: &anyhow::Error) -> String {
    let join = |all: String, cause: String| if all.contains(&cause) { all } else { format!("{all}: {cause}") };
    error.chain().map(ToString::to_string).reduce(join).unwrap_or_default()
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let word: String = word.chars().take(300).flat_map(char::to_lowercase).collect();
    let distances = candidates.into_iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    distances.min().filter(|(distance, name)| *distance <= name.len().div_ceil(3)).map(|(_, name)| name)
}
