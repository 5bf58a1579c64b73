//! What object stores and tables of marks would remember, so that no case has to script it.

use std::collections::HashMap;

use crate::call::{Ask, CallRequest, HttpResponse, Reply};
use crate::ops::inspect::OwnedRecord;
use crate::plan::{Callee, Stage};

#[derive(Default)]
pub struct FakeServices {
    /// By checksum.
    objects: HashMap<[u8; 32], Vec<u8>>,
    /// By stage, step and id.
    marks: HashMap<(String, usize, String), HttpResponse>,
}

impl FakeServices {
    /// `None` if it is for the script to answer.
    pub fn reply(&mut self, stage: &Stage, request: &CallRequest) -> Option<Reply> {
        let body = match &request.ask {
            Ask::Store(claim, value) => {
                self.objects.insert(claim.sha256, value.to_vec());
                Vec::new()
            }
            Ask::Fetch(claim) => self.objects.get(&claim.sha256)?.clone(),
            _ => self.marks.get(&mark(stage, request)?)?.body.clone(),
        };
        Some(Reply::of(Ok::<_, Reply>(body)))
    }

    pub fn note(&mut self, stage: &Stage, request: &CallRequest, reply: &Reply) {
        if let (Some(mark), Reply::Answered(answer)) = (mark(stage, request), reply) {
            self.marks.insert(mark, answer.clone());
        }
    }

    /// With its object in the place of a reference.
    pub fn whole(&self, mut record: OwnedRecord) -> OwnedRecord {
        if let Some(object) = record.claim().and_then(|claim| self.objects.get(&claim.sha256)) {
            record.redeem(object.clone());
        }
        record
    }
}

fn mark(stage: &Stage, CallRequest { step, ask }: &CallRequest) -> Option<(String, usize, String)> {
    match (stage.callee(*step), ask) {
        (Callee::Postgres(postgres), Ask::Sql(work)) if postgres.needs_marks() => {
            Some((stage.name.clone(), *step, work.id.clone()))
        }
        _ => None,
    }
}
