//! What object stores and tables of marks would remember, so that no case has to script it.

use std::collections::HashMap;

use crate::app::cases::KnownCall;
use crate::ops::inspect::OwnedRecord;
use crate::plan::{CallRequest, CallResponse, ObjectRequest, Reply, Stage};

#[derive(Default)]
pub struct FakeServices {
    /// Objects are found by their checksum.
    objects: HashMap<[u8; 32], Vec<u8>>,
    /// Marks are found by stage, step and id.
    marks: HashMap<(String, usize, String), CallResponse>,
}

impl FakeServices {
    /// Returns `None` if it is for the script to answer.
    pub fn reply(&mut self, stage: &Stage, request: &CallRequest) -> Option<Reply> {
        let body = match request.ask.downcast_ref() {
            Some(ObjectRequest { claim, value: Some(value) }) => {
                self.objects.insert(claim.sha256, value.to_vec());
                Vec::new()
            }
            Some(ObjectRequest { claim, .. }) => self.objects.get(&claim.sha256)?.clone(),
            None => self.marks.get(&mark(stage, request)?)?.body.clone(),
        };
        Some(Reply::of(Ok::<_, Reply>(body)))
    }

    pub fn note(&mut self, stage: &Stage, request: &CallRequest, reply: &Reply) {
        if let (Some(mark), Reply::Answered(answer)) = (mark(stage, request), reply) {
            self.marks.insert(mark, answer.clone());
        }
    }

    /// Puts the record's object in the place of a reference.
    pub fn whole(&self, mut record: OwnedRecord) -> OwnedRecord {
        if let Some(object) = record.claim().and_then(|claim| self.objects.get(&claim.sha256)) {
            record.redeem(object.clone());
        }
        record
    }
}

fn mark(stage: &Stage, request: &CallRequest) -> Option<(String, usize, String)> {
    match KnownCall::of(stage, request) {
        KnownCall::Sql(postgres, work) if postgres.needs_marks() => {
            Some((stage.id.clone(), request.step, work.id.clone()))
        }
        _ => None,
    }
}
