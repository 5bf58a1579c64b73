//! The keywords that the validator would check on rounded numbers, or in unbounded time.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use jsonschema::json::Node;
use jsonschema::{Draft, Keyword, PatternOptions, Retrieve, ValidationError, ValidationOptions};
use serde_json::{Map, Value as Json, json};

use super::budget::{self, spend};
use super::digits::ExactNumber;
use super::instance::{BorrowedJson, JsonInstance, fingerprint, fingerprint_of_constant};
use crate::base::value::Value;

type ValidatorOptions = ValidationOptions<'static, Arc<dyn Retrieve>, BorrowedJson>;
type CompiledKeyword<'a> = Result<Box<dyn for<'i> Keyword<'i, BorrowedJson>>, ValidationError<'a>>;

const BACKTRACKING_STEPS: usize = 10_000;

pub fn add_to(options: ValidatorOptions, draft: Draft) -> ValidatorOptions {
    let options = options
        .with_keyword("minimum", |parent, limit, _| bound(limit, Ordering::Greater, is(parent, "exclusiveMinimum")))
        .with_keyword("maximum", |parent, limit, _| bound(limit, Ordering::Less, is(parent, "exclusiveMaximum")))
        .with_keyword("exclusiveMinimum", |_, limit, _| bound(limit, Ordering::Greater, Ends::Excluded))
        .with_keyword("exclusiveMaximum", |_, limit, _| bound(limit, Ordering::Less, Ends::Excluded))
        .with_keyword("multipleOf", |_, divisor, _| multiple_of(divisor))
        .with_keyword("pattern", |_, source, _| pattern(source))
        .with_keyword("enum", |_, choices, _| match choices {
            Json::Array(choices) => one_of(choices, "it is none of the values in the schema's `enum`"),
            _ => Err(ValidationError::schema("`enum` must be an array")),
        });
    if draft == Draft::Draft4 {
        return options;
    }
    options.with_keyword("const", |_, only, _| one_of(std::slice::from_ref(only), "it is not the schema's `const`"))
}

struct Rule<F> {
    holds: F,
    /// It is made from the schema alone.
    cause: String,
}

impl<'i, F: Fn(JsonInstance<'_>) -> bool + Send + Sync> Keyword<'i, BorrowedJson> for Rule<F> {
    fn validate(&self, instance: JsonInstance<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) { Ok(()) } else { Err(ValidationError::custom(&self.cause)) }
    }

    fn is_valid(&self, instance: JsonInstance<'i>) -> bool {
        !spend(1) || (self.holds)(instance)
    }
}

fn rule<'a>(cause: String, holds: impl Fn(JsonInstance<'_>) -> bool + Send + Sync + 'static) -> CompiledKeyword<'a> {
    Ok(Box::new(Rule { holds, cause }))
}

#[derive(Clone, Copy, PartialEq)]
enum Ends {
    Included,
    Excluded,
}

/// In draft 4, a flag beside the bound says whether it is exclusive.
fn is(parent: &Map<String, Json>, flag: &str) -> Ends {
    if parent.get(flag) == Some(&Json::Bool(true)) { Ends::Excluded } else { Ends::Included }
}

fn bound(limit: &Json, side: Ordering, ends: Ends) -> CompiledKeyword<'_> {
    let relation = match (limit, side, ends) {
        (Json::Bool(_), ..) => return rule(String::new(), |_| true),
        (Json::Number(_), Ordering::Greater, Ends::Included) => "at least",
        (Json::Number(_), Ordering::Greater, Ends::Excluded) => "more than",
        (Json::Number(_), _, Ends::Included) => "at most",
        (Json::Number(_), _, Ends::Excluded) => "less than",
        _ => return Err(ValidationError::schema("a bound must be a number")),
    };
    let exact = ExactNumber::parse(&limit.to_string());
    rule(format!("it must be {relation} {limit}"), move |instance| {
        let order = instance.as_number().map(|number| number.digits().compare(&exact));
        order.is_none_or(|order| order == side || (order.is_eq() && ends == Ends::Included))
    })
}

fn multiple_of(divisor: &Json) -> CompiledKeyword<'_> {
    let exact =
        divisor.as_number().map(|number| ExactNumber::parse(&number.to_string())).filter(|exact| exact.sign > 0);
    let exact = exact.ok_or_else(|| ValidationError::schema("`multipleOf` must be a number above zero"))?;
    rule(format!("it must be a multiple of {divisor}"), move |instance| {
        instance.as_number().is_none_or(|number| number.digits().is_multiple_of(&exact))
    })
}

fn one_of<'a>(choices: &[Json], cause: &str) -> CompiledKeyword<'a> {
    let has_containers = choices.iter().any(|choice| choice.is_array() || choice.is_object());
    let allowed = budget::with_units(usize::MAX, || choices.iter().map(fingerprint_of_constant).collect());
    let allowed: HashSet<_> =
        allowed.unwrap_or(None).ok_or_else(|| ValidationError::schema("a constant is too large"))?;
    rule(cause.to_owned(), move |instance| {
        (has_containers || !matches!(instance.part, Value::List(_) | Value::Map(_)))
            && allowed.contains(&fingerprint(*instance.part))
    })
}

/// Matches in linear time if it can. Look-around and back-references need back-tracking, at a price.
fn pattern(source: &Json) -> CompiledKeyword<'_> {
    let (schema, cause) = (json!({"pattern": source}), format!("it does not match the pattern {source}"));
    let options = jsonschema::options_for::<BorrowedJson>;
    if let Ok(linear) = options().with_pattern_options(PatternOptions::regex()).build(&schema) {
        return rule(cause, move |instance| linear.is_valid(instance));
    }
    let limited = PatternOptions::fancy_regex().backtrack_limit(BACKTRACKING_STEPS);
    let backtracking = options().with_pattern_options(limited).build(&schema);
    let backtracking = backtracking.map_err(|_| ValidationError::schema(format!("{source} is not a valid pattern")))?;
    rule(cause, move |instance| {
        let Value::String(text) = instance.part else { return true };
        spend(1_000 + 100 * text.len());
        let Err(error) = backtracking.validate(instance) else { return true };
        // It gave up, which is neither a match nor, under `not`, the lack of one.
        if !matches!(error.kind(), ValidationErrorKind::Pattern { .. }) {
            spend(usize::MAX);
        }
        false
    })
}
