//! A cooperative consumer group: its coordinator, and the background thread of each client.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::faults::{Dice, Fault};
use crate::base::record::Partition;
use crate::kafka::{Coverage, MemberCommand, MemberEvent, MemberIdentity, Rebalance};

const SESSION_TIMEOUT: i64 = 300;
/// Workers often miss this, as real ones rarely miss theirs.
const REBALANCE_TIMEOUT: i64 = 130;
/// Kafka's default is longer still.
const ORDERLY_REBALANCE_TIMEOUT: i64 = 30_000;

pub struct Coordinator {
    /// Otherwise it is like KIP-848's: no static members, numbers that jump, and every loss reported.
    is_classic: bool,
    /// Members know these by their places.
    partitions: Rc<[Partition]>,
    generation: i32,
    members: BTreeMap<String, GroupMember>,
    rebalance_timeout: i64,
    /// The rebalance that is under way ends then at the latest.
    deadline: Option<i64>,
    /// The next assignment is not sticky.
    shuffles: bool,
    names: usize,
}

#[derive(Default)]
struct GroupMember {
    instance: usize,
    heard: i64,
    /// It came in with partitions that it had lost, and has not joined again since.
    has_stale_claim: bool,
    /// It has joined the rebalance with this.
    claim: Option<Holding>,
    assigned: Holding,
}

#[derive(Clone, Default)]
struct Holding {
    generation: i32,
    partitions: BTreeSet<usize>,
}

pub struct Client {
    instance: usize,
    partitions: Rc<[Partition]>,
    pub identity: MemberIdentity,
    phase: JoinPhase,
    held: Holding,
    events: VecDeque<MemberEvent>,
    /// The answers that it expects to the rebalances which the worker has taken.
    awaited: VecDeque<MemberCommand>,
    /// A classic client queues this assignment only as its revocation is answered.
    due: Option<BTreeSet<usize>>,
    is_subscribed: bool,
    /// It never joins or leaves again.
    pub is_stuck: bool,
    is_fenced: bool,
    pub haste: Option<Haste>,
    /// Its worker has been in the group before, and knows what happened there.
    remembers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum JoinPhase {
    Outside,
    MustJoin,
    Joining,
    Steady,
}

/// The course of [`Fault::RunsAhead`], which chance alone would hardly ever take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    /// It joins the next generation while its worker is still taking an assignment.
    Joins,
    /// It has that generation's number, and learns its partitions only at this time.
    SyncsAt(i64),
    /// A known gap is left out here. Were the client to join yet again before its worker has seen this revocation, the
    /// worker would take the generation that gives the partitions away for the next one, and commit under it.
    Revokes,
    JoinsAgain,
}

impl Client {
    pub fn next_event(&mut self) -> Option<MemberEvent> {
        let event = self.events.pop_front().or(self.is_fenced.then_some(MemberEvent::Fenced))?;
        match event {
            MemberEvent::Rebalance(Rebalance::Assigned(_)) => self.awaited.push_back(MemberCommand::Assign),
            MemberEvent::Rebalance(_) => self.awaited.push_back(MemberCommand::Unassign),
            MemberEvent::Trouble | MemberEvent::Fenced => {}
        }
        Some(event)
    }

    pub fn is_revoking(&self) -> bool {
        self.awaited.contains(&MemberCommand::Unassign)
    }

    fn is_free(&self) -> bool {
        self.awaited.is_empty() && self.events.is_empty()
    }

    fn tell(&mut self, rebalance: fn(Vec<Partition>) -> Rebalance, numbers: BTreeSet<usize>) {
        tracing::debug!(instance = self.instance, ?self.identity, ?numbers, "the client queues a rebalance");
        let partitions = numbers.into_iter().map(|number| self.partitions[number].clone());
        self.events.push_back(MemberEvent::Rebalance(rebalance(partitions.collect())));
    }

    fn take(&mut self, assigned: Holding) {
        let (old, new) = (&self.held.partitions, &assigned.partitions);
        let (revoked, added) = (old - new, new - old);
        self.haste = self.haste.filter(|_| !revoked.is_empty()).map(|_| Haste::Revokes);
        self.phase = if revoked.is_empty() { JoinPhase::Steady } else { JoinPhase::MustJoin };
        (self.identity.number, self.held) = (assigned.generation, assigned);
        if !revoked.is_empty() {
            self.tell(Rebalance::Revoked, revoked);
            if self.identity.is_classic {
                self.due = Some(added);
                return;
            }
        }
        self.tell(Rebalance::Assigned, added);
    }

    fn lose(&mut self, phase: JoinPhase, dice: &mut Dice) {
        (self.identity.number, self.phase) = (-1, phase);
        if self.held.partitions.is_empty() || self.identity.is_classic && dice.strikes(Fault::UnreportedLoss, 2) {
            return;
        }
        let is_disguised = self.identity.is_classic && dice.strikes(Fault::LossReportedAsRevoke, 3);
        let lost = std::mem::take(&mut self.held.partitions);
        self.tell(if is_disguised { Rebalance::Revoked } else { Rebalance::Lost }, lost);
    }
}

impl Coordinator {
    pub fn new(partitions: Rc<[Partition]>, is_classic: bool, is_orderly: bool) -> Coordinator {
        Coordinator {
            is_classic,
            partitions,
            generation: 0,
            members: BTreeMap::new(),
            rebalance_timeout: if is_orderly { ORDERLY_REBALANCE_TIMEOUT } else { REBALANCE_TIMEOUT },
            deadline: None,
            shuffles: false,
            names: 0,
        }
    }

    pub fn client(&self, instance: usize) -> Client {
        let identity = MemberIdentity { member: String::new(), number: -1, is_classic: self.is_classic };
        let (held, events, awaited, due) = Default::default();
        Client {
            instance,
            partitions: Rc::clone(&self.partitions),
            identity,
            phase: JoinPhase::Outside,
            held,
            events,
            awaited,
            due,
            is_subscribed: true,
            is_stuck: false,
            is_fenced: false,
            haste: None,
            remembers: false,
        }
    }

    /// The whole of the broker's check on a transaction's offsets. It does not ask who owns a partition.
    pub fn accepts(&self, identity: &MemberIdentity) -> bool {
        identity.number < 0 && (identity.member.is_empty() || self.members.is_empty())
            || identity.number == self.generation && self.members.contains_key(&identity.member)
    }

    pub fn coverage(&self) -> Coverage {
        let assigned: usize = self.members.values().map(|member| member.assigned.partitions.len()).sum();
        match self.deadline {
            Some(_) => Coverage::Rebalancing,
            None if assigned < self.partitions.len() => Coverage::Orphans,
            None => Coverage::Whole,
        }
    }

    /// Says whether this client, whose worker is taking an assignment, will run ahead of that worker.
    pub fn hurry(&mut self, client: &mut Client, now: i64, dice: &mut Dice) -> bool {
        let may_hurry =
            self.is_classic && self.members.len() > 1 && client.phase == JoinPhase::Steady && client.haste.is_none();
        let hurries = may_hurry && dice.strikes(Fault::RunsAhead, 8);
        if hurries {
            client.haste = Some(Haste::Joins);
            self.shuffle(now);
        }
        hurries
    }

    pub fn shuffle(&mut self, now: i64) {
        self.shuffles = true;
        self.rebalance(now);
    }

    fn rebalance(&mut self, now: i64) {
        self.deadline.get_or_insert(now + self.rebalance_timeout);
    }

    pub fn execute(&mut self, client: &mut Client, command: MemberCommand, now: i64, dice: &mut Dice) {
        tracing::debug!(instance = client.instance, ?command, "the client is told");
        match command {
            MemberCommand::Assign | MemberCommand::Unassign => {
                assert_eq!(client.awaited.pop_front(), Some(command), "an answer does not fit its rebalance");
                if let Some(added) = client.due.take_if(|_| command == MemberCommand::Unassign) {
                    client.tell(Rebalance::Assigned, added);
                }
            }
            MemberCommand::Subscribe => client.is_subscribed = true,
            MemberCommand::Unsubscribe => {
                let (fault, one_in) = match client.identity.member.is_empty() {
                    true => (Fault::StuckOutside, 2),
                    false if client.held.partitions.is_empty() => return self.unsubscribe(client, now, dice),
                    false => (Fault::StuckLeaving, 20),
                };
                client.is_stuck |= dice.strikes(fault, one_in);
                client.is_subscribed = false;
            }
            MemberCommand::ReplaceClient => {
                *client = Client { remembers: !client.is_subscribed, ..self.client(client.instance) };
            }
        }
        if !client.is_subscribed {
            self.unsubscribe(client, now, dice);
        }
    }

    /// Takes a client one step out of the group, once it has the answers that it waits for.
    fn unsubscribe(&mut self, client: &mut Client, now: i64, dice: &mut Dice) {
        client.is_subscribed = false;
        if !client.is_free() || client.is_stuck || client.is_fenced {
            return;
        }
        if !client.held.partitions.is_empty() {
            let held = std::mem::take(&mut client.held.partitions);
            return client.tell(Rebalance::Revoked, held);
        }
        let is_lost = self.is_classic && dice.strikes(Fault::LostLeave, 2);
        if !is_lost && self.members.remove(&client.identity.member).is_some() {
            self.rebalance(now);
        }
        *client = Client { remembers: is_lost, is_subscribed: false, ..self.client(client.instance) };
    }

    /// One exchange between a client and the coordinator. The worker has no part in it.
    pub fn heartbeat(&mut self, client: &mut Client, now: i64, dice: &mut Dice) {
        if client.is_fenced || client.is_stuck && !client.is_subscribed {
            return;
        }
        let may_join = client.is_subscribed && !client.is_stuck;
        if client.phase == JoinPhase::Outside {
            if may_join && client.is_free() && (client.held.partitions.is_empty() || dice.one_in(3)) {
                self.enter(client, now, dice);
            }
            return;
        }
        if self.is_classic && dice.springs(Fault::FencedAfterTrouble) {
            client.is_fenced = true;
            return client.events.push_back(MemberEvent::Trouble);
        }
        let Some(member) = self.members.get_mut(&client.identity.member) else {
            if self.is_classic {
                client.identity.member.clear();
                client.is_fenced = dice.strikes(Fault::FencedAfterTimeout, 8);
            }
            return client.lose(JoinPhase::Outside, dice);
        };
        member.heard = now;
        match client.phase {
            JoinPhase::Joining if member.claim.is_some() => {}
            _ if member.assigned.generation != self.generation && client.identity.number >= 0 => {
                client.lose(JoinPhase::MustJoin, dice);
            }
            JoinPhase::Joining if member.assigned.generation != self.generation => client.phase = JoinPhase::MustJoin,
            JoinPhase::Joining if client.haste == Some(Haste::Joins) => {
                (client.identity.number, client.haste) =
                    (self.generation, Some(Haste::SyncsAt(now + dice.rng.i64(50..200))));
            }
            JoinPhase::Joining if matches!(client.haste, Some(Haste::SyncsAt(time)) if now < time) => {}
            JoinPhase::Joining if self.deadline.is_some() => {
                dice.note(Fault::MissedAssignment);
                (client.identity.number, client.phase) = (self.generation, JoinPhase::MustJoin);
            }
            JoinPhase::Joining => client.take(member.assigned.clone()),
            _ if may_join && (client.phase == JoinPhase::MustJoin || self.deadline.is_some()) => {
                if !client.is_free() {
                    match client.haste {
                        // A known gap is left out here. Were a client that has lost its partitions unreported to join
                        // again before its worker has taken their assignment, that would pass for a current one.
                        _ if client.identity.number < 0 => return,
                        Some(Haste::Joins) => {}
                        Some(Haste::JoinsAgain) => client.haste = None,
                        None if self.is_classic && dice.strikes(Fault::EarlyJoin, 40) => {}
                        _ => return,
                    }
                    client.is_stuck = client.due.take().is_some();
                }
                (member.claim, client.phase) = (Some(client.held.clone()), JoinPhase::Joining);
                member.has_stale_claim = false;
                self.rebalance(now);
            }
            _ => {}
        }
    }

    fn enter(&mut self, client: &mut Client, now: i64, dice: &mut Dice) {
        if client.identity.member.is_empty() {
            self.names += 1;
            client.identity.member = format!("member-{}", self.names);
        }
        let (is_stable, has_orphans) = (self.deadline.is_none(), self.coverage() == Coverage::Orphans);
        let former =
            self.members.extract_if(.., |_, member| self.is_classic && member.instance == client.instance).next();
        let mut member = GroupMember { instance: client.instance, heard: now, ..GroupMember::default() };
        match former {
            // A known gap is left out here. A worker whose stale claim has won leaves at once. Should it die first,
            // Kafka would hand its successor the partition in the generation in which the true owner, told to
            // revoke, still commits. Neither of the two can tell.
            Some((_, former))
                if is_stable
                    && former.assigned.generation == self.generation
                    && (client.remembers || !former.has_stale_claim) =>
            {
                dice.note(if has_orphans { Fault::RestartInAHandover } else { Fault::StaticRestart });
                (member.assigned, member.has_stale_claim) = (former.assigned, former.has_stale_claim);
                client.take(member.assigned.clone());
            }
            _ => {
                let mut claim = client.held.clone();
                // Nothing binds an assignor to prefer the later of two claims.
                if !claim.partitions.is_empty() && dice.strikes(Fault::StaleClaimWins, 2) {
                    (claim.generation, member.has_stale_claim) = (i32::MAX, true);
                }
                (member.claim, client.phase) = (Some(claim), JoinPhase::Joining);
                self.rebalance(now);
            }
        }
        self.members.insert(client.identity.member.clone(), member);
    }

    /// Ends sessions and rebalances whose time has come.
    pub fn tick(&mut self, now: i64, dice: &mut Dice) {
        if self.members.extract_if(.., |_, member| now - member.heard > SESSION_TIMEOUT).count() > 0 {
            dice.note(Fault::SessionTimeout);
            self.rebalance(now);
        }
        let Some(deadline) = self.deadline else { return };
        let joined = self.members.values().filter(|member| member.claim.is_some()).count();
        if joined > 0 && (joined == self.members.len() || now >= deadline) {
            if joined < self.members.len() {
                dice.note(Fault::MissedRebalance);
            }
            self.assign(dice);
        }
    }

    fn assign(&mut self, dice: &mut Dice) {
        self.generation += if self.is_classic { 1 } else { dice.rng.i32(1..4) };
        self.deadline = None;
        let mut joined = Vec::new();
        for member in self.members.values_mut() {
            member.assigned.partitions.clear();
            if let Some(claim) = member.claim.take() {
                member.assigned.generation = self.generation;
                joined.push((claim, &mut member.assigned.partitions));
            }
        }
        dice.rng.shuffle(&mut joined);
        let (quota, shuffles) = (self.partitions.len().div_ceil(joined.len()), std::mem::take(&mut self.shuffles));
        let mut free = Vec::new();
        for number in 0..self.partitions.len() {
            let claimants = joined.iter_mut().filter(|(claim, _)| claim.partitions.contains(&number));
            // What its owner does not keep goes to nobody, until the owner has let go and joined again.
            match claimants.max_by_key(|(claim, _)| claim.generation) {
                Some((_, kept)) if kept.len() < quota && !(shuffles && dice.rng.bool()) => _ = kept.insert(number),
                Some(_) => {}
                None => free.push(number),
            }
        }
        for number in free {
            joined.iter_mut().min_by_key(|(_, given)| given.len()).expect("one has joined").1.insert(number);
        }
    }
}
