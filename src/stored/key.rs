//! The key of an entry in a store.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Deref;

const SHORT_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(KeyBytes);

#[derive(Clone, Debug, PartialEq, Eq)]
enum KeyBytes {
    /// It is held in place and compared a word at a time, so that a sorted map of such keys follows no pointers. The
    /// bytes past the length are zero.
    Short([u8; SHORT_BYTES], u8),
    Long(Box<[u8]>),
}

impl Key {
    /// The journal stores a key's length in one byte.
    pub const MAX_BYTES: usize = u8::MAX as usize;

    /// # Panics
    /// If the parts together are longer than [`Key::MAX_BYTES`].
    #[inline(always)]
    pub fn join<const N: usize>(parts: [&[u8]; N]) -> Key {
        if parts.iter().map(|part| part.len()).sum::<usize>() > SHORT_BYTES {
            return Key::long(&parts);
        }
        let (mut bytes, mut length) = ([0; SHORT_BYTES], 0);
        for part in parts {
            bytes[length..][..part.len()].copy_from_slice(part);
            length += part.len();
        }
        Key(KeyBytes::Short(bytes, length as u8))
    }

    fn long(parts: &[&[u8]]) -> Key {
        let bytes = parts.concat();
        assert!(bytes.len() <= Key::MAX_BYTES, "a key of {} bytes is too long for a store", bytes.len());
        Key(KeyBytes::Long(bytes.into()))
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
        match &self.0 {
            KeyBytes::Short(bytes, length) => &bytes[..usize::from(*length)],
            KeyBytes::Long(bytes) => bytes,
        }
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        self
    }
}

/// Keys sort as their bytes do.
impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Key) -> Ordering {
        let (KeyBytes::Short(own, own_length), KeyBytes::Short(theirs, their_length)) = (&self.0, &other.0) else {
            return (**self).cmp(other);
        };
        let words = |at: usize| [own, theirs].map(|bytes| u64::from_be_bytes(bytes.as_chunks().0[at]));
        let difference = (0..SHORT_BYTES / 8).map(words).find(|[a, b]| a != b);
        difference.map_or_else(|| own_length.cmp(their_length), |[a, b]| a.cmp(&b))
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
            let shared = vec![[0, 7, 0xff][rng.usize(..3)]; rng.usize(..=SHORT_BYTES + 4)];
            let [a, b] = [(); 2].map(|()| [&shared[..], &[rng.u8(..2), rng.u8(..2)][..rng.usize(..=2)]].concat());
            assert_eq!(Key::from(&a[..]).cmp(&Key::from(&b[..])), a.cmp(&b), "{a:?} and {b:?}");
            assert_eq!(*Key::from(&a[..]), a[..]);
        }
    }
}
