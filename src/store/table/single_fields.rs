//! Finds a key that has one field by that field's value.
//!
//! Rows stay under their whole keys, so that `{"user": 7}` and `{"order": 7}` remain two. The table only remembers the
//! names of such fields, and a key that has no row is tried again inside each of them.

use bumpalo::Bump;

use super::entries::Entries;
use super::key;
use crate::base::value::Value;
use crate::format::json;
use crate::store::StoreError;
use crate::stored::table_row::FIELDS_KEY;

/// A topic has one, or a few after its key's field was renamed. Each makes a missing row dearer.
const MAX_NAMES: usize = 16;

pub struct SingleFields {
    /// They are in JSON, and sorted.
    names: Vec<Vec<u8>>,
}

impl SingleFields {
    pub fn open(entries: &Entries) -> Result<SingleFields, StoreError> {
        let lines = entries.get(FIELDS_KEY)?.unwrap_or_default();
        let names = lines.split(|&byte| byte == b'\n').filter(|name| !name.is_empty());
        Ok(SingleFields { names: names.map(<[u8]>::to_vec).collect() })
    }

    /// Notes a row's spelt key. If it has one field, returns the spelt value of that.
    #[inline]
    pub fn note<'a>(&mut self, entries: &mut Entries, key: &'a [u8], arena: &'a Bump) -> Option<&'a [u8]> {
        let Value::Map(map) = json::decode(Some(key).filter(|key| key.starts_with(b"{"))?, arena).ok()? else {
            return None;
        };
        let [field] = map.entries() else { return None };
        let name = in_json(field.key)?;
        if let Err(at) = self.names.binary_search(&name)
            && self.names.len() < MAX_NAMES
        {
            self.names.insert(at, name);
            entries.set(FIELDS_KEY.into(), Some(self.names.join(&b'\n')));
        }
        key::spell_whole(field.value, arena).ok()?
    }

    /// Gives `find` a spelt key, and then each key with one field of that value, until it returns a row.
    #[inline]
    pub fn find(&self, key: &[u8], find: impl Fn(&[u8]) -> Result<Vec<u8>, StoreError>) -> Result<Vec<u8>, StoreError> {
        let row = find(key)?;
        if !row.is_empty() || self.names.is_empty() {
            return Ok(row);
        }
        // Keys are compared as text, so `7` stands for the number and for the string.
        let is_other_json = !matches!(json::decode(key, &Bump::new()), Err(_) | Ok(Value::String(_) | Value::Null));
        let as_string = str::from_utf8(key).ok().and_then(|text| in_json(Value::String(text)));
        let values = [is_other_json.then_some(key), as_string.as_deref()];
        for (name, value) in self.names.iter().flat_map(|name| values.into_iter().flatten().map(move |it| (name, it))) {
            let row = find(&[b"{", &name[..], b":", value, b"}"].concat())?;
            if !row.is_empty() {
                return Ok(row);
            }
        }
        Ok(row)
    }
}

fn in_json(value: Value<'_>) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    json::encode(value, &mut text).ok().map(|()| text)
}
