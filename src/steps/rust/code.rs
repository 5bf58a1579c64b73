//! A step with its settings and its types erased, and what goes into it and comes out, as plain data.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::Error;
use super::panics::guarded;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    Stateless,
    Stateful,
    Async,
}

#[derive(Clone)]
pub struct Given {
    /// JSON, or why it has no such form. That is an error only if the step reads it.
    pub key: Result<Vec<u8>, String>,
    pub value: Result<Vec<u8>, String>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub timestamp: Option<i64>,
    /// Only a stateful step has one, in JSON.
    pub state: Option<Vec<u8>>,
    /// Only an async step has one.
    pub idempotency_key: String,
}

/// What a step has decided. It has had no effect yet, so a step that fails or panics leaves none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepVerdict {
    /// `None` drops the record.
    pub edits: Option<Vec<JsonEdit>>,
    /// A stateful step has left this state, in JSON.
    pub state: Option<String>,
}

/// Keys, values and fields are in JSON.
#[derive(Clone, Serialize, Deserialize)]
pub enum JsonEdit {
    Key(String),
    Value(String),
    Field(String, String),
    Header(String, Option<Vec<u8>>),
}

type Decided = Result<StepVerdict, Error>;

pub enum Code {
    Sync(Box<dyn Fn(Arc<Given>) -> Decided + Send + Sync>),
    Async(Box<dyn Fn(Arc<Given>) -> BoxFuture<'static, Decided> + Send + Sync>),
    /// An async step has this if its variables are not set, in a command that makes no calls.
    Unset,
}

impl Code {
    /// # Panics
    /// If it is async.
    pub fn run(&self, given: Arc<Given>) -> Decided {
        let Code::Sync(step) = self else { unreachable!("an async step is called, and not run") };
        guarded(|| step(given))?
    }

    pub async fn call(self: Arc<Self>, given: Arc<Given>) -> Decided {
        let Code::Async(step) = &*self else {
            // Off the runtime's thread, where a step that blocks would panic, or hold up other calls.
            return tokio::task::spawn_blocking(move || self.run(given)).await.map_err(Error::outage)?;
        };
        let mut future = guarded(|| step(given))?;
        poll_fn(|waker| guarded(|| future.as_mut().poll(waker)).unwrap_or_else(|error| Poll::Ready(Err(error)))).await
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Given {
    pub fn size(&self) -> usize {
        let parts = [self.key.as_ref().ok(), self.value.as_ref().ok(), self.state.as_ref()];
        let headers = self.headers.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
        parts.into_iter().chain(headers).flatten().map(Vec::len).sum()
    }
}

/// A verdict travels as the body of an answer, which never leaves the process.
impl StepVerdict {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it holds only text and bytes")
    }

    pub fn decode(body: &[u8]) -> StepVerdict {
        serde_json::from_slice(body).expect("`encode` wrote it")
    }
}
