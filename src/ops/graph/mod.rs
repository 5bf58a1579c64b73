//! A topology as nodes and edges, for `onceflow graph` and the console. It holds no secrets.

mod drawing;

use serde::Serialize;

pub use drawing::{Dot, Mermaid};

use crate::plan::{Plan, Stage};

#[derive(Debug, Default, Serialize)]
pub struct Graph {
    pub nodes: Vec<GraphNode>,
    pub edges: Vec<Edge>,
}

#[derive(Debug, Serialize)]
pub struct GraphNode {
    /// `stage:`, `service:` or, for a topic of any kind, `topic:`, and then the label.
    pub id: String,
    pub kind: NodeKind,
    pub label: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeKind {
    Topic,
    Stage,
    Retry,
    DeadLetters,
    Service,
    Repartition,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub kind: EdgeKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum EdgeKind {
    Read,
    Lookup,
    Write,
    Retry,
    DeadLetter,
    Compensate,
    Call,
    Repartition,
}

/// Leaves out the topics that only keep a stage's books, such as changelogs. The parts of a stage share its node.
pub fn of(plan: &Plan) -> Graph {
    let mut graph = Graph::default();
    for stage in plan.stages() {
        let id = graph.add_flow(stage);
        graph.add_routes(plan, stage, &id);
        graph.add_failures(stage, &id);
    }
    graph
}

impl Graph {
    /// Returns the stage's id.
    fn add_flow(&mut self, stage: &Stage) -> String {
        let sources = match &stage.source.outbox {
            Some(outbox) => {
                vec![self.node(NodeKind::Service, &format!("{}: {}", outbox.database.name, outbox.table.name))]
            }
            None => Vec::from_iter(stage.source.topics.iter().map(|it| self.node(NodeKind::Topic, &it.name))),
        };
        let id = self.node(NodeKind::Stage, &stage.name);
        for source in sources {
            self.edge(&source, &id, EdgeKind::Read, stage.side_of.map(|_| "join"));
        }
        for table in &stage.tables {
            let topic = self.node(NodeKind::Topic, &table.topic);
            self.edge(&topic, &id, EdgeKind::Lookup, Some("lookup"));
        }
        for (at, service) in stage.calls().filter(|(_, service)| !service.sees_only_failures()) {
            let (name, label) = service.describe(stage, at);
            let service = self.node(NodeKind::Service, &name);
            self.edge(&id, &service, EdgeKind::Call, Some(label));
        }
        for written in stage.needs().flat_map(|needs| needs.targets) {
            let topic = self.node(NodeKind::Topic, stage.topic(written.target.output));
            self.edge(&id, &topic, EdgeKind::Write, Some(written.label));
        }
        for target in stage.route_targets() {
            let topic = self.node(NodeKind::Topic, stage.topic(target.output));
            self.edge(&id, &topic, EdgeKind::Write, None);
        }
        if let Some(forward) = &stage.forward {
            let topic = self.node(NodeKind::Repartition, stage.topic(forward.output));
            self.edge(&id, &topic, EdgeKind::Repartition, Some("repartition"));
        }
        id
    }

    /// The topics that an outbox's rows may name, as far as the file reads them.
    fn add_routes(&mut self, plan: &Plan, stage: &Stage, id: &str) {
        let Some(prefix) = stage.source.outbox.as_ref().and_then(|outbox| outbox.topic_prefix.as_ref()) else { return };
        let read = plan.stages().flat_map(Stage::inputs).map(|(topic, _)| topic.to_owned());
        let mut topics = Vec::from_iter(read.filter(|topic| topic.starts_with(prefix)));
        topics.extend(topics.is_empty().then(|| format!("{prefix}*")));
        for topic in topics {
            let topic = self.node(NodeKind::Topic, &topic);
            self.edge(id, &topic, EdgeKind::Write, None);
        }
    }

    fn add_failures(&mut self, stage: &Stage, id: &str) {
        for source in &stage.source.topics {
            for (&tier, &delay) in source.tiers.iter().zip(&stage.retry.delays) {
                let topic = self.node(NodeKind::Retry, stage.topic(tier));
                self.edge(id, &topic, EdgeKind::Retry, Some(&humantime::format_duration(delay).to_string()));
                self.edge(&topic, id, EdgeKind::Read, None);
            }
            let dead_letters = self.node(NodeKind::DeadLetters, stage.topic(source.dead_letters));
            self.edge(id, &dead_letters, EdgeKind::DeadLetter, None);
        }
        if let Some(compensation) = &stage.compensation {
            let topic = self.node(NodeKind::Topic, stage.topic(compensation.target.output));
            self.edge(id, &topic, EdgeKind::Compensate, Some("compensate"));
        }
    }

    /// Adds it unless it is there, and returns its id.
    fn node(&mut self, kind: NodeKind, label: &str) -> String {
        let id = match kind {
            NodeKind::Stage => format!("stage:{label}"),
            NodeKind::Service => format!("service:{label}"),
            NodeKind::Topic | NodeKind::Retry | NodeKind::DeadLetters | NodeKind::Repartition => {
                format!("topic:{label}")
            }
        };
        match self.nodes.iter_mut().find(|node| node.id == id) {
            // One stage's dead letters may be another's source or target.
            Some(node) if node.kind == NodeKind::Topic => node.kind = kind,
            Some(_) => {}
            None => self.nodes.push(GraphNode { id: id.clone(), kind, label: label.to_owned() }),
        }
        id
    }

    fn edge(&mut self, from: &str, to: &str, kind: EdgeKind, label: Option<&str>) {
        let edge = Edge { from: from.to_owned(), to: to.to_owned(), kind, label: label.map(str::to_owned) };
        if !self.edges.contains(&edge) {
            self.edges.push(edge);
        }
    }
}
