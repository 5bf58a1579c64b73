//! The `use` step: a record to what a user's code is given, and its verdict to edits and state.

use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;

use super::{Attempt, Flow};
use crate::base::value::Value;
use crate::call::Ask;
use crate::format::json;
use crate::library::{CodeKind, ErrorKind, Given, JsonEdit, StepVerdict};
use crate::plan::{Draft, Use, edit, put_header};
use crate::store::Key;
use crate::stored::digest::digest;
use crate::task::failure::Fault;

const STATE: u8 = b'u';

impl<'a> Attempt<'a, '_> {
    /// A synchronous step that asks for another attempt is called like an async one, so that errors of one class
    /// mean the same in both. The state that such a call takes along stays current, since its key is busy.
    #[inline(never)]
    pub(super) fn use_step(&mut self, at: usize, step: &'a Use, draft: &mut Draft<'a>) -> Result<Flow<'a>, Fault> {
        let state_key = (step.kind == CodeKind::Stateful).then(|| self.state_key(step)).transpose()?;
        // An earlier element is still to come this way, and this one must see what that one writes.
        if state_key.is_some() && self.calls.iter().any(|call| call.request.step <= at) {
            return Ok(Flow::Ends);
        }
        let state = state_key.as_ref().map(|key| self.read_state(key)).transpose()?.flatten();
        let verdict = match self.answer(at) {
            Some(answer) => StepVerdict::decode(&answer.body),
            None => {
                let given = Arc::new(self.given(step, draft, state.clone()));
                match (step.kind != CodeKind::Async).then(|| step.code.run(Arc::clone(&given))) {
                    Some(Ok(verdict)) => verdict,
                    Some(Err(error)) if error.class == ErrorKind::Invalid => return Err(error.into()),
                    _ => return self.call(at, Ask::Use(given)),
                }
            }
        };
        let new_state = verdict.state.map(String::into_bytes);
        if let Some(key) = state_key.filter(|_| new_state != state) {
            self.written.get_or_insert_default().insert(key, new_state);
        }
        let Some(edits) = verdict.edits else { return Ok(Flow::Ends) };
        edits.iter().try_for_each(|edit| self.follow(edit, draft))?;
        Ok(Flow::On)
    }

    /// Call it once nothing can fail the record any more.
    #[inline]
    pub(super) fn keep_written(&mut self) {
        let Some(written) = self.written.take() else { return };
        let means = self.means.as_mut().expect("steps run with their means");
        // A run that stops after the last call is followed by a whole one.
        if means.until.is_none() {
            let memory = means.memory.as_mut().expect("a stage with a stateful step has state");
            written.into_iter().for_each(|(key, value)| memory.state.set(key, value));
        }
    }

    /// By the source's key, whose records alone are sure to meet in one task, and in order.
    fn state_key(&self, step: &Use) -> Result<Key, Fault> {
        let Some(key) = self.occasion.record.key else {
            return Err(Fault::Invalid(format!("`{}` keeps state by key, and the record has no key", step.name)));
        };
        Ok(Key::join([&[STATE], &digest(&[step.id.as_bytes(), key])]))
    }

    fn read_state(&mut self, key: &Key) -> Result<Option<Vec<u8>>, Fault> {
        if let Some(own) = self.written.as_ref().and_then(|written| written.get(key)) {
            return Ok(own.clone());
        }
        let memory = self.means.as_mut().and_then(|means| means.memory.as_mut());
        let memory = memory.expect("a stage with a stateful step has state");
        memory.was_read = true;
        memory.state.get(key).map_err(|error| Fault::Blocked(error.into()))
    }

    fn given(&self, step: &Use, draft: &Draft<'a>, state: Option<Vec<u8>>) -> Given {
        let [key, value] = [draft.key, draft.value].map(|part| {
            let mut text = Vec::new();
            json::encode(part.value(), &mut text).map(|()| text).map_err(|error| error.to_string())
        });
        let headers = draft.headers.iter().map(|header| (header.name.into(), header.value.map(Vec::from))).collect();
        // No `http` step's id has a space.
        let idempotency_key = if step.kind == CodeKind::Async {
            self.idempotency_key(&format!("use {}", step.id))
        } else {
            String::new()
        };
        Given { key, value, headers, timestamp: self.timestamp, state, idempotency_key }
    }

    fn follow(&mut self, edit: &JsonEdit, draft: &mut Draft<'a>) -> Result<(), Fault> {
        let arena = self.context.arena;
        match edit {
            JsonEdit::Value(_) | JsonEdit::Field(..) if draft.deleted => {}
            JsonEdit::Key(key) => draft.key.change_key(self.parsed(key)?),
            JsonEdit::Value(value) => draft.value.change(self.parsed(value)?),
            JsonEdit::Field(name, new) => {
                let (name, new) = (&*arena.alloc_str(name), self.parsed(new)?);
                let edited =
                    edit::apply(draft.value.value(), &[edit::FieldChange::of_field(name, new)], &mut self.frame);
                let edited =
                    edited.map_err(|(_, error)| Fault::from(error).within(format_args!("cannot set a field")))?;
                edited.into_iter().for_each(|value| draft.value.change(value));
            }
            JsonEdit::Header(name, value) => {
                let bytes = size_of_val(draft.headers) + name.len() + value.as_ref().map_or(0, Vec::len);
                self.frame.charge(draft.headers.len() as u64, bytes)?;
                let mut headers = ArenaVec::from_iter_in(draft.headers.iter().copied(), arena);
                let value = value.as_ref().map(|value| &*arena.alloc_slice_copy(value));
                put_header(&mut headers, arena.alloc_str(name), value);
                draft.headers = headers.into_bump_slice();
                self.show_headers(draft)?;
            }
        }
        Ok(())
    }

    fn parsed(&mut self, text: &str) -> Result<Value<'a>, Fault> {
        let arena = self.context.arena;
        self.frame.charge(1, text.len())?;
        Ok(json::decode(arena.alloc_slice_copy(text.as_bytes()), arena)?)
    }
}
