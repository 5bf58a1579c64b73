//! A cooperative consumer group: its coordinator, and the background thread of each client.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::faults::{Dice, Fault};
use super::scenario::SOURCE;
use crate::base::record::Partition;
use crate::kafka::{Coverage, MemberIdentity, Rebalance};

const SESSION_TIMEOUT: i64 = 300;
const REBALANCE_TIMEOUT: i64 = 130;

pub struct Group {
    /// Otherwise it is like KIP-848's: no static members, numbers that jump, and every loss reported.
    is_classic: bool,
    partitions: i32,
    generation: i32,
    members: BTreeMap<String, Member>,
    /// Of the rebalance that is under way.
    deadline: Option<i64>,
    /// The next assignment is not sticky.
    shuffles: bool,
    names: usize,
}

#[derive(Default)]
struct Member {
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
    partitions: BTreeSet<i32>,
}

pub struct Client {
    instance: usize,
    pub place: MemberIdentity,
    phase: Phase,
    held: Holding,
    changes: VecDeque<Rebalance>,
    pub awaits_acknowledgement: bool,
    /// Its worker has been in the group before, and knows what happened there.
    remembers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Outside,
    MustJoin,
    Joining,
    Steady,
}

impl Client {
    pub fn next_change(&mut self) -> Option<Rebalance> {
        assert!(!self.awaits_acknowledgement, "a change was not acknowledged");
        self.changes.pop_front().inspect(|_| self.awaits_acknowledgement = true)
    }

    fn tell(&mut self, change: fn(Vec<Partition>) -> Rebalance, numbers: BTreeSet<i32>) {
        tracing::debug!(instance = self.instance, ?self.place, ?numbers, "the client queues a change");
        self.changes.push_back(change(numbers.into_iter().map(|number| Partition::new(SOURCE, number)).collect()));
    }

    fn take(&mut self, assigned: Holding) {
        let (old, new) = (&self.held.partitions, &assigned.partitions);
        let (revoked, added) = (old - new, new - old);
        self.phase = if revoked.is_empty() { Phase::Steady } else { Phase::MustJoin };
        (self.place.number, self.held) = (assigned.generation, assigned);
        if !revoked.is_empty() {
            self.tell(Rebalance::Revoked, revoked);
        }
        self.tell(Rebalance::Assigned, added);
    }

    fn lose(&mut self, phase: Phase, dice: &mut Dice) {
        (self.place.number, self.phase) = (-1, phase);
        if self.held.partitions.is_empty() || self.place.is_classic && dice.strikes(Fault::UnreportedLoss, 2) {
            return;
        }
        let is_disguised = self.place.is_classic && dice.strikes(Fault::LossReportedAsRevoke, 3);
        let lost = std::mem::take(&mut self.held.partitions);
        self.tell(if is_disguised { Rebalance::Revoked } else { Rebalance::Lost }, lost);
    }
}

impl Group {
    pub fn new(partitions: i32, is_classic: bool) -> Group {
        Group {
            is_classic,
            partitions,
            generation: 0,
            members: BTreeMap::new(),
            deadline: None,
            shuffles: false,
            names: 0,
        }
    }

    pub fn client(&self, instance: usize) -> Client {
        let place = MemberIdentity { member: String::new(), number: -1, is_classic: self.is_classic };
        let (held, changes) = Default::default();
        Client {
            instance,
            place,
            phase: Phase::Outside,
            held,
            changes,
            awaits_acknowledgement: false,
            remembers: false,
        }
    }

    /// The whole of the broker's check on a transaction's offsets. It does not ask who owns a partition.
    pub fn accepts(&self, place: &MemberIdentity) -> bool {
        place.number < 0 && (place.member.is_empty() || self.members.is_empty())
            || place.number == self.generation && self.members.contains_key(&place.member)
    }

    pub fn coverage(&self) -> Coverage {
        let assigned: usize = self.members.values().map(|member| member.assigned.partitions.len()).sum();
        match self.deadline {
            Some(_) => Coverage::Rebalancing,
            None if assigned < self.partitions as usize => Coverage::Orphans,
            None => Coverage::Whole,
        }
    }

    pub fn shuffle(&mut self, now: i64) {
        self.shuffles = true;
        self.rebalance(now);
    }

    fn rebalance(&mut self, now: i64) {
        self.deadline.get_or_insert(now + REBALANCE_TIMEOUT);
    }

    /// Leaves the client as a new one.
    pub fn leave(&mut self, client: &mut Client, now: i64) {
        if self.members.remove(&client.place.member).is_some() {
            self.rebalance(now);
        }
        *client = self.client(client.instance);
    }

    pub fn leave_to_rejoin(&mut self, client: &mut Client, now: i64, dice: &mut Dice) {
        if self.is_classic && dice.strikes(Fault::LostLeave, 2) {
            *client = Client { remembers: true, ..self.client(client.instance) };
        } else {
            self.leave(client, now);
        }
    }

    /// One exchange between a client and the coordinator. The worker has no part in it.
    pub fn heartbeat(&mut self, client: &mut Client, now: i64, dice: &mut Dice) {
        let is_free = !client.awaits_acknowledgement && client.changes.is_empty();
        if client.phase == Phase::Outside {
            if is_free && (client.held.partitions.is_empty() || dice.one_in(3)) {
                self.enter(client, now, dice);
            }
            return;
        }
        let Some(member) = self.members.get_mut(&client.place.member) else {
            if self.is_classic {
                client.place.member.clear();
            }
            return client.lose(Phase::Outside, dice);
        };
        member.heard = now;
        match client.phase {
            Phase::Joining if member.claim.is_some() => {}
            _ if member.assigned.generation != self.generation && client.place.number >= 0 => {
                client.lose(Phase::MustJoin, dice);
            }
            Phase::Joining if member.assigned.generation != self.generation => client.phase = Phase::MustJoin,
            Phase::Joining if self.deadline.is_some() => {
                dice.note(Fault::MissedAssignment);
                (client.place.number, client.phase) = (self.generation, Phase::MustJoin);
            }
            Phase::Joining => client.take(member.assigned.clone()),
            _ if is_free && (client.phase == Phase::MustJoin || self.deadline.is_some()) => {
                (member.claim, client.phase) = (Some(client.held.clone()), Phase::Joining);
                member.has_stale_claim = false;
                self.rebalance(now);
            }
            _ => {}
        }
    }

    fn enter(&mut self, client: &mut Client, now: i64, dice: &mut Dice) {
        if client.place.member.is_empty() {
            self.names += 1;
            client.place.member = format!("member-{}", self.names);
        }
        let (is_stable, has_orphans) = (self.deadline.is_none(), self.coverage() == Coverage::Orphans);
        let former =
            self.members.extract_if(.., |_, member| self.is_classic && member.instance == client.instance).next();
        let mut member = Member { instance: client.instance, heard: now, ..Member::default() };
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
                (member.claim, client.phase) = (Some(claim), Phase::Joining);
                self.rebalance(now);
            }
        }
        self.members.insert(client.place.member.clone(), member);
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
        let (quota, shuffles) = ((self.partitions as usize).div_ceil(joined.len()), std::mem::take(&mut self.shuffles));
        let mut free = Vec::new();
        for number in 0..self.partitions {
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
