//! Scopes, slots and what is known while compiling.

use bumpalo::Bump;

use super::{KEY, VALUE, scope};
use crate::base::value::Value;
use crate::expr::{EvalError, Frame, Program, Scope, Slot};

#[test]
fn a_later_name_shadows_an_earlier_one_for_later_programs_only() {
    let mut scope = scope();
    let before = scope.compile("[0].map(x, value + x)[0]").unwrap();
    let again = scope.declare("value");
    let after = scope.compile("value").unwrap();
    assert_eq!(again, Slot::nth(3));

    let arena = Bump::new();
    let mut frame = Frame::new(&arena, scope.slot_count(), 0);
    frame.set(VALUE, Value::Int(1));
    frame.set(again, Value::Int(2));
    assert!(matches!(before.eval(&mut frame), Ok(Value::Int(1))));
    assert!(matches!(after.eval(&mut frame), Ok(Value::Int(2))), "the loop variable overwrote a later slot");
}

#[test]
fn a_slot_is_read_only_when_a_program_names_it() {
    let mut scope = scope();
    scope.compile("value.items.map(key, key.id)").unwrap();
    assert!(scope.is_read(VALUE) && !scope.is_read(KEY));
    scope.compile("key").unwrap();
    assert!(scope.is_read(KEY));
}

#[test]
fn only_free_identifiers_can_be_names() {
    for name in ["total", "_x", "reply2", "size"] {
        assert!(Scope::can_name(name), "{name}");
    }
    for name in ["", "2x", "a-b", "a.b", "é", "in", "null", "let", "env", "int", "decimal", "math", "optional"] {
        assert!(!Scope::can_name(name), "{name}");
    }
}

#[test]
fn a_type_is_known_only_where_it_is_certain() {
    for (source, known) in [
        ("'text'", Some("string")),
        ("env.REGION", Some("string")),
        ("value.a + '!'", Some("string")),
        ("size(value) * 2", Some("int")),
        ("value.a > 1", Some("bool")),
        ("value.map(x, x)", Some("list")),
        ("value.a ? 1 : 2", Some("int")),
        ("now()", Some("google.protobuf.Timestamp")),
        ("value.a ? 1 : 'two'", None),
        ("value.a * 2", None),
        ("value.?flag", None),
        ("optional.of(true)", None),
    ] {
        assert_eq!(scope().compile(source).unwrap().known_type(), known, "{source}");
    }
}

#[test]
fn constants_are_computed_while_compiling_but_the_clock_is_not() {
    let is_folded = |source| scope().compile(source).unwrap().root.constant().is_some();
    assert!(is_folded("duration('1h').getSeconds() * int(env.LIMIT) + size([1, 2] + [3])"));
    assert!(!is_folded("now()"));
}

#[test]
fn a_condition_is_a_bool_or_an_optional_one() {
    let test = |source| {
        let program = scope().compile(source).unwrap();
        program.test(&mut Frame::new(&Bump::new(), 3, 0)).map_err(|error| error.to_string())
    };
    assert_eq!(test("{'a': true}.?a"), Ok(true));
    assert_eq!(test("{'a': false}.?a"), Ok(false));
    assert_eq!(test("{'a': true}.?b"), Ok(false));
    assert_eq!(test("{'a': 1}.?a"), Err("`{'a': 1}.?a`: expected a bool, found int".to_owned()));
    assert_eq!(test("value"), Err("`value`: expected a bool, found null".to_owned()));
}

#[test]
fn programs_cross_threads_and_errors_are_one_pointer_wide() {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<Program>();
    is_shareable::<EvalError>();
    assert_eq!(size_of::<EvalError>(), size_of::<usize>());
}
