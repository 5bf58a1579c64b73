//! The headers of records and calls, and the routes of the admin server.

use super::source;
use crate::stored::headers::SPRING_PREFIX;

const HEADER: &str = r#""(x-[a-z-]+|__\w+_schema_id|idempotency-key|traceparent|tracestate)""#;

pub fn headers() -> Vec<String> {
    // The admin server's own are for browsers.
    let files = source::files("").into_iter().filter(|file| !file.starts_with("app/admin/"));
    let (code, report) = (String::from_iter(files.map(|file| source::code(&file))), source::code("task/report.rs"));
    let own = source::found(HEADER, &code).into_iter().map(|[name]| format!("header {name}"));
    let springs = source::found(r#"(?m)^ *add\("([a-z-]+)""#, &report);
    own.chain(springs.iter().map(|[name]| format!("header {SPRING_PREFIX}{name}"))).collect()
}

pub fn routes() -> Vec<String> {
    let code = source::code("app/admin");
    let routes = source::found(r#"\.route\(\s*"([^"]+)",\s*(\w+)\([\w:]+\),?\s*\)"#, &code);
    assert_eq!(routes.len(), code.matches(".route(").count(), "a route is written in a way that the list cannot read");
    routes.iter().map(|[path, method]| format!("route {} {path}", method.to_uppercase())).collect()
}
