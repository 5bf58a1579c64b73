//! Schema resolution: works out once how to read each of a writer's types as a reader's.

use std::collections::HashMap;
use std::sync::Arc;

use super::decimal::Places;
use super::schema::{AvroKind, AvroRecord, AvroSchema, FieldDefault, NameMatch, Type, TypeId};
use super::temporal::Temporal;
use super::wire::Size;
use crate::base::value::{Typed, Value};
use crate::format::FormatError;
use crate::format::schema::{SchemaError, SchemaResult};

/// Fields, symbols and branches compared. Two wide schemas can pair up in very many ways.
const MAX_WORK: usize = 2_000_000;

pub type StepId = usize;

/// An `Enum` has `None` for each symbol that the reader cannot take. A `Fail` says why it cannot take a whole type.
#[derive(Debug)]
pub enum ReadStep {
    Null,
    Boolean,
    Integer(Width),
    Float,
    Double,
    String,
    Bytes(Size),
    IntegerAsFloat(Width),
    IntegerAsDouble(Width),
    FloatAsDouble,
    Decimal { written: WrittenDecimal, rescaled: Option<Places> },
    Uuid,
    Duration { identity: u64 },
    Temporal { width: Width, written_unit_nanos: i64, read: Temporal },
    Enum(Box<[Option<Arc<str>>]>),
    Array { items: StepId, identity: u64 },
    Map { values: StepId, identity: u64 },
    Record(Box<RecordPlan>),
    Union(Box<[StepId]>),
    Fail(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    Int,
    Long,
}

#[derive(Clone, Copy, Debug)]
pub enum WrittenDecimal {
    Scaled(Size, usize),
    Big,
}

#[derive(Debug)]
pub struct RecordPlan {
    pub name: Arc<str>,
    pub identity: u64,
    /// These are the reader's, in its order. A slot is a position here.
    pub field_names: Vec<Arc<str>>,
    pub written: Vec<WrittenField>,
    pub defaults: Vec<DefaultedField>,
    /// It counts the reader's fields and the skipped ones.
    pub elements: usize,
}

#[derive(Debug)]
pub struct WrittenField {
    pub name: Arc<str>,
    pub step: StepId,
    /// `None` if the reader lacks it.
    pub slot: Option<usize>,
}

#[derive(Debug)]
pub struct DefaultedField {
    pub slot: usize,
    pub step: StepId,
    pub bytes: Arc<[u8]>,
}

/// The first step reads the whole datum.
pub fn compile(writer: &AvroSchema, reader: Option<&AvroSchema>) -> SchemaResult<Vec<ReadStep>> {
    let root = reader.map_or(PlanJob::Written(writer.root), |reader| PlanJob::Resolve(writer.root, reader.root));
    let reader = reader.unwrap_or(writer);
    let mut compiler = PlanCompiler { writer, reader, jobs: Vec::new(), ids: HashMap::new(), work: 0 };
    compiler.step_for(root);
    // The jobs wait in a queue, since types can chain further than the stack goes.
    let mut steps = Vec::new();
    while let Some(&job) = compiler.jobs.get(steps.len()) {
        steps.push(match job {
            PlanJob::Written(id) => compiler.as_it_is(writer, id, PlanJob::Written),
            PlanJob::Default(id) => compiler.as_it_is(reader, id, PlanJob::Default),
            PlanJob::Resolve(written, read) => compiler.resolve(written, read),
        });
        if compiler.work > MAX_WORK {
            let cause = format!("the two schemas are too large to resolve within the limit of {MAX_WORK} steps");
            return Err(SchemaError(cause));
        }
    }
    certain_failure(&steps).map_or(Ok(steps), |error| Err(SchemaError(error.to_string())))
}

/// A failure that does not depend on which branch of a union a record takes.
fn certain_failure(steps: &[ReadStep]) -> Option<FormatError> {
    let mut parents: HashMap<StepId, (StepId, Option<&str>)> = HashMap::new();
    let mut pending = vec![0];
    while let Some(mut id) = pending.pop() {
        let children = match &steps[id] {
            ReadStep::Array { items: inner, .. } | ReadStep::Map { values: inner, .. } => vec![(*inner, None)],
            ReadStep::Record(record) => record.written.iter().map(|field| (field.step, Some(&*field.name))).collect(),
            ReadStep::Fail(cause) => {
                let mut error = FormatError::new(cause);
                while let Some(&(parent, name)) = parents.get(&id) {
                    (id, error) = (parent, error.at_key(name.map_or(Value::Null, Value::String)));
                }
                return Some(error);
            }
            _ => continue,
        };
        for (child, name) in children {
            if child != 0 && !parents.contains_key(&child) {
                parents.insert(child, (id, name));
                pending.push(child);
            }
        }
    }
    None
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PlanJob {
    /// Reads one of the writer's types as it is.
    Written(TypeId),
    /// Reads one of the reader's types as it is.
    Default(TypeId),
    Resolve(TypeId, TypeId),
}

struct PlanCompiler<'s> {
    writer: &'s AvroSchema,
    reader: &'s AvroSchema,
    /// Each step has one, in the same order.
    jobs: Vec<PlanJob>,
    ids: HashMap<PlanJob, StepId>,
    work: usize,
}

impl PlanCompiler<'_> {
    fn step_for(&mut self, job: PlanJob) -> StepId {
        self.work += 1;
        *self.ids.entry(job).or_insert_with(|| {
            self.jobs.push(job);
            self.jobs.len() - 1
        })
    }

    fn as_it_is(&mut self, schema: &AvroSchema, id: TypeId, job: fn(TypeId) -> PlanJob) -> ReadStep {
        let identity = schema.identity(id);
        match schema.kind(id) {
            AvroKind::Duration => ReadStep::Duration { identity },
            AvroKind::Enum(of) => ReadStep::Enum(of.symbols.iter().cloned().map(Some).collect()),
            AvroKind::Array(items) => ReadStep::Array { items: self.step_for(job(*items)), identity },
            AvroKind::Map(values) => ReadStep::Map { values: self.step_for(job(*values)), identity },
            AvroKind::Union(union) => {
                ReadStep::Union(union.branches.iter().map(|&of| self.step_for(job(of))).collect())
            }
            AvroKind::Record(record) => {
                let mut plan = RecordPlan::empty(&schema.types[id], record, identity);
                plan.written.extend(record.fields.iter().enumerate().map(|(slot, field)| WrittenField {
                    name: field.name.clone(),
                    step: self.step_for(job(field.of)),
                    slot: Some(slot),
                }));
                ReadStep::Record(plan)
            }
            kind => scalar(kind, kind).expect("a scalar reads as itself"),
        }
    }

    fn resolve(&mut self, written_id: TypeId, read_id: TypeId) -> ReadStep {
        let (written, wanted) = (&self.writer.types[written_id], &self.reader.types[read_id]);
        let candidates = match (&written.kind, &wanted.kind) {
            (AvroKind::Union(union), _) => {
                let branches = union.branches.iter().map(|&of| self.step_for(PlanJob::Resolve(of, read_id)));
                return ReadStep::Union(branches.collect());
            }
            (_, AvroKind::Union(union)) => &union.branches[..],
            _ => &[read_id],
        };
        self.work += candidates.len();
        let types = &self.reader.types;
        let matches = candidates.iter().filter_map(|&id| Some((distance(written, &types[id])?, &types[id])));
        let Some((_, read)) = matches.min_by_key(|&(distance, _)| distance) else {
            return ReadStep::Fail(format!("it was written as {written}, which the reader's {wanted} cannot take"));
        };
        let identity = Typed::NO_IDENTITY;
        match (&written.kind, &read.kind) {
            (AvroKind::Array(from), AvroKind::Array(to)) => {
                ReadStep::Array { items: self.step_for(PlanJob::Resolve(*from, *to)), identity }
            }
            (AvroKind::Map(from), AvroKind::Map(to)) => {
                ReadStep::Map { values: self.step_for(PlanJob::Resolve(*from, *to)), identity }
            }
            (AvroKind::Record(from), AvroKind::Record(to)) => {
                self.record(from, to, RecordPlan::empty(read, to, identity))
            }
            (AvroKind::Enum(from), AvroKind::Enum(to)) => {
                self.work += from.symbols.len();
                let known = |symbol: &Arc<str>| to.positions.contains_key(symbol).then(|| symbol.clone());
                ReadStep::Enum(from.symbols.iter().map(|symbol| known(symbol).or(to.default.clone())).collect())
            }
            (from, to) => scalar(from, to).expect("`distance` found that they match"),
        }
    }

    fn record(&mut self, written: &AvroRecord, read: &AvroRecord, mut plan: Box<RecordPlan>) -> ReadStep {
        self.work += written.fields.len() + read.fields.iter().map(|field| 1 + field.aliases.len()).sum::<usize>();
        // Names are settled first, so that an alias never takes a field from its namesake.
        let mut slots: Vec<_> = written.fields.iter().map(|field| read.positions.get(&field.name).copied()).collect();
        for (slot, field) in read.fields.iter().enumerate() {
            if written.positions.contains_key(&field.name) {
                continue;
            }
            let mut aliased = field.aliases.iter().filter_map(|alias| written.positions.get(alias.as_str()));
            let cause = match (aliased.find(|&&at| slots[at].is_none()), &field.default) {
                (Some(&at), _) => {
                    slots[at] = Some(slot);
                    continue;
                }
                (None, FieldDefault::Encoded { bytes, .. }) => {
                    let step = self.step_for(PlanJob::Default(field.of));
                    plan.defaults.push(DefaultedField { slot, step, bytes: bytes.clone() });
                    continue;
                }
                (None, FieldDefault::None) => "it has no default",
                (None, FieldDefault::Wrong(cause)) => cause,
            };
            let (field, record) = (&field.name, &plan.name);
            return ReadStep::Fail(format!("the writer's schema lacks the field {field} of {record}, and {cause}"));
        }
        for (field, slot) in written.fields.iter().zip(slots) {
            let (name, job) = match slot {
                Some(slot) => (&read.fields[slot].name, PlanJob::Resolve(field.of, read.fields[slot].of)),
                None => (&field.name, PlanJob::Written(field.of)),
            };
            plan.elements += usize::from(slot.is_none());
            plan.written.push(WrittenField { name: name.clone(), step: self.step_for(job), slot });
        }
        ReadStep::Record(plan)
    }
}

impl RecordPlan {
    fn empty(of: &Type, record: &AvroRecord, identity: u64) -> Box<Self> {
        Box::new(RecordPlan {
            name: of.name.as_ref().map(|name| name.full.clone()).unwrap_or_default(),
            identity,
            field_names: record.fields.iter().map(|field| field.name.clone()).collect(),
            written: Vec::new(),
            defaults: Vec::new(),
            elements: record.fields.len(),
        })
    }
}

/// How far apart two types are, if they match at all: by name, then by whether it takes a promotion.
fn distance(written: &Type, read: &Type) -> Option<(NameMatch, bool)> {
    let names = match (&written.name, &read.name) {
        (Some(written), Some(read)) => read.answers_to(&written.full)?,
        (None, None) => NameMatch::Full,
        _ => return None,
    };
    let promoted = match (&written.kind, &read.kind) {
        (AvroKind::Array(_), AvroKind::Array(_))
        | (AvroKind::Map(_), AvroKind::Map(_))
        | (AvroKind::Record(_), AvroKind::Record(_))
        | (AvroKind::Enum(_), AvroKind::Enum(_)) => false,
        (from, to) => {
            scalar(from, to)?;
            match (width_of(from), from.size()) {
                (None, None) => std::mem::discriminant(from) != std::mem::discriminant(to),
                underneath => underneath != (width_of(to), to.size()),
            }
        }
    };
    Some((names, promoted))
}

/// Only a type that is an integer underneath has a width.
fn width_of(kind: &AvroKind) -> Option<Width> {
    match kind {
        AvroKind::Int => Some(Width::Int),
        AvroKind::Temporal(temporal) if temporal.is_int() => Some(Width::Int),
        AvroKind::Long | AvroKind::Temporal(_) => Some(Width::Long),
        _ => None,
    }
}

fn scalar(written: &AvroKind, read: &AvroKind) -> Option<ReadStep> {
    if let Some(width) = width_of(written) {
        return integer(written, width, read);
    }
    Some(match (written, read) {
        (AvroKind::Null, AvroKind::Null) => ReadStep::Null,
        (AvroKind::Boolean, AvroKind::Boolean) => ReadStep::Boolean,
        (AvroKind::Float, AvroKind::Float) => ReadStep::Float,
        (AvroKind::Float, AvroKind::Double) => ReadStep::FloatAsDouble,
        (AvroKind::Double, AvroKind::Double) => ReadStep::Double,
        (AvroKind::String | AvroKind::Bytes(Size::Prefixed), AvroKind::String) => ReadStep::String,
        (AvroKind::String, AvroKind::Bytes(Size::Prefixed)) => ReadStep::Bytes(Size::Prefixed),
        _ if written.size()? != read.size()? => return None,
        (_, AvroKind::Bytes(size)) => ReadStep::Bytes(*size),
        (AvroKind::Uuid | AvroKind::Bytes(_), AvroKind::Uuid) => ReadStep::Uuid,
        (AvroKind::Duration | AvroKind::Bytes(_), AvroKind::Duration) => {
            ReadStep::Duration { identity: Typed::NO_IDENTITY }
        }
        _ => {
            // Plain bytes state no scale, so they never become a decimal.
            let places = |kind: &AvroKind| match *kind {
                AvroKind::Decimal(_, places) => Some(Some(places)),
                AvroKind::BigDecimal => Some(None),
                _ => None,
            };
            let (from, to, size) = (places(written)?, places(read)?, written.size()?);
            let written = from.map_or(WrittenDecimal::Big, |places| WrittenDecimal::Scaled(size, places.scale));
            ReadStep::Decimal { written, rescaled: to.filter(|_| to != from) }
        }
    })
}

fn integer(written: &AvroKind, width: Width, read: &AvroKind) -> Option<ReadStep> {
    Some(match (written, read) {
        (_, AvroKind::Float) => ReadStep::IntegerAsFloat(width),
        (_, AvroKind::Double) => ReadStep::IntegerAsDouble(width),
        _ if width > width_of(read)? => return None,
        (AvroKind::Temporal(from), AvroKind::Temporal(to)) if from.meaning != to.meaning => return None,
        (AvroKind::Temporal(from), &AvroKind::Temporal(read)) => {
            ReadStep::Temporal { width, written_unit_nanos: from.unit_nanos, read }
        }
        (_, &AvroKind::Temporal(read)) => ReadStep::Temporal { width, written_unit_nanos: read.unit_nanos, read },
        _ => ReadStep::Integer(width),
    })
}
