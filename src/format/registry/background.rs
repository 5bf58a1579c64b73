//! A worker's view of the registry. Questions go to a thread of their own, so the worker keeps
//! polling and serves its other partitions, however long the registry is away.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use super::{Purpose, RegistryError, Resolver};
use crate::format::codec::{Catalog, Need, Question, SchemaAnswer};
use crate::format::registry::RegistrySettings;

/// This is long enough for a healthy registry, and cheaper than stopping a partition and fetching it again.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
/// This is short, since one of the registry's nodes may be behind, and the id may yet be given out.
const UNREADABLE_FOR: Duration = Duration::from_secs(10);
/// A subject may gain a version or a rule, and a registration that was refused may be allowed.
const WRITING_FOR: Duration = Duration::from_secs(60);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

type SchemaReply = (Need, Result<SchemaAnswer, RegistryError>);

pub struct Schemas {
    pub catalog: Catalog,
    /// There is none without a registry, when nothing is ever needed.
    thread: Option<(Sender<Need>, Receiver<SchemaReply>)>,
    asked: Vec<Need>,
    /// Says when each is forgotten, soonest first.
    unreadable: VecDeque<(Instant, Need)>,
    /// Says when each is asked again, soonest first. The old answer serves meanwhile.
    writing: VecDeque<(Instant, Need)>,
    has_news: bool,
}

impl Schemas {
    /// `wake` is called after each answer.
    pub fn start(settings: Option<&RegistrySettings>, wake: impl Fn() + Send + 'static) -> io::Result<Schemas> {
        let start = |settings: &RegistrySettings| {
            let ((questions, inbox), (outbox, replies)) = (mpsc::channel(), mpsc::channel());
            let resolver = Resolver::new(Some(settings), Purpose::Write);
            let serve = move || serve(resolver, &inbox, &outbox, wake);
            thread::Builder::new().name("registry".into()).spawn(serve).map(|_| (questions, replies))
        };
        let thread = settings.map(start).transpose()?;
        let (unreadable, writing) = Default::default();
        Ok(Schemas { catalog: Catalog::default(), thread, asked: Vec::new(), unreadable, writing, has_news: false })
    }

    /// Asks, and says whether the answer came quickly enough to go on with the same record.
    pub fn fetch(&mut self, need: &Need) -> Result<bool, RegistryError> {
        let others_wait = !self.asked.is_empty();
        self.ask(need);
        self.take_replies(if others_wait { Duration::ZERO } else { BRIEF_WAIT })?;
        Ok(self.catalog.knows(need))
    }

    /// Keeps the catalog fresh, and says whether it has learnt anything since the last call.
    pub fn update(&mut self) -> Result<bool, RegistryError> {
        self.take_replies(Duration::ZERO)?;
        let due = |queue: &mut VecDeque<(Instant, Need)>| {
            queue.front().is_some_and(|(when, _)| *when <= Instant::now()).then(|| queue.pop_front()).flatten()
        };
        while let Some((_, need)) = due(&mut self.unreadable) {
            self.catalog.forget(&need);
        }
        while let Some((_, need)) = due(&mut self.writing) {
            if self.catalog.knows(&need) {
                self.ask(&need);
            }
        }
        Ok(std::mem::take(&mut self.has_news))
    }

    fn ask(&mut self, need: &Need) {
        let (questions, _) = self.thread.as_ref().expect("a topology with schemas has a registry");
        if !self.asked.contains(need) {
            self.asked.push(need.clone());
            // If the thread is gone, taking replies says so.
            _ = questions.send(need.clone());
        }
    }

    fn take_replies(&mut self, mut wait: Duration) -> Result<(), RegistryError> {
        let Some((_, replies)) = self.thread.as_ref().filter(|_| !self.asked.is_empty()) else { return Ok(()) };
        loop {
            let (need, answer) = match replies.recv_timeout(std::mem::take(&mut wait)) {
                Ok((need, Err(RegistryError::Refused(why)))) if self.catalog.knows(&need) => {
                    tracing::warn!(topic = need.codec().topic, "going on with the same schema as before: {why}");
                    self.asked.retain(|other| *other != need);
                    self.writing.push_back((Instant::now() + WRITING_FOR, need));
                    continue;
                }
                Ok((need, answer)) => (need, answer?),
                Err(mpsc::RecvTimeoutError::Timeout) => return Ok(()),
                Err(_) => {
                    return Err(RegistryError::Refused("the registry's client failed on a bug in onceflow".into()));
                }
            };
            if matches!(answer, SchemaAnswer::Unreadable(_)) {
                self.unreadable.push_back((Instant::now() + UNREADABLE_FOR, need.clone()));
            } else if !matches!(need.question(), Question::Writer(_)) {
                self.writing.retain(|(_, other)| *other != need);
                self.writing.push_back((Instant::now() + WRITING_FOR, need.clone()));
            }
            self.asked.retain(|other| *other != need);
            self.catalog.learn(&need, answer);
            self.has_news = true;
        }
    }
}

/// Takes the open questions in turn, so that one which the registry fails on does not hold up the rest.
fn serve(mut resolver: Resolver, inbox: &Receiver<Need>, outbox: &Sender<SchemaReply>, wake: impl Fn()) {
    let (mut open, mut failures, mut warned) = (VecDeque::new(), 0, None::<Instant>);
    loop {
        let need = match inbox.try_recv() {
            Err(TryRecvError::Empty) => open.pop_front().or_else(|| inbox.recv().ok()),
            received => received.ok(),
        };
        let Some(need) = need else { return };
        match resolver.answer(&need) {
            Err(outage @ (RegistryError::Outage(_) | RegistryError::Forbidden(_))) => {
                if warned.is_none_or(|when| when.elapsed() >= WARNING_INTERVAL) {
                    warned = Some(Instant::now());
                    tracing::warn!(topic = need.codec().topic, "{outage}. Records that need it wait");
                }
                open.push_back(need);
                failures = (failures + 1).min(8);
                thread::sleep((Duration::from_millis(50) * (1 << failures)).min(MAX_RETRY_PAUSE));
            }
            answer => {
                if open.is_empty() && warned.take().is_some() {
                    tracing::info!("the schema registry answers again");
                }
                failures = 0;
                _ = outbox.send((need, answer));
                wake();
            }
        }
    }
}
