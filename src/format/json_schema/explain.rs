//! A validator's error as a field path and a cause, in words that come from the schema alone.

use std::borrow::Cow;

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};

use crate::base::value::Value;
use crate::format::FormatError;

/// `hint` follows the cause if that is a field which the schema lacks.
pub fn explain(error: &ValidationError<'_>, root: Value<'_>, hint: &str) -> FormatError {
    let mut error = error;
    // If just one alternative is meant for this value, its fault says more than the choice's.
    while let [only] = plausible_branches(error)[..]
        && let Some(first) = only.first()
    {
        error = first;
    }
    let at_field = |cause: String, name: &str| FormatError::new(cause).at_key(Value::String(name));
    let fault = match error.kind() {
        Kind::Required { property } => at_field("it is required but not set".into(), property.as_str().unwrap_or("")),
        Kind::AdditionalProperties { unexpected } => {
            at_field(format!("the schema has no such field{hint}"), unexpected.first().map_or("", String::as_str))
        }
        Kind::UnevaluatedProperties { unexpected } => {
            at_field("`unevaluatedProperties` does not allow it".into(), unexpected.first().map_or("", String::as_str))
        }
        kind => FormatError::new(cause(kind)),
    };
    locate(fault, root, &mut segments(error))
}

fn cause(kind: &Kind) -> String {
    match kind {
        Kind::Custom { message, .. } => message.clone(),
        Kind::Type { kind: TypeKind::Single(expected) } => format!("it must be of type {expected}"),
        Kind::Type { kind: TypeKind::Multiple(expected) } => {
            let names: Vec<_> = expected.iter().map(|one| one.to_string()).collect();
            format!("it must be of type {}", names.join(" or "))
        }
        Kind::AnyOf { .. } | Kind::OneOfNotValid { .. } => format!("it matches nothing in `{}`", kind.keyword()),
        Kind::OneOfMultipleValid { .. } => "it matches more than one schema in `oneOf`".into(),
        Kind::FalseSchema => "the schema allows nothing here".into(),
        Kind::Format { format } => format!("it is not in the format `{format}`"),
        Kind::UniqueItems => "its items must differ".into(),
        Kind::MaxItems { limit }
        | Kind::MinItems { limit }
        | Kind::MaxLength { limit }
        | Kind::MinLength { limit }
        | Kind::MaxProperties { limit }
        | Kind::MinProperties { limit } => format!("it breaks the schema's `{}: {limit}`", kind.keyword()),
        _ => format!("it breaks the schema's `{}`", kind.keyword()),
    }
}

/// The errors of each alternative of a failed choice, leaving out those for another type or `const`.
pub fn plausible_branches<'e>(choice: &'e ValidationError<'_>) -> Vec<&'e [ValidationError<'static>]> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = choice.kind() else { return Vec::new() };
    let depth = |error: &ValidationError<'_>| segments(error).count();
    let own_depth = depth(choice);
    let rules_out = |error: &ValidationError<'_>| match error.kind() {
        Kind::Type { .. } | Kind::FalseSchema => depth(error) == own_depth,
        Kind::Custom { keyword, .. } => keyword == "const" && depth(error) <= own_depth + 1,
        _ => false,
    };
    context.iter().filter(|errors| !errors.iter().any(rules_out)).map(Vec::as_slice).collect()
}

/// The keys and indexes on the way to an error. Only the value can tell which each is.
pub fn segments<'e>(error: &'e ValidationError<'_>) -> impl Iterator<Item = Cow<'e, str>> {
    error.instance_path().as_str().split('/').skip(1).map(|segment| {
        if segment.contains('~') { segment.replace("~1", "/").replace("~0", "~").into() } else { segment.into() }
    })
}

fn locate<'e>(fault: FormatError, value: Value<'_>, path: &mut impl Iterator<Item = Cow<'e, str>>) -> FormatError {
    let Some(segment) = path.next() else { return fault };
    match (value, segment.parse::<usize>()) {
        (Value::List(list), Ok(at)) if at < list.items.len() => locate(fault, list.items[at], path).at_index(at),
        (Value::Map(map), _) => {
            locate(fault, map.field(&segment).unwrap_or(Value::Null), path).at_key(Value::String(&segment))
        }
        _ => fault,
    }
}
