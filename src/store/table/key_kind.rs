//! Notices that a table's keys are all of a kind that a looked-up key is not, as when `key_format` is wrong. Every
//! lookup would miss, and with `missing: null` nobody would know.

use super::entries::Entries;
use crate::store::StoreError;
use crate::stored::table_row::KEY_KIND_KEY;

/// The numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Any key may have a row.
    Any = 0,
    Binary = 1,
    Object = 2,
    Envelope = 3,
}

impl Kind {
    #[inline]
    fn of(key: &[u8]) -> Kind {
        match key {
            [b'{', .., b'}'] if key.starts_with(br#"{"schema":"#) || key.starts_with(br#"{"payload":"#) => {
                Kind::Envelope
            }
            [b'{', b'"', .., b'}'] => Kind::Object,
            [0 | 0xff, ..] => Kind::Binary,
            _ => Kind::Any,
        }
    }
}

/// `None` until the table has had a row.
pub struct KeyKind(Option<Kind>);

impl KeyKind {
    pub fn open(entries: &Entries, is_new: bool) -> Result<KeyKind, StoreError> {
        let stored = entries.get(KEY_KIND_KEY)?.unwrap_or_default();
        let kind = [Kind::Binary, Kind::Object, Kind::Envelope].into_iter().find(|kind| stored == [*kind as u8]);
        Ok(KeyKind(kind.or((!is_new).then_some(Kind::Any))))
    }

    /// Notes a row's spelt key. With `is_open`, keys of other kinds may find it too.
    #[inline]
    pub fn note(&mut self, entries: &mut Entries, key: &[u8], is_open: bool) {
        let own = if is_open || self.0 == Some(Kind::Any) { Kind::Any } else { Kind::of(key) };
        let kind = if self.0.is_none_or(|known| known == own) { own } else { Kind::Any };
        if self.0.replace(kind).unwrap_or(Kind::Any) != kind {
            entries.set(KEY_KIND_KEY.into(), (kind != Kind::Any).then(|| vec![kind as u8]));
        }
    }

    /// Says why no row can have this spelt key.
    #[inline]
    pub fn misfit(&self, key: &[u8]) -> Option<&'static str> {
        let is_text = || str::from_utf8(key).is_ok_and(|text| !text.contains(char::is_control));
        match self.0? {
            // It stands for an absent id, as in `value.?id.orValue("")`, and says nothing of the table's format.
            _ if key.is_empty() => None,
            Kind::Binary if is_text() => Some("binary; set its `key_format`, such as `long`, `int` or `avro`"),
            Kind::Object if !key.starts_with(b"{") => {
                Some("objects; give it `key_format: json`, and look up all of their fields")
            }
            Kind::Envelope if Kind::of(key) != Kind::Envelope => Some("in envelopes; give it `envelope: connect`"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    #[test]
    fn a_kind_is_remembered_until_a_key_of_another_comes() {
        let mut entries = Entries::new(Box::<MemoryStore>::default());
        let mut note = |is_new, key: &[u8]| {
            KeyKind::open(&entries, is_new).unwrap().note(&mut entries, key, false);
            KeyKind::open(&entries, false).unwrap().misfit(b"7").is_some()
        };
        let long = 7i64.to_be_bytes();
        let misfits = [note(true, &long), note(false, &long), note(false, b"8"), note(false, &long)];
        assert_eq!(misfits, [true, true, false, false]);
    }
}
