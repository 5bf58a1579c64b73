//! The two-variable macros, `regex` and `sets`, held to the meaning that CEL's extensions give them.

use fastrand::Rng;

use super::{assert_fails, assert_gives, mistakes, run, scope};

#[test]
fn two_variables_are_an_index_and_an_item_or_a_key_and_a_value() {
    assert_gives(
        r#"{"list": [5, 0, 7], "map": {"UserId": 1, "Name": "x"}}"#,
        &[
            ("value.list.transformList(i, x, [i, x])", "[[0,5],[1,0],[2,7]]"),
            ("value.list.transformList(i, x, x > 0, i)", "[0,2]"),
            ("value.list.transformMap(i, x, x > 0, x + i)", r#"{"0":5,"2":9}"#),
            ("value.map.transformList(k, _, k)", r#"["UserId","Name"]"#),
            ("value.map.transformMapEntry(k, v, {k.lower(): v})", r#"{"userid":1,"name":"x"}"#),
            ("value.map.transformMapEntry(k, v, v == 1, {k: v, 'b': 2})", r#"{"UserId":1,"b":2}"#),
            ("[{}.transformMap(k, v, 1), value.list.transformMapEntry(i, x, {})]", "[{},{}]"),
            ("[[].all(i, x, false), [].exists(i, x, true), [].existsOne(i, x, true)]", "[true,false,false]"),
            ("[value.list.existsOne(i, x, x > 5), value.list.exists_one(i, x, x > 0)]", "[true,false]"),
            ("[value.list.exists(i, x, 7 % x == 0), value.list.all(i, x, 7 % x != 0)]", "[true,false]"),
            ("[[1], [2]].transformList(i, x, x.transformList(j, y, [i, j, y, x]))", "[[[0,0,1,[1]]],[[1,0,2,[2]]]]"),
        ],
    );
    assert_fails(
        r#"{"a": 1, "A": 0}"#,
        &[
            ("value.transformMapEntry(k, v, {k.lower(): v})", "a key is repeated"),
            ("value.transformMapEntry(k, v, v)", "expected a map"),
            ("value.existsOne(k, v, 1 % v == 0)", "division by zero"),
            ("value.transformMap(k, v, 1 % v == 0, v)", "division by zero"),
        ],
    );
    assert_eq!(mistakes("value.all(x, x, true)")[0].message, "`all` is not called like this");
}

#[test]
fn regex_gives_the_same_with_a_constant_pattern_and_with_one_from_the_record() {
    for (pattern, call, expected) in [
        (r"(\d{4})\d+", r"replace('12345678', P, r'\1****')", r#""1234****""#),
        (r"(\w)(\w)", r"replace('abcd', P, r'\2\1\\\0$1', 1)", r#""ba\\ab$1cd""#),
        ("o", "replace('solo', P, '0', 0)", r#""solo""#),
        ("o", "replace('solo', P, '0', -3)", r#""s0l0""#),
        ("^", "replace('é', P, '>')", r#"">é""#),
        ("", "replace('éa', P, '-')", r#""-é-a-""#),
        (".+", "replace('all', P, '')", r#""""#),
        ("x(y)?", r"replace('x', P, r'<\1>')", r#""<>""#),
        (r"n=(\d*)", "extract('n=12 n=3', P)", r#""12""#),
        (r"n=(\d*)", "extract('n= n=3', P).hasValue()", "false"),
        (r"\d", "extract('٣', P).hasValue()", "false"),
        (r"n=(\d*)", "extractAll('n=1 n= n=3', P)", r#"["1","3"]"#),
        (r"n=\d", "extractAll('n=1 n= n=3', P)", r#"["n=1","n=3"]"#),
    ] {
        for written in [format!("r'{pattern}'"), "value".to_owned()] {
            assert_gives(&format!("{pattern:?}"), &[(&format!("regex.{}", call.replace('P', &written)), expected)]);
        }
    }
}

#[test]
fn a_pattern_that_does_not_fit_its_use_is_found_at_load_or_on_any_record() {
    for (pattern, call, expected) in [
        ("(", "extract(value, P)", "not a valid regular expression"),
        ("(a)(b)", "extractAll(value, P)", "more than one group"),
        ("(z)", r"replace(value, P, r'\2')", "a group that the pattern lacks"),
        ("z", r"replace(value, P, r'\n')", "a backslash takes a digit"),
    ] {
        let source = |pattern: &str| format!("regex.{}", call.replace('P', pattern));
        assert!(mistakes(&source(&format!("'{pattern}'")))[0].message.contains(expected), "{call}");
        assert_fails(&format!("{pattern:?}"), &[(&source("value"), expected)]);
    }
}

#[test]
fn text_that_looks_like_a_pattern_or_a_group_is_warned_of_and_still_runs() {
    let fixes = |source: &str| {
        let mut scope = scope();
        scope.compile(source).unwrap();
        Vec::from_iter(scope.warnings.iter().map(|warning| warning.fix))
    };
    assert!(fixes(r"value.replace(r'(\d{4})\d+', '****')")[0].contains("regex.replace"));
    assert!(fixes("value.replace(r'[0-9]', '*')")[0].contains("regex.replace"));
    assert!(fixes("regex.replace(value, '(a)', '$1')")[0].contains(r"\1"));
    for source in [r"value.replace(r'\', '/')", r"value.replace('\\d', '')", "regex.replace(value, 'a', '$1')"] {
        assert!(fixes(source).is_empty(), "{source}");
    }
    assert_gives(r#""1\\d""#, &[(r"value.replace(r'\d', '*')", r#""1*""#)]);
}

#[test]
fn a_variable_may_have_the_name_of_a_newer_namespace() {
    assert_gives(
        r#""a b""#,
        &[
            ("cel.bind(url, value, url.encode(url) + url.upper())", r#""a%20bA B""#),
            ("cel.bind(regex, value, regex.replace('a', 'b'))", r#""b b""#),
            ("cel.bind(sets, value, sets.contains('a'))", "true"),
        ],
    );
    assert!(["hex", "regex", "sets", "url"].into_iter().all(crate::expr::Scope::can_name));
}

#[test]
fn sets_agree_with_in() {
    let (mut random, items) = (Rng::with_seed(1), ["1", "1.0", "2", "\"1\"", "null", "[1]", "[1.0]", "{\"a\":2}"]);
    let source = "cel.bind(a, value[0], cel.bind(b, value[1], [sets.contains(a, b), sets.intersects(a, b), \
        sets.equivalent(a, b)] == [b.all(x, x in a), b.exists(x, x in a), b.all(x, x in a) && a.all(x, x in b)]))";
    for _ in 0..60 {
        let mut list = || Vec::from_iter((0..random.usize(..12)).map(|_| items[random.usize(..items.len())])).join(",");
        let record = format!("[[{}],[{}]]", list(), list());
        assert_eq!(run(source, &record).as_deref(), Ok("true"), "{record}");
    }
    assert_gives("30000", &[("sets.equivalent(lists.range(value), lists.range(value).reverse())", "true")]);
}
