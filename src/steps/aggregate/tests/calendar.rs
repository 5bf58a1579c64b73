use crate::task::tests::rig::Rig;

/// Each record is a time and a zone.
fn counting(window: &str) -> Rig {
    let settings = "time: 'value[0]', grace: 0s, max_ahead: 3650d, fields: {n: count()}";
    Rig::new(&format!(
        "steps: [aggregate: {{window: {{{window}}}, {settings}}}, map: [window.start, window.end, value.n]]"
    ))
}

/// The results once every window has closed.
fn closed(rig: &mut Rig) -> Vec<String> {
    rig.driver.close_windows();
    rig.wait(1);
    rig.lines.iter().filter_map(|line| line.strip_prefix("out k ")).map(|line| line.replace('"', "")).collect()
}

#[test]
fn a_window_runs_from_one_local_midnight_to_another_whatever_the_clocks_do() {
    for (window, times, expected) in [
        (
            "day, zone: Europe/Berlin",
            &["2026-03-29T00:30:00+01:00", "2026-03-29T23:30:00+02:00"][..],
            "[2026-03-28T23:00:00Z,2026-03-29T22:00:00Z,2]",
        ),
        ("day, zone: Europe/Berlin", &["2025-10-26T02:30:00+01:00"], "[2025-10-25T22:00:00Z,2025-10-26T23:00:00Z,1]"),
        ("month", &["2026-03-02T00:00:00Z", "2026-03-20T00:00:00Z"], "[2026-03-01T00:00:00Z,2026-04-01T00:00:00Z,2]"),
        (
            "week",
            &["2025-12-29T00:00:00Z", "2026-01-04T23:59:59.999Z"],
            "[2025-12-29T00:00:00Z,2026-01-05T00:00:00Z,2]",
        ),
        ("year, zone: '+05:30'", &["2023-12-31T18:30:00Z"], "[2023-12-31T18:30:00Z,2024-12-31T18:30:00Z,1]"),
        // This day had no midnight.
        (
            "day, zone: America/Sao_Paulo",
            &["2018-11-04T01:00:00-02:00"],
            "[2018-11-04T03:00:00Z,2018-11-05T02:00:00Z,1]",
        ),
        // This one had two.
        ("day, zone: America/Havana", &["2024-11-03T00:30:00-05:00"], "[2024-11-03T04:00:00Z,2024-11-04T05:00:00Z,1]"),
        // A minute into this one, the clocks went back to the day before.
        (
            "day, zone: America/St_Johns",
            &["2010-11-06T23:30:00-03:30"],
            "[2010-11-07T02:30:00Z,2010-11-08T03:30:00Z,1]",
        ),
        // The day after this one was left out.
        ("day, zone: Pacific/Apia", &["2011-12-29T23:59:00-10:00"], "[2011-12-29T10:00:00Z,2011-12-30T10:00:00Z,1]"),
        ("week", &["1970-01-01T00:00:01Z"], "[1970-01-01T00:00:00Z,1970-01-05T00:00:00Z,1]"),
    ] {
        let mut rig = counting(&format!("calendar: {window}"));
        times.iter().for_each(|time| _ = rig.send("k", format!("[{time:?}]")));
        assert_eq!(closed(&mut rig), [expected], "{window} at {times:?}");
    }
}

#[test]
fn one_key_has_a_window_for_each_span_that_its_zones_give() {
    let mut rig = counting("calendar: month, zone: {of: 'value[1]'}");
    for zone in ["UTC", "Europe/London", "Europe/Lisbon"] {
        rig.send("k", format!(r#"["2025-10-15T00:00:00Z", "{zone}"]"#));
    }
    let mut results = closed(&mut rig);
    results.sort();
    assert_eq!(
        results,
        ["[2025-09-30T23:00:00Z,2025-11-01T00:00:00Z,2]", "[2025-10-01T00:00:00Z,2025-11-01T00:00:00Z,1]"]
    );
}

#[test]
fn a_record_with_a_bad_zone_is_one_dead_letter_and_closes_nothing() {
    let mut rig = counting("calendar: day, zone: {of: 'value[1]'}");
    rig.send("k", r#"["2026-01-01T00:00:00Z", "UTC"]"#).outcomes();
    for (zone, message) in
        [(r#""Mars/Olympus""#, "zone: the time zone is neither"), ("null", "zone: it is missing"), ("1", "not int")]
    {
        let outcomes = rig.send("k", format!(r#"["2026-02-01T00:00:00Z", {zone}]"#)).outcomes();
        assert!(matches!(&outcomes[..], [one] if one.contains(message) && !one.contains("Mars")), "{outcomes:?}");
    }
}
