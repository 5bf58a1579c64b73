//! `let`, which names values for later steps.

use crate::steps::prelude::*;

pub static LET: StepKind =
    StepKind::new("let", KeyShape::ByName(&KeyShape::Template), "Names values for later steps", read);

#[derive(Debug)]
struct Let(Vec<(Slot, Template)>);

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let scope = &mut stage.scope;
    let names = reader.filled_mapping(body, "name").iter().map(|(key, value)| {
        let env_reads = scope.env_reads;
        let value = template(reader, scope, value);
        // Declared even if its expression is wrong, or every use would be reported too.
        let slot = scope.declare(reader.new_name(key)?);
        let value = value?;
        scope.set_shape(slot, shapes::of_template(&value));
        scope.set_from_env(slot, scope.env_reads > env_reads);
        Some((slot, value))
    });
    Some(Box::new(Let(every(names)?)))
}

impl Step for Let {
    fn needs(&self) -> Needs<'_> {
        Needs::using(ValueUse::Leaves)
    }

    fn apply<'a>(&'a self, _: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let frame = cx.frame();
        for (slot, template) in &self.0 {
            let value = template.build(frame)?;
            frame.set(*slot, value);
        }
        Ok(Flow::On)
    }

    fn on_tombstone<'a>(&'a self, it: &mut Deletion<'a>, cx: &mut dyn StepContext<'a>) -> Result<Option<bool>, Fault> {
        let frame = cx.frame();
        for (slot, template) in &self.0 {
            match template
                .is_covered(&it.known)
                .and_then(|is_covered| is_covered.then(|| template.build(frame)).transpose())
            {
                Ok(Some(value)) => {
                    frame.set(*slot, value);
                    it.known.add(*slot);
                }
                Ok(None) => {}
                Err(error) => it.known.add_failure(*slot, &error),
            }
        }
        Ok(Some(true))
    }
}
