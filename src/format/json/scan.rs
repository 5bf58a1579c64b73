//! Finds the bytes that cannot stand for themselves inside a JSON string, sixteen at a time.

use bumpalo::Bump;
use wide::u8x16;

/// A bit for each quote, backslash and control character.
#[inline(always)]
fn special(chunk: [u8; 16]) -> u32 {
    let chunk = u8x16::new(chunk);
    let control = chunk.min(u8x16::splat(0x1f)).simd_eq(chunk);
    (control | chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

fn is_special(byte: &u8) -> bool {
    matches!(byte, ..0x20 | b'"' | b'\\')
}

/// A bit for each byte of a text, set if it is special, and for the places past its end.
///
/// Scanning each string as it is met makes every one wait for the scan of the one before.
pub struct Specials<'a>(&'a [u8]);

impl<'a> Specials<'a> {
    #[inline]
    pub fn of(bytes: &[u8], arena: &'a Bump) -> Self {
        let (chunks, tail) = bytes.as_chunks::<16>();
        // The spare bytes leave room to read a whole word at the end.
        let bits = arena.alloc_slice_fill_copy(chunks.len() + 5, [0xff; 2]);
        for (bits, chunk) in bits.iter_mut().zip(chunks) {
            *bits = (special(*chunk) as u16).to_le_bytes();
        }
        let mut last = [0; 16];
        last[..tail.len()].copy_from_slice(tail);
        bits[chunks.len()] = (special(last) as u16).to_le_bytes();
        Specials(bits.as_flattened())
    }

    /// The first special place from `at` on, which is at most the text's end.
    #[inline(always)]
    pub fn next(&self, mut at: usize) -> usize {
        loop {
            let word = self.0[at / 8..][..8].try_into().expect("eight bytes");
            match u64::from_le_bytes(word) >> (at % 8) {
                0 => at += 56,
                found => return at + found.trailing_zeros() as usize,
            }
        }
    }
}

/// The first special place from `at` on, or else the end.
#[inline(always)]
pub fn next_special(bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = bytes.get(at..at + 16) {
        match special(chunk.try_into().expect("sixteen bytes")) {
            0 => at += 16,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    bytes.iter().skip(at).position(is_special).map_or(bytes.len(), |found| at + found)
}

/// Short strings are covered by overlapping their two ends, which spares a loop over single bytes.
#[inline(always)]
pub fn is_plain(bytes: &[u8]) -> bool {
    if let Some(last) = bytes.last_chunk::<16>() {
        return bytes.as_chunks::<16>().0.iter().chain([last]).all(|chunk| special(*chunk) == 0);
    }
    let ends = if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(*first)) << 64 | u128::from(u64::from_le_bytes(*last))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let both = u128::from(u32::from_le_bytes(*first)) << 32 | u128::from(u32::from_le_bytes(*last));
        both << 64 | both
    } else {
        return !bytes.iter().any(is_special);
    };
    special(ends.to_le_bytes()) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_special_byte_is_found_in_every_place() {
        let arena = Bump::new();
        for length in 0..140 {
            assert!(is_plain(&vec![0xc3; length]));
            for (place, byte) in (0..length).flat_map(|place| b"\"\\\x1f\0".map(|byte| (place, byte))) {
                let mut bytes = vec![b' '; length];
                bytes[place] = byte;
                assert_eq!((is_plain(&bytes), next_special(&bytes, 0)), (false, place));
                let specials = Specials::of(&bytes, &arena);
                assert!((0..=length).all(|at| specials.next(at) == if at <= place { place } else { length }));
            }
        }
    }
}
