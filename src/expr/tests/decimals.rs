//! Exact arithmetic.

use bigdecimal::{BigDecimal, RoundingMode};

use super::{assert_fails, assert_gives, run};

#[test]
fn arithmetic_is_exact_and_keeps_its_scale() {
    assert_gives(
        r#"{"price": 4.50, "rate": 0.19, "tiny": 1.5E-3, "round": 12e2}"#,
        &[
            (
                "[decimal(value.price), decimal(value.tiny), decimal(value.round), decimal(0.1)]",
                "[4.50,0.0015,1200,0.1]",
            ),
            ("[decimal('-0.00'), decimal('+007.0'), decimal('.5'), -decimal('0.50')]", "[0.00,7.0,0.5,-0.50]"),
            ("decimal(value.price) * value.rate", "0.8550"),
            (
                "[decimal('1.00') * 3, decimal('0.00') + 3, 3 - decimal('0.00'), decimal('0.00') * 3]",
                "[3.00,3.00,3.00,0.00]",
            ),
            (
                "[decimal('10.00') / 4, decimal(1) / 1024, 100 / decimal('0.25'), decimal('0.00') / 7]",
                "[2.50,0.0009765625,400,0.00]",
            ),
            ("[decimal('7.50') % 2, decimal('-7.5') % decimal('0.40')]", "[1.50,-0.30]"),
            ("int(decimal(value.price) * 100)", "450"),
            ("'%.2f %.1f'.format([decimal('2.675'), 9007199254740993])", r#""2.68 9007199254740993.0""#),
            ("[math.floor(decimal('-0.5')), math.abs(decimal('-0.50')), math.sign(decimal('0.00'))]", "[-1,0.50,0]"),
        ],
    );
}

#[test]
fn a_decimal_compares_with_the_digits_of_any_number() {
    assert_gives(
        r#"{"tenth": 0.10, "close": 0.1000000000000000000001}"#,
        &[
            ("[decimal('0.1') == value.tenth, decimal('0.1') == 0.1, decimal('2.00') == 2]", "[true,true,true]"),
            ("[decimal('0.1') == value.close, decimal('0.1') < value.close]", "[false,true]"),
            ("[decimal(1) < double('Infinity'), decimal(1) == double('NaN')]", "[true,false]"),
        ],
    );
}

#[test]
fn bytes_are_read_as_twos_complement() {
    assert_gives(
        "null",
        &[(
            r"[decimal(b'\x02\xbc', 2), decimal(b'\xff', 2), decimal(b'\x00\xff', 0), decimal(b'\x07', -2)]",
            "[7.00,-0.01,255,700]",
        )],
    );
}

#[test]
fn nothing_is_rounded_silently() {
    assert_fails(
        "1",
        &[
            (
                "decimal(value) / 3",
                r#"the quotient has no end; say how to round it, as in `a.divide(b, 2, "half_even")`"#,
            ),
            ("int(decimal(value) / 2)", "the decimal has a fraction"),
            ("decimal(value) * 1.1", "a decimal does not mix with a double"),
            ("[decimal(value), 1.1].sum()", "a decimal does not mix with a double"),
            ("decimal(value) / 0", "division by zero"),
            ("decimal(value) % 0", "division by zero"),
            ("value.divide(0, 2, 'up')", "division by zero"),
            ("decimal(value / 0.0)", "cannot hold NaN or infinity"),
        ],
    );
}

#[test]
fn only_plain_digits_parse() {
    for text in ["", ".", "-", "1_000", "1,5", " 1", "1e", "--1", "1.-5", "0x10", "NaN", "1e1.5"] {
        assert_fails(&format!("{text:?}"), &[("decimal(value)", "the text is not a decimal number")]);
    }
}

#[test]
fn long_numbers_and_large_exponents_are_refused() {
    let too_long = "the decimal has more than the limit of 1000 digits";
    for record in ["1e999999999", "1e-999999999", "0e99999999999999999999", "1e1000", &"9".repeat(100_000)] {
        assert_fails(record, &[("decimal(value)", too_long), ("decimal(1) + value", too_long)]);
    }
    let sources =
        ["decimal(value) * value", "value.round(-9223372036854775808, 'up')", "decimal(b'1', size([value]) * 5000)"];
    assert_fails("1e600", &sources.map(|source| (source, too_long)));
}

#[test]
fn rounded_division_agrees_with_the_bigdecimal_crate() {
    let roundings = [
        ("up", RoundingMode::Up),
        ("down", RoundingMode::Down),
        ("ceiling", RoundingMode::Ceiling),
        ("floor", RoundingMode::Floor),
        ("half_up", RoundingMode::HalfUp),
        ("half_down", RoundingMode::HalfDown),
        ("half_even", RoundingMode::HalfEven),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (name, mode) in roundings {
        for _ in 0..60 {
            let a = BigDecimal::new(random.i32(-300..300).into(), random.i64(0..3));
            let b = BigDecimal::new([1, -1, 2, -2, 3, 4, -7, 8][random.usize(..8)].into(), random.i64(0..2));
            let scale = random.i64(-1..3);
            let expected = (&a / &b).with_scale_round(scale, mode).with_scale(scale.max(0)).to_plain_string();
            let source = format!("value[0].divide(value[1], {scale}, '{name}')");
            assert_eq!(run(&source, &format!("[{a}, {b}]")), Ok(expected), "{a} / {b}: {source}");
        }
    }
}
