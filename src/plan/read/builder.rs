//! A stage while it is being read.

use std::sync::Arc;

use super::{Fields, Node, YamlReader, codecs, expression, shapes};
use crate::base::value::shape::Shape;
use crate::expr::{Program, Scope, Slot};
use crate::format::codec::{Codecs, Side};
use crate::plan::{Names, Output, StageStep, Step, Target};
use crate::store::objects::ObjectStore;
use crate::store::table::Table;

/// What a stage's steps and routes add to while they are read.
pub struct StageBuilder {
    pub scope: Scope,
    pub key: Slot,
    pub value: Slot,
    pub has_event_id: bool,
    /// The steps that have been read so far.
    pub steps: Vec<StageStep>,
    /// The plain text of each of them.
    pub step_texts: Vec<String>,
    /// The ids that those steps have taken, each with its step's kind.
    pub ids: Vec<(&'static str, String)>,
    /// The tables that those steps read.
    pub tables: Vec<Arc<Table>>,
    /// The names of its source topics.
    pub sources: Vec<String>,
    pub has_tiers: bool,
    pub source: Codecs,

    /// The key and the value come in with these shapes.
    pub source_shapes: [Shape; 2],
    /// The last of the names that every expression sees.
    pub meta: Slot,
    /// This many steps have put results in the record's place, whose value is then no longer of the source's schema.
    pub restarts: usize,
    pub outputs: Vec<String>,
    pub stores: Vec<Arc<ObjectStore>>,
    /// There is one for each of its joins, in order.
    pub other_sides: Vec<OtherSide>,
}

/// The `with` of a join. The topology makes a part of it.
pub struct OtherSide {
    pub node: Node,
    pub fields: Vec<(&'static str, Node)>,
    pub codecs: Codecs,
    pub event_id: Option<Program>,
    pub names: Names,
    pub step: StageStep,
    /// The step leaves each record's event time here.
    pub time: Slot,
}

impl StageBuilder {
    /// `own` has the shapes of the key and the value that an `emit` builds itself.
    pub fn target(
        &mut self,
        reader: &mut YamlReader<'_>,
        fields: &Fields<'_>,
        own: [Option<Shape>; 2],
    ) -> Option<Target> {
        let topic = fields.get("topic").and_then(|node| Some((node, reader.topic(node)?)));
        self.target_of(reader, topic, fields, own)
    }

    /// The same, with a `topic` that has been read already.
    pub fn target_of(
        &mut self,
        reader: &mut YamlReader<'_>,
        topic: Option<(&Node, String)>,
        fields: &Fields<'_>,
        own: [Option<Shape>; 2],
    ) -> Option<Target> {
        let codecs = codecs::target(reader, fields, &self.source, topic.as_ref().map_or("", |(_, topic)| topic));
        let (node, topic) = topic?;
        for (side, own) in own.into_iter().enumerate() {
            let (codec, source) = (codecs.both()[side], self.source.both()[side]);
            let carried = codec.carries_schema()
                && codec.layout == source.layout
                && own.is_none()
                && !(self.restarts > 0 && codec.side == Side::Value);
            let schema =
                if carried { self.source_shapes[side].clone() } else { shapes::of_codec(codec, reader.latest) };
            let written = own.unwrap_or_else(|| self.scope.shape([self.key, self.value][side]).clone());
            shapes::check_output(reader, node, &written, &schema, codec);
        }
        let claim_check = fields.get("claim_check").and_then(|node| reader.claim_check(node));
        let is_new = |store: &&Arc<ObjectStore>| self.stores.iter().all(|known| known.name != store.name);
        self.stores.extend(claim_check.as_ref().map(|it| &it.store).filter(is_new).cloned());
        Some(Target { output: self.output(reader, node, topic), codecs, claim_check })
    }

    /// Reads a join's other side. While `read` runs, expressions and targets are of that side's records. It returns the
    /// side's one step, and the slot for the event time.
    pub fn other_side(
        &mut self,
        reader: &mut YamlReader<'_>,
        node: &Node,
        with: &Fields<'_>,
        read: impl FnOnce(&mut YamlReader<'_>, &mut StageBuilder) -> (Box<dyn Step>, Slot),
    ) {
        let mut codecs = codecs::source(reader, with);
        let topic = with.get("topic").or(with.get("topics")).and_then(Node::scalar).unwrap_or_default();
        let mut shapes =
            codecs.both().map(|it| shapes::of_codec(&it.with(|it| it.topic = topic.into()), reader.latest));
        let (mut scope, [value, key, headers, meta]) = incoming_scope(reader, &codecs, &shapes);
        let mut restarts = 0;
        let mut swap = |stage: &mut StageBuilder| {
            std::mem::swap(&mut stage.scope, &mut scope);
            std::mem::swap(&mut stage.source, &mut codecs);
            std::mem::swap(&mut stage.source_shapes, &mut shapes);
            std::mem::swap(&mut stage.restarts, &mut restarts);
        };
        swap(self);
        let event_id = with.get("event_id").and_then(|node| expression(reader, &mut self.scope, node));
        let (step, time) = read(reader, self);
        swap(self);

        let if_read = |slot| scope.is_read(slot).then_some(slot);
        let names =
            Names { value, key, headers: if_read(headers), meta: if_read(meta), slot_count: scope.slot_count() };
        let step = StageStep {
            kind: "with",
            label: format!("steps[{}].join.with", self.steps.len()),
            fingerprint: None,
            changes: step.needs().changes,
            is_record_only: true,
            state_prefix: None,
            reads: scope.reads,
            value_reads: scope.projection,
            names: Vec::new(),
            is_restart: false,
            step: step.into(),
        };
        let fields = with.0.iter().map(|(name, node)| (*name, Node::clone(node))).collect();
        self.other_sides.push(OtherSide { node: node.clone(), fields, codecs, event_id, names, step, time });
    }

    /// From here on the value has this shape, and nothing that earlier steps have named is there.
    pub fn restart_with(&mut self, shape: Shape) {
        self.scope.hide_after(self.meta);
        self.scope.set_shape(self.value, shape);
        self.restarts += 1;
    }

    /// Adds a table to the stage's, and returns its place there. A worker can read a topic for one purpose only.
    pub fn table(&mut self, reader: &mut YamlReader<'_>, node: &Node, table: Arc<Table>) -> Option<usize> {
        let topic = &table.topic;
        if self.sources.contains(topic) {
            let fix = "look it up in a stage that reads another topic";
            return reader.refuse(node, format!("`{topic}` is both this table and the stage's source"), fix);
        }
        match self.tables.iter().enumerate().find(|(_, known)| known.topic == *topic) {
            Some((at, known)) if known.name == table.name => Some(at),
            Some((_, known)) => {
                let message = format!("the tables `{}` and `{}` are both `{topic}`", known.name, table.name);
                reader.refuse(node, message, "use one of them for all of this stage's lookups")
            }
            None => {
                self.tables.push(table);
                Some(self.tables.len() - 1)
            }
        }
    }

    /// Reads what tells a step from the earlier ones of its `kind`: its `key`, or else its number among them.
    pub fn step_id(
        &mut self,
        reader: &mut YamlReader<'_>,
        kind: &'static str,
        key: &str,
        fields: &Fields<'_>,
        body: &Node,
    ) -> String {
        let (given, number) = (fields.get(key), self.ids.iter().filter(|(own, _)| *own == kind).count() + 1);
        let id = given.and_then(|node| reader.name(node)).unwrap_or_else(|| number.to_string());
        if self.ids.contains(&(kind, id.clone())) {
            let fix = format!("give each its own `{key}`; one without goes by its number among the `{kind}` steps");
            reader.note(given.unwrap_or(body), format!("two `{kind}` steps have the {key} `{id}`"), fix);
        }
        self.ids.push((kind, id.clone()));
        id
    }

    pub fn output(&mut self, reader: &mut YamlReader<'_>, node: &Node, topic: String) -> Output {
        let output = Output(self.outputs.iter().position(|known| *known == topic).unwrap_or(self.outputs.len()));
        if output == Output::CONTROL {
            reader.note(node, format!("`{topic}` is the topology's control topic"), "write to another topic");
        } else if output.0 == self.outputs.len() {
            self.outputs.push(topic);
        }
        output
    }
}

/// A scope that holds the record as it comes in, with the slots of `value`, `key`, `headers` and `meta`.
pub fn incoming_scope(
    reader: &YamlReader<'_>,
    codecs: &Codecs,
    [key_shape, value_shape]: &[Shape; 2],
) -> (Scope, [Slot; 4]) {
    let mut scope = Scope::new(Arc::clone(&reader.env));
    let [value, key, headers] = ["value", "key", "headers"].map(|name| scope.declare(name));
    let meta = scope.declare_with_fields("meta", &Names::META_FIELDS);
    scope.projected = Some(value);
    scope.set_shape(key, key_shape.clone());
    scope.set_shape(value, value_shape.clone());
    scope.patterns = reader.patterns.clone();
    scope.schemas_vary = codecs.value.reader.is_none();
    (scope, [value, key, headers, meta])
}
