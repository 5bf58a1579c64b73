//! The steps that a stage has had. Marks, idempotency keys and state go under a step's id, which by default is its
//! number, so an edit must not hand that to another step.

use crate::plan::{Fingerprint, PlacedStep, Stage};
use crate::stored::control::KnownStep;

impl KnownStep {
    pub fn resembles(&self, step: &Fingerprint) -> bool {
        self.kind == step.kind && self.hashes[1] == step.hashes[1]
    }
}

/// The steps to remember from now on, or else what each step that would get a wrong id must be given.
pub fn follow(known: &[KnownStep], stage: &Stage) -> Result<Vec<KnownStep>, Vec<String>> {
    let steps = Vec::from_iter(stage.whole.steps.iter().map(|it| (&it.step.label, &it.fingerprint)));
    let pasts = recognise(known, &Vec::from_iter(steps.iter().map(|(_, step)| *step)));
    let (right, wrong): (Vec<_>, Vec<_>) = steps.iter().zip(pasts).partition(|((_, step), past)| match past {
        // An id that is written down is the user's word.
        _ if step.is_id_written => true,
        EarlierStep::Was(id) => *id == step.id,
        EarlierStep::New => !known.iter().any(|old| old.kind == step.kind && old.id == step.id),
        EarlierStep::OneOf(_) => false,
    });
    let is_free = |id: &String| known.iter().all(|old| old.id != *id) && right.iter().all(|((_, it), _)| it.id != *id);
    let mut free = (1_u32..).map(|number| number.to_string()).filter(is_free);
    let needs = Vec::from_iter(wrong.into_iter().map(|((label, step), past)| {
        let (key, mut fresh) = (step.id_key, || free.next().expect("there are more numbers than steps"));
        match past {
            EarlierStep::Was(id) => format!("`{key}: {id}` on {label}"),
            EarlierStep::New => format!("`{key}: {}` on {label}, which is new", fresh()),
            EarlierStep::OneOf(ids) => {
                let ids = ids.join(" or ");
                format!("on {label} the `{key}` that it had ({ids}), or `{key}: {}` if it is new", fresh())
            }
        }
    }));
    if !needs.is_empty() {
        return Err(needs);
    }
    let present = stage.whole.steps.iter().map(|PlacedStep { fingerprint: step, part, .. }| KnownStep {
        kind: step.kind.to_owned(),
        id: step.id.clone(),
        hashes: step.hashes.clone(),
        removed: false,
        part: *part,
    });
    let gone = known.iter().filter(|old| !steps.iter().any(|(_, step)| old.kind == step.kind && old.id == step.id));
    Ok(present.chain(gone.map(|old| KnownStep { removed: true, ..old.clone() })).collect())
}

/// A step's id before the edit.
enum EarlierStep<'k> {
    Was(&'k str),
    New,
    /// Steps were edited and others added or removed at once, so it may also be new.
    OneOf(Vec<&'k str>),
}

fn recognise<'k>(known: &'k [KnownStep], steps: &[&Fingerprint]) -> Vec<EarlierStep<'k>> {
    // The surest sign comes first. One counts only where it pairs a single old step with a single new one.
    let signs: [fn(&KnownStep, &Fingerprint) -> bool; 6] = [
        |old, new| old.hashes[0] == new.hashes[0] && old.id == new.id,
        |old, new| old.hashes[0] == new.hashes[0] && !old.removed,
        |old, new| new.is_id_written && old.id == new.id,
        |old, new| old.hashes[1] == new.hashes[1] && !old.removed,
        |old, new| old.hashes[0] == new.hashes[0],
        |old, new| old.hashes[1] == new.hashes[1] && old.id == new.id && old.removed,
    ];
    let (mut olds, mut news) = (Vec::from_iter(known), Vec::from_iter(steps.iter().copied().enumerate()));
    let mut pasts = Vec::from_iter(steps.iter().map(|_| EarlierStep::New));
    for sign in signs {
        let fits = |old: &KnownStep, new: &Fingerprint| old.kind == new.kind && sign(old, new);
        for (at, new) in news.clone() {
            if let [old] = Vec::from_iter(olds.iter().copied().filter(|old| fits(old, new)))[..]
                && news.iter().filter(|(_, new)| fits(old, new)).count() == 1
            {
                pasts[at] = EarlierStep::Was(&old.id);
                olds.retain(|other| !std::ptr::eq(*other, old));
                news.retain(|(other, _)| *other != at);
            }
        }
    }
    // What is left was edited, added or removed. A `use` step goes by its name, which has had its say.
    news.retain(|(_, new)| !new.is_id_written && new.kind != "use");
    for &(at, new) in &news {
        let had = Vec::from_iter(olds.iter().filter(|old| old.kind == new.kind && !old.removed).map(|old| &*old.id));
        let has = Vec::from_iter(news.iter().filter(|(_, it)| it.kind == new.kind).map(|(_, it)| &*it.id));
        pasts[at] = match had.iter().find(|id| **id == new.id) {
            _ if had.is_empty() => EarlierStep::New,
            Some(id) if had == has => EarlierStep::Was(id),
            _ => EarlierStep::OneOf(had),
        };
    }
    pasts
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::topology::{self, Reach};

    /// Runs each list of steps in turn, and says what the last one needs. In a list, `a` is a call of that path, `a+`
    /// the same with another time-out, and `a=1` one with that id.
    fn needs(edits: &[&str]) -> String {
        let follow = |known: Vec<KnownStep>, list: &&str| {
            let steps = list.split_whitespace().map(|step| {
                let (path, id) =
                    step.split_once('=').map_or((step, String::new()), |(it, id)| (it, format!("id: {id}")));
                let timeout = if path.ends_with('+') { "timeout: 1s," } else { "" };
                format!("http: {{url: 'http://h/{}', {timeout} {id}}}", path.trim_end_matches('+'))
            });
            let text =
                format!("name: t\nstages:\n  s: {{from: a, to: b, steps: [{}]}}", Vec::from_iter(steps).join(","));
            let plan =
                topology::compile(&text, Path::new("t"), Default::default(), Reach::Offline, &Default::default());
            follow(&known, &plan.unwrap().stages[0])
        };
        let (last, earlier) = edits.split_last().unwrap();
        follow(earlier.iter().try_fold(Vec::new(), follow).unwrap(), last).err().unwrap_or_default().join("; ")
    }

    #[test]
    fn an_edit_that_leaves_each_step_its_id_passes() {
        for edits in [
            &["a b", "x y"][..],
            &["a b", "b b"],
            &["a a", "a a a"],
            &["a", "a b"],
            &["a", "a+ b"],
            &["a b", "a"],
            &["a b", "a", "a b"],
            &["a b", "a", "a b+"],
            &["a b", "b=2 a=1"],
            &["a", "x=new a=1", "x+=new y=1"],
            &["a", "x b=new"],
            &["a", "a=again"],
            &["a=1", "a"],
        ] {
            assert_eq!(needs(edits), "", "{edits:?}");
        }
    }

    #[test]
    fn one_that_moves_an_id_is_told_which_to_write() {
        let inserted = "`id: 2` on steps[0].http, which is new; `id: 1` on steps[1].http";
        for (edits, expected) in [
            (&["a", "x a"][..], inserted),
            (&["a", "x a+"], inserted),
            (&["a", "x y a"], "`id: 3` on steps[0].http, which is new; `id: 1` on steps[2].http"),
            (&["a", "x=new a"], "`id: 1` on steps[1].http"),
            (&["a b", "b"], "`id: 2` on steps[0].http"),
            (&["a b", "b+ a+"], "`id: 2` on steps[0].http; `id: 1` on steps[1].http"),
            (&["a=pay", "a"], "`id: pay` on steps[0].http"),
            (&["a b", "a", "a x"], "`id: 3` on steps[1].http, which is new"),
            (
                &["a", "a+ a+"],
                "on steps[0].http the `id` that it had (1), or `id: 2` if it is new; \
                 on steps[1].http the `id` that it had (1), or `id: 3` if it is new",
            ),
            (&["a b", "x"], "on steps[0].http the `id` that it had (1 or 2), or `id: 3` if it is new"),
            (&["a", "x=new y"], "on steps[1].http the `id` that it had (1), or `id: 2` if it is new"),
        ] {
            assert_eq!(needs(edits), expected, "{edits:?}");
        }
    }
}
