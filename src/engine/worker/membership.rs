//! Drives the [`Group`](crate::engine::group::Group) machine with the group's client.

use std::sync::mpsc::TryRecvError;

use super::Worker;
use crate::engine::EngineError;
use crate::engine::group::GroupCommand;
use crate::engine::host::Host;
use crate::kafka::MemberIdentity;

impl<H: Host> Worker<H> {
    pub(super) fn identity(&self) -> Option<MemberIdentity> {
        self.host.metadata().map(|metadata| metadata.identity)
    }

    /// Takes the client's events until one of them calls for a stop.
    pub(super) fn follow_group(&mut self) -> Result<(), EngineError> {
        while !self.run.is_stopping() && self.poll_group()? {}
        let coverage = match self.coverage.as_ref().map(|inquiry| inquiry.try_recv()) {
            None | Some(Err(TryRecvError::Empty)) => return Ok(()),
            Some(Err(TryRecvError::Disconnected)) => None,
            Some(Ok(answer)) => {
                answer.inspect_err(|error| tracing::debug!(cause = %error, "cannot describe the group")).ok()
            }
        };
        self.coverage = None;
        self.group.handle_coverage(coverage, self.identity());
        self.obey_group().map(drop)
    }

    /// Lets the others take over at once. It is the worker's last act, however its work has ended.
    pub fn leave(&mut self) {
        self.group.leave(false, None, self.host.now());
        let mut left = self.obey_group();
        while left.is_ok() && self.group.poll_timeout().is_some() {
            left = self.poll_group();
        }
        if let Err(error) = left {
            tracing::debug!(worker = self.id, cause = %error, "could not leave the group");
        }
    }

    /// Says whether anything has happened.
    fn poll_group(&mut self) -> Result<bool, EngineError> {
        let Some(timeout) = self.group.poll_timeout() else { return Ok(false) };
        let event = self.host.poll_group(timeout)?;
        let (has_event, identity) = (event.is_some(), event.as_ref().and_then(|_| self.identity()));
        self.group.handle_event(event, identity, self.host.now())?;
        Ok(self.obey_group()? || has_event)
    }

    /// Says whether there was anything to do.
    pub(super) fn obey_group(&mut self) -> Result<bool, EngineError> {
        let mut has_obeyed = false;
        while let Some(command) = self.group.poll_command() {
            has_obeyed = true;
            match command {
                GroupCommand::Client(command) => self.host.tell_group(command)?,
                GroupCommand::AskCoverage => self.coverage = Some(self.host.ask_coverage()?),
                GroupCommand::AddTasks(partitions) => self.slots.add(&partitions),
                GroupCommand::Finish(then) => self.run.finish(then, self.host.now()),
                GroupCommand::Abort(then) => self.run.abort(then),
            }
        }
        Ok(has_obeyed)
    }
}
