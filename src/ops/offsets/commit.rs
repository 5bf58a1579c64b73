//! Commits a reset as a worker commits a batch: as the group's member for those partitions, in one transaction.
//!
//! Merely finding the group empty would not do. An instance could start, settle a retry and stop again before our
//! commit, which would then put the old position in that tier back, and the retry would be delivered twice.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::{Reset, ResetRefusal, have_moved, marks};
use crate::base::record::Partition;
use crate::kafka::{
    Bound, ClientError, Committed, Generation, Isolation, Member, MemberCommand, MemberEvent, Producer, Rebalance,
    TxnSession,
};
use crate::ops::dead_letters::{DeadLetterTopics, Reread};
use crate::ops::status::InputRole;
use crate::ops::topics;
use crate::plan::Output;
use crate::stored::control::{ControlRecord, Started};

const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

impl Reset {
    pub(super) fn apply(&self) -> Result<()> {
        let (connection, stage) = (&self.surveyor.plan.kafka, &self.surveyor.stage);
        // No worker has this id: theirs end in a number.
        let id = format!("{}.reset", stage.id);
        self.ensure_members(0)?;
        // Under the operators' id, no replay can take the dead letters that we discard.
        let dlt = self.dlt_to_reread()?.map(|(dlt, _)| dlt);
        let transactional_id = dlt.as_ref().map_or(id.clone(), DeadLetterTopics::transactional_id);
        let outputs =
            dlt.as_ref().map_or(Ok(topics::outputs(stage, &self.survey.topics)), DeadLetterTopics::outputs)?;
        let mut session = TxnSession::take_over(connection, &transactional_id, outputs, JOIN_TIMEOUT)?;
        let reread = dlt.as_ref().map(|dlt| dlt.reread(&self.reread_from(), true)).transpose()?;

        let sources = stage.source.topics.iter().map(|source| source.name.clone()).collect();
        let mut member = Member::join(connection, (&id, &stage.group), sources, || {})?;
        let mut held = Vec::new();
        let result = self.take_partitions(&mut member, &mut held).and_then(|generation| {
            let has_forgotten = self.forget_marks()?;
            let committed = self.commit(&mut session, reread, &generation);
            if has_forgotten { committed.context(marks::UNFINISHED) } else { committed }
        });
        let (deadline, mut leaving) =
            (Instant::now() + LEAVE_TIMEOUT, member.execute(MemberCommand::Unsubscribe).map(|()| true));
        while leaving.as_ref().is_ok_and(|&has_news| has_news || !held.is_empty()) && Instant::now() < deadline {
            leaving = follow_group(&mut member, &mut held);
        }
        if let Err(error) = leaving {
            tracing::debug!(cause = %error, "could not leave the group");
        }
        result
    }

    fn ensure_members(&self, most: usize) -> Result<()> {
        let group = self.surveyor.stage.group.clone();
        let members = self.surveyor.cluster.members(&group)?;
        if members.len() > most { Err(ResetRefusal::Members { group, members }.into()) } else { Ok(()) }
    }

    /// From here on, nobody else gets a partition without ending the generation that is returned.
    fn take_partitions(&self, member: &mut Member, held: &mut Vec<Partition>) -> Result<Generation> {
        let deadline = Instant::now() + JOIN_TIMEOUT;
        while !self.survey.inputs.iter().all(|input| held.contains(&input.partition)) {
            ensure!(Instant::now() < deadline, "could not join the group in time, so nothing was reset");
            if follow_group(member, held)? {
                self.ensure_members(1)?;
            }
        }
        let metadata = member.metadata().filter(|metadata| metadata.identity.has_joined());
        let Some(metadata) = metadata else { bail!("the group expelled us, so nothing was reset; run this again") };
        // A transaction that had sent its offsets before we joined can still commit. No other can.
        // `a_transaction_that_holds_the_offsets_open_ends_before_the_reset` has such a transaction.
        if have_moved(&self.surveyor, &self.survey)? || self.has_new_replays()? {
            return Err(ResetRefusal::Moved(self.surveyor.stage.group.clone()).into());
        }
        Ok(metadata.generation)
    }

    /// Whether a partition that goes back has been sent replays since the plan was made.
    fn has_new_replays(&self) -> Result<bool> {
        let followed = self.each().filter(|(input, it)| it.may_reread(input)).flat_map(|(input, _)| &input.followed);
        let replays = followed.filter(|it| it.role == InputRole::Replay);
        let (partitions, ends): (Vec<_>, Vec<_>) =
            replays.filter_map(|it| Some((it.partition.clone(), it.extent?.stable))).unzip();
        Ok(!partitions.is_empty()
            && self.surveyor.clients.bounds(&partitions, Bound::End, Isolation::Committed)? != ends)
    }

    /// It writes `started` records too. An offset that expires before the stage's first run then shows as lost, and
    /// `from.start` does not apply.
    fn commit(&self, session: &mut TxnSession, reread: Option<Reread<'_>>, generation: &Generation) -> Result<()> {
        // Where the offset is known, a held key has kept it from going back.
        let may_hold =
            |source: &Partition| self.each().any(|(it, _)| it.partition == *source && it.committed.is_none());
        let has_control_topic = self.survey.topics.contains_key(&self.surveyor.plan.control_topic());
        let write = |producer: &mut Producer| {
            reread.map_or(Ok(()), |reread| reread.discard(producer, may_hold))?;
            for (input, _) in self.each().filter(|_| has_control_topic) {
                let topic_id = &self.survey.topics[&*input.partition.topic].id;
                let started = Started::new(&self.surveyor.stage, topic_id, input.partition.number);
                ControlRecord::Started(started).send(producer, Output::CONTROL.0)?;
            }
            Ok(())
        };
        let offsets = self
            .each()
            .map(|(input, it)| (input.partition.clone(), Committed { next: it.to, metadata: it.metadata.encode() }));
        session
            .transact(Some((&Vec::from_iter(offsets), generation)), write)
            .context("either every offset was reset or none; `onceflow offsets show FILE` says which")
    }
}

/// Answers the next rebalance, and says whether there was one.
fn follow_group(member: &mut Member, held: &mut Vec<Partition>) -> Result<bool, ClientError> {
    let (answer, now_held) = match member.poll(Duration::from_millis(20))? {
        None | Some(MemberEvent::Trouble) => return Ok(false),
        Some(MemberEvent::Rebalance(Rebalance::Assigned(added))) => {
            (MemberCommand::Assign, [&held[..], &added].concat())
        }
        Some(MemberEvent::Rebalance(_)) => (MemberCommand::Unassign, Vec::new()),
        // A client that is still joining can fence itself.
        Some(MemberEvent::Fenced) => (MemberCommand::ReplaceClient, Vec::new()),
    };
    *held = now_held;
    member.execute(answer).map(|()| true)
}
