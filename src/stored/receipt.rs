//! Which rows a transaction holds. It commits with them, so whoever finds it can finish what its writer could not.
//!
//! After a byte for the version, each row has its number and a hash of its id, in eight big-endian bytes each. The number
//! is complemented if the row must stay in its table. The hash tells a row from a later one with the same number, as after
//! a restore.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

const FORMAT_VERSION: u8 = 1;

#[derive(Debug, Default, PartialEq)]
pub struct Receipt(Vec<(i64, u64)>);

impl Receipt {
    pub const KEY: &[u8] = b"last";

    pub fn add(&mut self, number: i64, id: Option<&[u8]>, stays: bool) {
        self.0.push((if stays { !number } else { number }, xxh3_64(id.unwrap_or_default())));
    }

    /// Those to delete or mark, and those that must stay.
    pub fn numbers(&self) -> [Vec<i64>; 2] {
        let (relayed, staying): (Vec<_>, Vec<_>) = self.0.iter().map(|(number, _)| *number).partition(|&it| it >= 0);
        [relayed, staying.into_iter().map(|number| !number).collect()]
    }

    /// Keeps those that are among these rows.
    pub fn retain<'r>(&mut self, rows: impl Iterator<Item = (i64, Option<&'r [u8]>)>) {
        let rows = BTreeSet::from_iter(rows.map(|(number, id)| (number, xxh3_64(id.unwrap_or_default()))));
        self.0.retain(|&(number, id)| rows.contains(&(number.max(!number), id)));
    }

    pub fn encode(&self) -> Vec<u8> {
        let rows = self.0.iter().flat_map(|(number, id)| [number.to_be_bytes(), id.to_be_bytes()]).flatten();
        [FORMAT_VERSION].into_iter().chain(rows).collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Receipt> {
        let (&FORMAT_VERSION, rows) = bytes.split_first()? else { return None };
        let (numbers, []) = rows.as_chunks::<8>() else { return None };
        let (rows, []) = numbers.as_chunks::<2>() else { return None };
        Some(Receipt(rows.iter().map(|[number, id]| (i64::from_be_bytes(*number), u64::from_be_bytes(*id))).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_its_golden_file_and_names_only_the_very_rows() {
        let mut receipt = Receipt::default();
        receipt.add(7, Some(b"a"), false);
        receipt.add(8, Some(b"b"), true);
        receipt.add(9, None, false);
        let golden = include_str!("../../tests/golden/outbox-receipt-v1.hex").trim();
        assert_eq!(hex::encode(receipt.encode()), golden);
        assert_eq!(Receipt::decode(&hex::decode(golden).unwrap()).as_ref(), Some(&receipt));
        receipt.retain([(7, Some(&b"a"[..])), (8, Some(b"b")), (9, Some(b"another"))].into_iter());
        assert_eq!(receipt.numbers(), [[7], [8]]);
        assert_eq!(Receipt::decode(&[2]), None);
    }
}
