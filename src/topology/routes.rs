//! A stage's `to`.

use super::keys;
use crate::plan::read::pieces::{self, Piece};
use crate::plan::read::{Fields, Node, StageBuilder, YamlReader, condition, embedded, every};
use crate::plan::{Route, Target, TopicPart};

/// Each has codecs of its own, and a place in every producer.
const MAX_ALLOWED: usize = 1000;

pub fn read(reader: &mut YamlReader<'_>, builder: &mut StageBuilder, node: &Node) -> Vec<Route> {
    let (mut routes, mut all_taken) = (Vec::new(), false);
    for item in reader.one_or_more(node) {
        let Some(fields) = reader.section_or("topic", item, &keys::ROUTE) else { continue };
        if all_taken {
            let fix = "give the route before it a `when`; to write a record to both topics, use an `emit` step";
            reader.note(item, "no record reaches this route: the first that matches takes it", fix);
        }
        all_taken |= fields.get("when").is_none() && item.entry_count() <= fields.0.len();
        let when = fields.get("when").and_then(|node| condition(reader, &mut builder.scope, node));
        let topics = match fields.get("topic").filter(|node| pieces::has_expression(node)) {
            Some(topic) => computed(reader, builder, topic, &fields),
            None => {
                let fix = "remove it, or put an expression in the topic's name, as in `orders.{value.country}`";
                fields.get("allow").into_iter().for_each(|node| reader.note(node, "the topic is not computed", fix));
                builder.target(reader, &fields, [None, None]).map(|target| (vec![target], Vec::new()))
            }
        };
        routes.extend(topics.map(|(targets, computed)| Route { when, targets, computed }));
    }
    routes
}

fn computed(
    reader: &mut YamlReader<'_>,
    builder: &mut StageBuilder,
    node: &Node,
    fields: &Fields<'_>,
) -> Option<(Vec<Target>, Vec<TopicPart>)> {
    let pieces = pieces::split(reader, node, "topic", |_| "remove it".into())?;
    let parts = every(pieces.iter().map(|piece| match piece {
        Piece::Text(text) | Piece::Unknown(text) => Some(TopicPart::Text(text.clone())),
        Piece::Expression(span) => embedded(reader, &mut builder.scope, node, span.clone()).map(TopicPart::Expression),
    }));
    let Some(allow) = fields.get("allow") else {
        return reader.refuse(node, "a computed topic needs `allow`", "list there the topics that it may name");
    };
    let listed = reader.one_or_more(allow);
    if listed.len() > MAX_ALLOWED {
        return reader.refuse(allow, format!("`allow` has over {MAX_ALLOWED} topics"), "write to fewer topics");
    }
    let mut allowed = every(listed.iter().map(|node| Some((node, reader.topic(node)?))))?;
    allowed.sort_by(|(_, one), (_, other)| one.cmp(other));
    allowed.dedup_by(|(_, one), (_, other)| one == other);
    for (node, topic) in allowed.iter().filter(|(_, topic)| !may_spell(&pieces, topic)) {
        reader.note(node, format!("the route's `topic` can never be `{topic}`"), "write the topic's whole name");
    }
    // A mistake in the route's other keys would be repeated for each.
    let (noted, mut targets) = (reader.mistakes.len(), Vec::new());
    for topic in allowed {
        targets.push(
            builder.target_of(reader, Some(topic), fields, [None, None]).filter(|_| reader.mistakes.len() == noted)?,
        );
    }
    Some((targets, parts?))
}

/// Whether the name has the text that stands before the first expression and after the last.
fn may_spell(pieces: &[Piece], topic: &str) -> bool {
    let [start, end] =
        [pieces.first(), pieces.last()].map(|it| if let Some(Piece::Text(text)) = it { text } else { "" });
    topic.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
}
