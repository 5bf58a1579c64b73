//! The steps that a binary has, by name.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::{verdict, write};
use super::{Code, CodeKind, Error, Record, Setting, StepVerdict, misfit};
use crate::base::limits;

static REGISTERED: OnceLock<Steps> = OnceLock::new();

/// The steps that a topology may name in `use`, for [`main_with`](crate::main_with).
///
/// A step is a function. It gets its settings, which serde reads from `with` when the file is loaded (`()` for none),
/// and a record. It returns the record, `None` to drop it, or an [`Error`]. If it panics, the record is dead-lettered.
///
/// # Panics
/// Each method does if the name is taken, or is not 1 to 64 letters, digits, `-` and `_`.
#[derive(Default)]
#[must_use]
pub struct Steps(BTreeMap<String, Registered>);

pub struct Registered {
    pub kind: CodeKind,
    pub build: Box<Build>,
}

/// The error says what is wrong with the settings.
type Build = dyn Fn(&Setting) -> Result<Code, String> + Send + Sync;

impl Steps {
    /// Makes a list with no step yet.
    pub fn new() -> Steps {
        Steps::default()
    }

    /// Adds a synchronous step, which must not block. It may run more than once for a record, and only the last run
    /// counts, so it must not block or have effects of its own.
    pub fn step<S, F>(self, name: &str, step: F) -> Steps
    where
        S: DeserializeOwned + Send + Sync + 'static,
        F: Fn(&S, Record) -> Result<Option<Record>, Error> + Send + Sync + 'static,
    {
        self.add(name, CodeKind::Stateless, step, |step, settings: S| {
            Code::Sync(Box::new(move |given| step(&settings, Record::new(given)).map(verdict)))
        })
    }

    /// Adds a step like [`Steps::step`] that also gets the state of the record's key in its source topic.
    ///
    /// What it leaves there commits with the record, exactly once, unless the record fails. `None` deletes the state.
    /// It is stored as JSON of up to 32 KiB.
    pub fn stateful_step<S, T, F>(self, name: &str, step: F) -> Steps
    where
        S: DeserializeOwned + Send + Sync + 'static,
        T: Serialize + DeserializeOwned,
        F: Fn(&S, Record, &mut Option<T>) -> Result<Option<Record>, Error> + Send + Sync + 'static,
    {
        self.add(name, CodeKind::Stateful, step, |step, settings: S| {
            Code::Sync(Box::new(move |given| {
                let mut state = given.state.as_ref().map(|json| misfit::read("state", json)).transpose()?;
                let returned = step(&settings, Record::new(given), &mut state)?;
                Ok(StepVerdict { state: state.as_ref().map(stored).transpose()?, ..verdict(returned) })
            }))
        })
    }

    /// Adds a step that is an outside call, with a time-out, retries and a breaker. It runs on a Tokio runtime of one
    /// thread, and must not block it.
    ///
    /// A call can repeat. The third argument is its idempotency key, which is then the same.
    pub fn async_step<S, F, R>(self, name: &str, step: F) -> Steps
    where
        S: DeserializeOwned + Send + Sync + 'static,
        F: Fn(Arc<S>, Record, String) -> R + Send + Sync + 'static,
        R: Future<Output = Result<Option<Record>, Error>> + Send + 'static,
    {
        self.add(name, CodeKind::Async, step, |step, settings: S| {
            let settings = Arc::new(settings);
            Code::Async(Box::new(move |given| {
                let idempotency_key = given.idempotency_key.clone();
                let called = step(Arc::clone(&settings), Record::new(given), idempotency_key);
                Box::pin(async { called.await.map(verdict) })
            }))
        })
    }

    fn add<S: DeserializeOwned, F: Send + Sync + 'static>(
        mut self,
        name: &str,
        kind: CodeKind,
        step: F,
        erase: impl Fn(Arc<F>, S) -> Code + Send + Sync + 'static,
    ) -> Steps {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        assert!((1..=64).contains(&name.len()) && name.bytes().all(is_allowed), "`{name}` cannot name a step");
        let step = Arc::new(step);
        let build = Box::new(move |setting: &Setting| Ok(erase(Arc::clone(&step), setting.read()?)));
        assert!(self.0.insert(name.to_owned(), Registered { kind, build }).is_none(), "two steps are named `{name}`");
        self
    }

    /// From now on, every topology in the process has them.
    pub(crate) fn register(self) {
        assert!(REGISTERED.set(self).is_ok(), "a process runs one command line with steps");
    }
}

/// The steps come in the order of their names.
pub fn registered() -> impl Iterator<Item = (&'static str, &'static Registered)> {
    REGISTERED.get().into_iter().flat_map(|steps| &steps.0).map(|(name, step)| (name.as_str(), step))
}

fn stored<T: Serialize + DeserializeOwned>(state: &T) -> Result<String, Error> {
    let json = write("state", state)?;
    if json.len() > limits::STEP_STATE_BYTES {
        let limit = limits::STEP_STATE_BYTES >> 10;
        return Err(Error::invalid(format_args!("the new state is larger than the limit of {limit} KiB")));
    }
    // JSON writes NaN as null, for one. Once stored, such a state would fail each later record of its key.
    misfit::read::<T>("new state back", json.as_bytes())?;
    Ok(json)
}
