//! Times, text and maps in the forms that other programs write them.

use super::{assert_fails, assert_gives, mistakes, run};

#[test]
fn times_are_read_by_a_pattern_in_a_zone() {
    for (text, pattern, expected) in [
        ("2026-07-01 10:00:00", "%F %T", "2026-07-01T08:00:00Z"),
        ("01-MAR-26", "%d-%b-%y", "2026-02-28T23:00:00Z"),
        ("20260101 3:04:05.25 pm", "%Y%m%d %I:%M:%S%.f %p", "2026-01-01T14:04:05.25Z"),
        ("10/Oct/2026:13:55:36 -0700", "%d/%b/%Y:%T %z", "2026-10-10T20:55:36Z"),
        ("2026-01-01 09:00 Asia/Tokyo", "%F %R %Q", "2026-01-01T00:00:00Z"),
        ("1772359207", "%s", "2026-03-01T10:00:07Z"),
        ("9999-12-31 23:59:59", "%F %T", "9999-12-31T22:59:59Z"),
        // The clocks skip the first of these, and repeat the second.
        ("2026-03-29 02:30", "%F %R", "2026-03-29T01:30:00Z"),
        ("2026-10-25 02:30", "%F %R", "2026-10-25T00:30:00Z"),
    ] {
        let (record, expected) = (format!("{:?}", [text, pattern, "Europe/Berlin"]), format!("{expected:?}"));
        let constant = format!("parseTime(value[0], '{pattern}', 'Europe/Berlin')");
        assert_gives(&record, &[(&constant, &expected), ("parseTime(value[0], value[1], value[2])", &expected)]);
    }
    assert_fails(r#""01-MAR-26""#, &[("parseTime(value, '%d-%b-%Y')", "a year of four digits")]);
    assert_gives(r#""0001-01-01""#, &[("parseTime(value, '%F')", r#""0001-01-01T00:00:00Z""#)]);
    assert_fails(r#""2026-02-30""#, &[("parseTime(value, '%F')", "no date and time that exist")]);
    assert_fails(r#""2026-02-03 x""#, &[("parseTime(value, '%F')", "does not fit the time pattern")]);
}

#[test]
fn a_time_that_lacks_digits_is_not_guessed() {
    for (text, pattern, cause) in [
        ("26-07-01 10:00:00.002600", "%F %T%.f", "a year of four digits"),
        ("01/03/26 0026", "%d/%m/%Y %H%M", "a year of four digits"),
        ("2026111", "%Y%m%d", "lacks a digit"),
        ("20260701 130", "%Y%m%d %H%M", "lacks a digit"),
        ("2026-07-01 13000", "%F %H%M%S", "lacks a digit"),
    ] {
        assert_fails(&format!("{text:?}"), &[(&format!("parseTime(value, '{pattern}')"), cause)]);
    }
    for (text, pattern, expected) in [
        ("7/1/2026 9:05", "%m/%d/%Y %H:%M", "2026-07-01T09:05:00Z"),
        ("20260701013000250", "%Y%m%d%H%M%S%3f", "2026-07-01T01:30:00.25Z"),
        ("260701 0130pm", "%y%m%d %I%M%p", "2026-07-01T13:30:00Z"),
        ("2026032", "%Y%j", "2026-02-01T00:00:00Z"),
        ("2026年0701日", "%Y年%m%d日", "2026-07-01T00:00:00Z"),
        ("0001 01100001", "%H%M %d%m%Y", "0001-10-01T00:01:00Z"),
    ] {
        assert_gives(&format!("{text:?}"), &[(&format!("parseTime(value, '{pattern}')"), &format!("{expected:?}"))]);
    }
}

#[test]
fn times_are_written_by_a_pattern_in_a_zone() {
    assert_gives(
        r#"["2026-07-01T08:00:00.5Z", "9999-12-31T12:00:00Z", "Europe/Berlin"]"#,
        &[
            ("timestamp(value[0]).format('%F %T%.3f %Z', 'Europe/Berlin')", r#""2026-07-01 10:00:00.500 CEST""#),
            ("timestamp(value[0]).format('%R%:z')", r#""08:00+00:00""#),
            ("timestamp(value[1]).format('%F %R%z', value[2])", r#""9999-12-31 13:00+0100""#),
        ],
    );
}

#[test]
fn a_constant_that_cannot_work_is_refused_at_load() {
    for (source, expected) in [
        ("parseTime(value, 'yyyy-MM-dd')", "not one of strftime"),
        ("parseTime(value, '%Y-%M-%d')", "needs a whole date"),
        ("parseTime(value, '%F %I:%M')", "12-hour clock"),
        ("parseTime(value, '%Y-%m-%d %H:%m')", "a field twice"),
        ("parseTime(value, '%F %H:%M %p')", "24-hour clock"),
        ("parseTime(value, '%F %T %Z')", "only for `format`"),
        ("parseTime(value, '%s%.f')", "takes no fraction"),
        ("parseTime(value, '%F', 'Europe/Berlim')", "the time zone is neither"),
        ("now().format('%F %')", "not one of strftime"),
        ("now().format('%F', 'Mars')", "the time zone is neither"),
        ("parseCsv(value, '::')", "one ASCII character"),
        ("hmacSha256('', value)", "the key is empty"),
    ] {
        let found = &mistakes(source)[0].message;
        assert!(found.contains(expected), "{source}: {found}");
    }
}

#[test]
fn a_fraction_of_a_second_counts_by_its_digits() {
    assert_gives(
        "[1772359207.25, 1772359207.123456789, -0.0000000001, 1772359207000001, 1500.5]",
        &[
            ("timestamp(value[0])", r#""2026-03-01T10:00:07.25Z""#),
            ("timestamp(value[1])", r#""2026-03-01T10:00:07.123456789Z""#),
            ("timestamp(value[2])", r#""1969-12-31T23:59:59.999999999Z""#),
            ("timestampMicros(value[3])", r#""2026-03-01T10:00:07.000001Z""#),
            ("timestampMillis(value[4])", r#""1970-01-01T00:00:01.5005Z""#),
        ],
    );
    assert_fails("-1e300", &[("timestamp(value)", "outside the years")]);
}

#[test]
fn a_conversion_of_an_optional_is_an_optional() {
    assert_gives(
        r#"{"x": 1.50, "none": null, "day": "2026-03-01"}"#,
        &[
            ("[decimal(value.?x), decimal(value.?y), decimal(value.?none.z)]", "[1.50,null,null]"),
            ("int(double(value.?y)).orValue(7)", "7"),
            ("int(regex.extract(value.day, '-(..)'))", "3"),
            ("parseTime(value.?day, ['%F'].map(p, p)[0], 'UTC')", r#""2026-03-01T00:00:00Z""#),
        ],
    );
    assert_fails(r#"{"x": "a"}"#, &[("decimal(value.?x)", "`decimal(value.?x)`: the text is not a decimal number")]);
}

#[test]
fn rounding_gives_the_same_however_a_number_is_spelt() {
    assert_gives(
        "[10, 10.0, 9007199254740993]",
        &[("value.map(x, math.round(x))", "[10.0,10.0,9007199254740993]"), ("math.floor(value[0]) / 4", "2.5")],
    );
}

#[test]
fn maps_become_text_and_merge() {
    assert_gives(
        r#"{"n":1,"t":"x"}"#,
        &[
            ("toJson(value)", r#""{\"n\":1,\"t\":\"x\"}""#),
            ("toJson({'a': value.?a, 'b': [decimal('1.10')]})", r#""{\"b\":[1.10]}""#),
            ("value.merge({'z': 0, 'n': null, 't': value.?absent})", r#"{"n":null,"t":"x","z":0}"#),
            ("{'a': {'b': 1}}.merge({'a': value})", r#"{"a":{"n":1,"t":"x"}}"#),
        ],
    );
    assert_eq!(
        run("toJson({'a': {env.REGION: 0.0 / double(value)}})", "0").unwrap_err(),
        "`toJson({'a': {env.REGION: 0.0 / double(value)}})`: JSON cannot hold NaN or infinity"
    );
}

#[test]
fn text_is_padded_and_escaped() {
    assert_gives(
        "null",
        &[
            (
                "'%02d|%05d|%3s|%-3s|%07.2f|%1d|%04x'.format([7, -42, 'é', 'é', -1.5, 123, 255])",
                r#""07|-0042|  é|é  |-001.50|123|00ff""#,
            ),
            ("['ÉΣ'.lower(), 'straße'.upper()]", r#"["éς","STRASSE"]"#),
            ("url.encode('a+b &/é~')", r#""a%2Bb%20%26%2F%C3%A9~""#),
            ("url.decode('a+b%20%c3%A9')", r#""a+b é""#),
        ],
    );
    assert_fails(r#""%ff""#, &[("url.decode(value)", "not UTF-8"), ("hex.decode(value)", "not pairs of hex digits")]);
    assert_fails(r#""%1001d%""#, &[("url.decode(value)", "two hex digits"), ("value.format([1])", "from 0 to 1000")]);
}

#[test]
fn a_line_of_csv_reads_back_what_was_written() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut field =
            |_| String::from_iter((0..random.usize(..4)).map(|_| ['é', ',', '"', '\n', ' '][random.usize(..5)]));
        let fields = [0; 3].map(&mut field);
        let quoted = |field: &String| match field.contains([',', '"', '\n']) {
            true => format!("\"{}\"", field.replace('"', "\"\"")),
            false => field.clone(),
        };
        let line = serde_json::to_string(&(fields.each_ref().map(quoted).join(",") + "\r\n")).unwrap();
        assert_gives(&line, &[("parseCsv(value)", &serde_json::to_string(&fields).unwrap())]);
    }
    assert_gives(r#""""#, &[("parseCsv(value)", r#"[""]"#), ("parseCsv('a,b;c', ';')", r#"["a,b","c"]"#)]);
    assert_fails(
        r#"["a,\"b", "a\nb"]"#,
        &[("parseCsv(value[0])", "never closed"), ("parseCsv(value[1])", "more than one line")],
    );
}

#[test]
fn text_after_a_closing_quote_is_no_csv() {
    let lines = r#"["\"12\"34,5", "1,\"say \"hi\" now\"", "5\" nail,\"\"\"\""]"#;
    assert_fails(lines, &[("parseCsv(value[0])", "closing quote"), ("parseCsv(value[1])", "closing quote")]);
    assert_gives(lines, &[("parseCsv(value[2])", r#"["5\" nail","\""]"#)]);
}

#[test]
fn hmac_gives_the_second_case_of_rfc_4231() {
    let digest = r#""5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843""#;
    assert_gives(r#""what do ya want for nothing?""#, &[("hmacSha256('Jefe', value)", digest)]);
}

#[test]
fn no_message_holds_the_key_of_an_hmac() {
    for key in ["env.TOKEN", "'s3cret'", "b's3cret'", "['é, s3cret', r's3cret'][0]", "'s3cret' + value.a"] {
        for source in [format!("hmacSha256({key}, value)"), format!("hmacSha256({key}, 'a') + value")] {
            let message = run(&source, "1").unwrap_err();
            assert!(!message.contains("s3cret"), "{message}");
        }
        let found = mistakes(&format!("[hmacSha256({key}, 1), hmacSha256(hex.decode('s3cret'), value)]"));
        assert!(!format!("{found:?}").contains("s3cret"), "{found:?}");
    }
    assert_fails(
        "1",
        &[
            ("hmacSha256('s3cret', 'a' + value)", "`'a' + value`"),
            ("hmacSha256('k', value)", "`hmacSha256(\"…\", value)`"),
        ],
    );
}

#[test]
fn an_unknown_function_has_its_nearest_names() {
    let help = mistakes("frobnicate(value)").remove(0).help.unwrap();
    assert!(help.starts_with("the nearest names are `") && help.matches('`').count() == 6, "{help}");
}
