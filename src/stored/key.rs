//! The key of an entry in a store.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Deref;

/// Held in place and compared a word at a time, so that a sorted map of them follows no pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// Zero past `length`.
    bytes: [u8; Key::MAX_BYTES],
    length: u8,
}

impl Key {
    pub const MAX_BYTES: usize = 32;

    /// # Panics
    /// If they are too long together.
    #[inline(always)]
    pub fn join<const N: usize>(parts: [&[u8]; N]) -> Key {
        let (mut bytes, mut length) = ([0; Key::MAX_BYTES], 0);
        for part in parts {
            bytes[length..][..part.len()].copy_from_slice(part);
            length += part.len();
        }
        Key { bytes, length: length as u8 }
    }

    #[inline]
    fn word(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.bytes.as_chunks().0[at])
    }
}

impl From<&[u8]> for Key {
    #[inline]
    fn from(bytes: &[u8]) -> Key {
        Key::join([bytes])
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        self
    }
}

/// The order of their bytes.
impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Key) -> Ordering {
        let difference = (0..Key::MAX_BYTES / 8).map(|at| (self.word(at), other.word(at))).find(|(a, b)| a != b);
        difference.map_or_else(|| self.length.cmp(&other.length), |(a, b)| a.cmp(&b))
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_their_bytes_do() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let shared = vec![[0, 7, 0xff][rng.usize(..3)]; rng.usize(..=30)];
            let [a, b] = [(); 2].map(|()| [&shared[..], &[rng.u8(..2), rng.u8(..2)][..rng.usize(..=2)]].concat());
            assert_eq!(Key::from(&a[..]).cmp(&Key::from(&b[..])), a.cmp(&b), "{a:?} and {b:?}");
            assert_eq!(*Key::from(&a[..]), a[..]);
        }
    }
}
