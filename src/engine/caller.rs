//! Makes a worker's calls on a thread of their own.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{AbortHandle, Id, JoinSet};

use crate::plan::{CallClient, CallRequest, Reply, Stage};

/// Dropping it drops the calls in flight.
pub struct Caller<T> {
    commands: UnboundedSender<CallerCommand<T>>,
    replies: mpsc::Receiver<(T, Reply)>,
    /// Whether the worker has been woken since it last found no reply.
    woken: Arc<AtomicBool>,
}

enum CallerCommand<T> {
    Call(T, CallRequest),
    Cancel(Box<dyn Fn(&T) -> bool + Send>),
}

impl<T: Copy + Send + 'static> Caller<T> {
    /// `wake` is called once for a burst of replies, so wait for it only after [`Caller::reply`] has returned `None`.
    /// A call holds one of `room`, which the stage's workers share.
    pub fn start(
        stage: &Arc<Stage>,
        may_create: bool,
        room: Arc<Semaphore>,
        wake: impl Fn() + Send + 'static,
    ) -> io::Result<Caller<T>> {
        let clients = stage.calls().map(|(at, service)| Ok((at, service.client(stage, at, may_create)?)));
        Caller::with(clients.collect::<io::Result<_>>()?, room, wake)
    }

    /// The clients are listed by their places.
    pub fn with(
        clients: HashMap<usize, CallClient>,
        room: Arc<Semaphore>,
        wake: impl Fn() + Send + 'static,
    ) -> io::Result<Caller<T>> {
        let ((commands, inbox), (outbox, replies)) = (unbounded_channel(), mpsc::channel());
        let woken = Arc::new(AtomicBool::new(false));
        let caller = Caller { commands, replies, woken: woken.clone() };
        if clients.is_empty() {
            return Ok(caller);
        }
        let deliver = move |ticket, reply| {
            if outbox.send((ticket, reply)).is_ok() && !woken.swap(true, SeqCst) {
                wake();
            }
        };
        let runtime = crate::base::runtime::new()?;
        thread::Builder::new().name("caller".to_owned()).spawn(move || {
            let call = |request: CallRequest| {
                let (client, room) = (clients.get(&request.step).cloned(), Arc::clone(&room));
                async move {
                    let _place = room.acquire().await;
                    client.expect("each place has its client")(request.ask).await
                }
            };
            runtime.block_on(serve(inbox, call, deliver));
            // A name look-up cannot be interrupted.
            runtime.shutdown_background();
        })?;
        Ok(caller)
    }

    /// Unless it is cancelled, the call gets exactly one reply.
    pub fn call(&self, ticket: T, request: CallRequest) {
        assert!(
            self.commands.send(CallerCommand::Call(ticket, request)).is_ok(),
            "no thread is there to make the call"
        );
    }

    /// Never blocks.
    pub fn reply(&self) -> Option<(T, Reply)> {
        self.replies.try_recv().ok().or_else(|| {
            // A reply that came just before this woke nobody, so look again.
            self.woken.swap(false, SeqCst).then(|| self.replies.try_recv().ok())?
        })
    }

    /// Drops the calls made so far whose tickets match. Replies that were already on their way still come.
    pub fn cancel(&self, which: impl Fn(&T) -> bool + Send + 'static) {
        // Without a thread there are no calls.
        let _ = self.commands.send(CallerCommand::Cancel(Box::new(which)));
    }
}

async fn serve<T, F: Future<Output = Reply> + Send + 'static>(
    mut commands: UnboundedReceiver<CallerCommand<T>>,
    call: impl Fn(CallRequest) -> F,
    deliver: impl Fn(T, Reply),
) {
    let mut calls = JoinSet::new();
    let mut tickets: HashMap<Id, (T, AbortHandle)> = HashMap::new();
    loop {
        tokio::select! {
            command = commands.recv() => match command {
                Some(CallerCommand::Call(ticket, request)) => {
                    let task = calls.spawn(call(request));
                    tickets.insert(task.id(), (ticket, task));
                }
                Some(CallerCommand::Cancel(which)) => {
                    tickets.extract_if(|_, (ticket, _)| which(ticket)).for_each(|(_, (_, task))| task.abort());
                }
                None => return,
            },
            Some(ended) = calls.join_next_with_id() => {
                let (id, reply) = ended.unwrap_or_else(|error| (error.id(), Reply::Failed("the client failed".into())));
                if let Some((ticket, _)) = tickets.remove(&id) {
                    deliver(ticket, reply);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stage_without_calls_has_no_thread() {
        let caller = Caller::<u32>::with([].into(), Semaphore::new(1).into(), || {}).unwrap();
        caller.cancel(|_| true);
        assert!(caller.commands.is_closed() && caller.reply().is_none());
    }
}
