//! The `lookup` step.

use std::sync::Arc;

use super::{keys, new_name};
use crate::plan::{Lookup, OnMissing};
use crate::store::table::Table;
use crate::topology::expressions::template;
use crate::topology::reader::YamlReader;
use crate::topology::stage::StageBuilder;
use crate::topology::yaml::Node;
use crate::topology::{LatestSchemas, shapes};

pub fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Lookup> {
    let fields = reader.section(body, &keys::LOOKUP)?;
    let table = fields.get("table").and_then(|node| {
        let table = reader.one_of(node, "tables", &reader.tables.clone())?;
        place_of(reader, stage, node, table)
    });
    let key = fields.get("key").map(|node| template(reader, &mut stage.scope, node));
    let missing = fields.get("missing").map_or(Some(OnMissing::DeadLetter), |node| missing(reader, stage, node));
    let into = stage.scope.declare(new_name(reader, fields.get("into")?)?);
    let table = table?;
    // Only by the file's own schema: rows are old, and may have fields that their subject's latest lacks.
    stage.scope.set_shape(into, shapes::of_codec(&stage.tables[table].codecs.value, &LatestSchemas::new()));
    Some(Lookup { table, key: key.map_or(Some(None), |key| key.map(Some))?, into, missing: missing? })
}

/// Among the stage's tables, which it joins. A worker can read a topic for one purpose only.
fn place_of(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node, table: Arc<Table>) -> Option<usize> {
    let topic = &table.topic;
    if stage.sources.contains(topic) {
        let fix = "look it up in a stage that reads another topic";
        return reader.refuse(node, format!("`{topic}` is both this table and the stage's source"), fix);
    }
    match stage.tables.iter().enumerate().find(|(_, known)| known.topic == *topic) {
        Some((at, known)) if known.name == table.name => Some(at),
        Some((_, known)) => {
            let message = format!("the tables `{}` and `{}` are both `{topic}`", known.name, table.name);
            reader.refuse(node, message, "use one of them for all of this stage's lookups")
        }
        None => {
            stage.tables.push(table);
            Some(stage.tables.len() - 1)
        }
    }
}

fn missing(reader: &mut YamlReader<'_>, stage: &StageBuilder, node: &Node) -> Option<OnMissing> {
    match if node.scalar() == Some("~") { OnMissing::Null } else { reader.choice(node, &keys::ON_MISSING)? } {
        OnMissing::Retry if !stage.has_tiers => {
            let fix = "add `on_error.retry` with the delays after which to look again, such as `[5s, 1m]`";
            reader.refuse(node, "`missing: retry` needs retry tiers, and the stage has none", fix)
        }
        chosen => Some(chosen),
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::{Action, OnMissing};
    use crate::topology::tests::{assert_one_mistake, load};

    /// A stage with these steps and further keys, and then further stages.
    fn file(steps: &str, keys: &str, stages: &str) -> String {
        format!(
            "name: t\ntables: {{users: {{topic: people}}, again: people, own: in, notes: {{topic: n, format: text}}}}
stages:\n  s: {{from: in, to: out, steps: [{steps}], {keys}}}\n  {stages}"
        )
    }

    const USERS: &str = "lookup: {table: users, into: user}";

    #[test]
    fn missing_is_read_in_each_spelling_and_a_table_is_listed_once() {
        let (dead_letter, null, retry) = (OnMissing::DeadLetter, OnMissing::Null, OnMissing::Retry);
        for (word, meant) in
            [("Dead_Letter", dead_letter), ("null", null), ("'null'", null), ("~", null), ("retry", retry)]
        {
            let steps = format!("{USERS}, lookup: {{table: users, key: user.boss, into: boss, missing: {word}}}");
            let stage = load(&file(&steps, "on_error: {retry: 1s}", "")).unwrap().stages.remove(0);
            let choices = stage.steps.iter().map(|step| match &step.action {
                Action::Lookup(lookup) => (lookup.table, lookup.missing),
                other => panic!("{other:?}"),
            });
            assert_eq!((Vec::from_iter(choices), stage.tables.len()), (vec![(0, dead_letter), (0, meant)], 1));
        }
    }

    #[test]
    fn each_mistake_is_named_once() {
        for (steps, words) in [
            ("lookup: {table: usres, into: user}, filter: user.ok", "did you mean `users`?"),
            ("lookup: {table: users}", "needs `into`"),
            ("lookup: {table: users, into: value}", "`value` is taken"),
            ("lookup: {table: users, key: user.id, into: user}", "unknown name `user`"),
            ("lookup: {table: users, into: user, missing: retry}", "add `on_error.retry`"),
            ("lookup: {table: users, into: user, missing: skip}", "`dead_letter`, `null`, `retry`"),
            ("lookup: {table: own, into: user}", "both this table and the stage's source"),
            (&format!("{USERS}, lookup: {{table: again, into: twin}}"), "are both `people`"),
        ] {
            assert_one_mistake(&file(steps, "", ""), &[words]);
        }
        let avro = file(USERS, "", "").replace("format: text", "key_format: avro");
        assert_one_mistake(&avro, &["needs a schema registry"]);
        let tier = file(USERS, "on_error: {retry: {delay: 1s, topic: people}}", "");
        assert_one_mistake(&tier, &["as it is a table of stage `s`"]);
    }

    #[test]
    fn a_stage_follows_the_writer_of_its_table_and_may_not_feed_it() {
        let plan = load(&file(USERS, "", "writer: {from: raw, to: people}")).unwrap();
        assert_eq!(Vec::from_iter(plan.stages().map(|stage| &stage.name)), ["writer", "s"]);
        let words = ["stage `s` looks up `users`, which its own records lead to"];
        assert_one_mistake(&file(USERS, "", "writer: {from: out, to: people}"), &words);
        assert_one_mistake(&file(&format!("{USERS}, emit: {{topic: people}}"), "", ""), &words);
    }
}
