//! Where the language goes beyond CEL, and corners that its conformance cases leave out.

use super::{assert_fails, assert_gives, mistakes};

#[test]
fn a_json_number_keeps_its_digits_until_something_computes_with_it() {
    assert_gives(
        r#"{"price": 4.50, "all": [1e2, 0.10], "id": 9007199254740993, "long": 123456789012345678901234567890}"#,
        &[
            ("value.price", "4.50"),
            (
                "{'a': value.?price, 'b': value.all[1], 'c': true ? value.id : 0}",
                r#"{"a":4.50,"b":0.10,"c":9007199254740993}"#,
            ),
            ("value.all.filter(x, x > 0).sort()", "[0.10,1e2]"),
            ("math.greatest(value.price, 1)", "4.50"),
            ("string(value.price) + ' %s'.format([value.price])", r#""4.50 4.50""#),
            ("value.price * 2", "9.0"),
            ("value.long + 1", "123456789012345678901234567891"),
            ("value.long == decimal('123456789012345678901234567891')", "false"),
            ("[type(value.price), type(value.long)]", r#"["double","decimal"]"#),
        ],
    );
}

#[test]
fn ints_and_doubles_mix_and_compare_exactly() {
    assert_gives(
        r#"{"id": 9007199254740993}"#,
        &[
            ("[1 + 0.5, 0.5 * 3, 1u - 0.5, 1 / 4.0, 7 / 2]", "[1.5,1.5,0.5,0.25,3]"),
            ("value.id == 9007199254740992.0", "false"),
            ("value.id > 9007199254740992.0", "true"),
            ("18446744073709551615u < 18446744073709551616.0", "true"),
        ],
    );
    assert_fails("1", &[("value + 1u", "cannot be applied to int and uint"), ("value % 0.5", "int and double")]);
}

#[test]
fn an_optional_selection_treats_null_as_absent() {
    assert_gives(
        r#"{"after": null, "a": {"b": null}, "list": [null]}"#,
        &[
            (
                "[value.?after, value.?after.id, value.after.?id, value.?a.b, value.list[?0], value[?'after']].unwrapOpt()",
                "[]",
            ),
            ("[has(value.after), has(value.after.id)]", "[true,false]"),
            ("{'gone': value.?after, 'kept': value.after}", r#"{"kept":null}"#),
            ("{'built': value.?after}.?built.orValue(1)", "1"),
        ],
    );
}

#[test]
fn an_optional_compares_as_its_content() {
    assert_gives(
        r#"{"n": 2, "tags": ["a"], "on": true}"#,
        &[
            (
                "[value.?n == 2, 2.0 == value.?n, value.?n < 3, value.?n in [2], value.?n in {2: 0}]",
                "[true,true,true,true,true]",
            ),
            ("[value.?x == 2, value.?x == null, value.?x < 3, value.?x >= 3]", "[false,false,false,false]"),
            (
                "[value.?x in [2, null], value.?x in {2: 0}, value.?x in value, 'a' in value.?x]",
                "[false,false,false,false]",
            ),
            ("[value.?x != 2, 'a' in value.?tags, value.?on && !value.?off]", "[true,true,true]"),
        ],
    );
}

#[test]
fn text_that_is_not_utf8_can_only_be_passed_on_or_read_as_bytes() {
    assert_gives("null", &[("size(bytes(key))", "7"), ("size(bytes({'k': [key]}.?k.orValue([])[0]))", "7")]);
    let uses = [
        "key == 'a'",
        "null != key",
        "[key] == [key]",
        "key < 'a'",
        "key in []",
        "'a' in key",
        "key + 'a'",
        "size(key)",
        "string(key)",
        "type(key)",
        "key.matches('a')",
        "key.a",
        "{key: 1}",
        "{'a': 1}[key]",
        "sha256(key)",
        "[key].join()",
        "[key].distinct()",
        "[key].sort()",
        "'%s'.format([key])",
        "key ? 1 : 2",
        "decimal(key)",
    ];
    assert_fails("null", &uses.map(|source| (source, "the text is not UTF-8; read it with bytes()")));
}

#[test]
fn env_is_read_while_compiling() {
    assert_gives(
        "null",
        &[
            ("[env.REGION, env['REGION'], env.?REGION, env[?'UNSET'].orValue('none')]", r#"["eu","eu","eu","none"]"#),
            ("[has(env.REGION), has(env.UNSET)]", "[true,false]"),
            ("has(env.UNSET) ? int(env.UNSET) : 5", "5"),
            ("has(env.UNSET) && env.UNSET == 'a'", "false"),
            ("value.a && has(env.UNSET) && env.UNSET == 'a'", "false"),
            ("env.?REGION.orValue(env.UNSET)", r#""eu""#),
        ],
    );
    for source in ["env.UNSET", "env['UNSET']", "value && env.UNSET == 'a'"] {
        assert_eq!(mistakes(source)[0].message, "the environment variable `UNSET` is not set");
    }
    for source in ["env", "env[value]", "size(env)"] {
        assert!(mistakes(source)[0].message.starts_with("`env` gives one variable at a time"), "{source}");
    }
}

#[test]
fn sum_adds_any_numbers_and_refuses_to_overflow() {
    assert_gives(
        "[0.10, 0.20]",
        &[
            ("[[].sum(), [1, 2].sum(), sum([1u, 2u]), [1, 0.5].sum()]", "[0,3,3,1.5]"),
            ("value.sum()", "0.30000000000000004"),
            ("[(value + [decimal(0)]).sum(), ([decimal(0)] + value).sum()]", "[0.30,0.30]"),
        ],
    );
    assert_fails(
        "1",
        &[
            ("[9223372036854775807, value].sum()", "overflows a 64-bit integer"),
            ("[1e308, 1e308, value].sum()", "overflows a double"),
            ("['a', value].sum()", "expected only numbers in the list, found string"),
        ],
    );
}

#[test]
fn character_classes_are_ascii_as_in_re2() {
    assert_gives(
        r#"{"arabic": "١٢", "pattern": "^\\d+$"}"#,
        &[
            (r"[value.arabic.matches(r'^\d+$'), value.arabic.matches(value.pattern)]", "[false,false]"),
            (r"['12'.matches(value.pattern), value.arabic.matches(r'^\p{Nd}+$')]", "[true,true]"),
            (
                r"['a-1 é'.matches(r'^[\w-]+\b\s\W$'), r'\d'.matches(r'^\\d$'), '<'.matches(r'^\<$')]",
                "[true,true,true]",
            ),
            ("['^a', '^b', '^a'].map(p, 'ab'.matches(p))", "[true,false,true]"),
        ],
    );
}

#[test]
fn time_zones_follow_daylight_saving_to_the_ends_of_the_range() {
    assert_gives(
        "null",
        &[
            ("timestamp('2030-07-01T12:00:00Z').getHours('Europe/Paris')", "14"),
            ("now().getHours('Europe/Paris')", "13"),
            ("timestamp('9999-12-31T23:59:59Z').getHours('America/New_York')", "18"),
            ("timestamp('0001-01-01T00:00:00Z').getFullYear('-01:00')", "0"),
            ("timestampMillis(-1).toMillis()", "-1"),
        ],
    );
}

#[test]
fn sorting_is_stable_and_distinct_keeps_the_first_of_equals() {
    assert_gives(
        r#"[1.0, 1, {"a": 1, "b": [2]}, {"b": [2.0], "a": 1}, -0.0, 0, "1"]"#,
        &[
            ("value.distinct()", r#"[1.0,{"a": 1, "b": [2]},-0.0,"1"]"#),
            ("['bb', 'c', 'aa', 'a', 'cc'].sortBy(s, size(s))", r#"["c","a","bb","aa","cc"]"#),
            ("[2, decimal('1.5'), 1u, 2.5].sort()", "[1,1.5,2,2.5]"),
        ],
    );
    assert_fails("1", &[("[value, 'a'].sort()", "int and string"), ("[value, 0.0 / 0.0].sort()", "have no order")]);
}

#[test]
fn an_empty_separator_falls_between_code_points() {
    assert_gives(
        r#""aé😀""#,
        &[
            (
                "[value.split(''), value.split('', 2), value.split('', 0), ''.split('')]",
                r#"[["a","é","😀"],["a","é😀"],[],[]]"#,
            ),
            (
                "[value.replace('', '-'), value.replace('', '-', 2), ''.replace('', '-')]",
                r#"["-a-é-😀-","-a-é😀","-"]"#,
            ),
        ],
    );
}
