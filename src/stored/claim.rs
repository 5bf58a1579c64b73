//! The stored form of a reference. `docs/reference/storage.md` describes it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::limits;
use crate::base::record::Header;

const FORMAT_VERSION: &[u8] = b"1";
const MAX_REFERENCE_BYTES: usize = 4096;

/// An object's name is its checksum, so a reference can name nothing outside the reader's own store and prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub sha256: [u8; 32],
    pub size: usize,
}

#[derive(Serialize, Deserialize)]
struct Reference {
    /// For other programs.
    #[serde(default)]
    url: String,
    size: usize,
    sha256: String,
}

impl Claim {
    /// Says that the record's value is a reference.
    pub const HEADER: Header<'static> = Header { name: b"x-claim-check", value: Some(FORMAT_VERSION) };

    pub fn of(value: &[u8]) -> Claim {
        Claim { sha256: Sha256::digest(value).into(), size: value.len() }
    }

    pub fn name(&self) -> String {
        hex::encode(self.sha256)
    }

    pub fn reference(&self, store_url: &str) -> Vec<u8> {
        let reference = Reference { url: format!("{store_url}/{}", self.name()), size: self.size, sha256: self.name() };
        serde_json::to_vec(&reference).expect("a reference is plain data")
    }

    /// `None` if the record has its value itself.
    #[inline]
    pub fn carried(value: Option<&[u8]>, headers: &[Header<'_>]) -> Option<Result<Claim, String>> {
        let header = headers.iter().find(|header| header.name == Claim::HEADER.name)?;
        Some(Claim::read(value?, header))
    }

    fn read(value: &[u8], header: &Header<'_>) -> Result<Claim, String> {
        if *header != Claim::HEADER {
            return Err("its claim check has a format version that this onceflow cannot read".into());
        }
        let read = || {
            let Reference { size, sha256, .. } = serde_json::from_slice(value).ok()?;
            Some(Claim { sha256: hex::decode(sha256).ok()?.try_into().ok()?, size })
        };
        match (value.len() <= MAX_REFERENCE_BYTES).then(read).flatten() {
            None => Err("it has the header x-claim-check, and its value is no reference".into()),
            Some(claim) if claim.size > limits::VALUE_BYTES => {
                Err(format!("its object is larger than the limit of {} MiB", limits::VALUE_BYTES >> 20))
            }
            Some(claim) => Ok(claim),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_and_writes_as_its_golden_file() {
        let golden = include_str!("../../tests/golden/claim-check-v1.json").trim().as_bytes();
        assert_eq!(Claim::of(b"abc").reference("s3://b/p"), golden);
        assert_eq!(Claim::carried(Some(golden), &[Claim::HEADER]), Some(Ok(Claim::of(b"abc"))));
        assert_eq!(Claim::carried(Some(golden), &[]), None);
    }

    #[test]
    fn a_reference_names_nothing_but_a_checksum() {
        let too_large = format!(r#"{{"size":99999999,"sha256":"{}"}}"#, Claim::of(b"").name());
        for reference in [r#"{"size":1,"sha256":"../../etc/passwd"}"#, r#"{"size":1,"sha256":"00"}"#, "7", &too_large] {
            assert!(Claim::carried(Some(reference.as_bytes()), &[Claim::HEADER]).unwrap().is_err(), "{reference}");
        }
    }

    #[test]
    fn a_newer_version_is_refused() {
        let golden = include_str!("../../tests/golden/claim-check-v1.json").trim().as_bytes();
        let refusal = Claim::carried(Some(golden), &[Header { value: Some(b"2"), ..Claim::HEADER }]);
        assert!(refusal.unwrap().unwrap_err().contains("format version"));
    }
}
