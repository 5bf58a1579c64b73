//! `run` holds every expression of the other tests against its projection too.

use super::{VALUE, run, scope};
use crate::base::value::Projection;

const RECORD: &str = r#"{"a":{"x":1,"y":2},"b":[{"x":3,"y":[{"x":4,"y":5}]},{"x":6,"y":[]}],"k":"y","n":0,"s":"text"}"#;

fn paths(read: &Projection) -> String {
    if read.of_field("unnamed").is_some() && read.of_items() == Some(&Projection::WHOLE) {
        return "*".to_owned();
    }
    if let Some(items) = read.of_items() {
        return format!("[{}]", paths(items));
    }
    let fields = ["a", "b", "k", "n", "x", "y"].map(|name| Some(format!("{name}{}", paths(read.of_field(name)?))));
    format!("({})", Vec::from_iter(fields.into_iter().flatten()).join(" "))
}

#[test]
fn an_expression_reads_its_paths_and_all_of_whatever_leaves_them() {
    for (source, read) in [
        ("1", "()"),
        ("value", "*"),
        ("value.a.x + value['a']['y']", "(a(x* y*))"),
        ("value.?a.x.orValue(value.n)", "(a(x*) n*)"),
        ("has(value.a.x) && has(value.b)", "(a(x()) b())"),
        ("size(value.b)", "(b[()])"),
        ("value.b[value.n].x", "(b[(x*)] n*)"),
        ("value.a[value.k]", "(a* k*)"),
        ("(value.n > 0 ? value.a : value.b[0]).x", "(a* b* n*)"),
        ("value.b.map(i, i.x + value.n)", "(b[(x*)] n*)"),
        ("value.b.map(i, i.x > 3, i.y.map(j, j.x + i.x))", "(b[(x* y[(x*)])])"),
        ("value.b.exists(i, value.b.all(j, j.y == []) || i.x == 6)", "(b[(x* y*)])"),
        ("value.b.map(i, i.y).map(i, size(i))", "(b[(y*)])"),
        ("value.b.filter(i, i.x > 3)", "(b*)"),
        ("value.b.sortBy(i, -i.x)", "(b*)"),
        ("value.b.all(at, i, i.x > at)", "(b*)"),
        ("value.a.map(name, name)", "(a*)"),
        ("cel.bind(it, value.a, it.x)", "(a*)"),
        ("'x' in value.a", "(a*)"),
    ] {
        let mut projection = Projection::default();
        scope().compile(source).unwrap().project(VALUE, &mut projection);
        assert_eq!(paths(&projection), read, "{source}");
        run(source, RECORD).unwrap();
    }
}
