//! A scripted registry with Confluent's contexts and rules, which the real one of these tests lacks.
//! It looks subjects and ids up in the order of Confluent's server.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::http::{Reply, Request};

pub struct Confluent {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Oldest first. Each has its `subject`, `version` and `id`, and what was registered.
    versions: Vec<Value>,
    config: Value,
    /// Requests whose method and target contain the text get the status.
    refusals: Vec<(String, u16)>,
    is_old: bool,
}

impl Confluent {
    pub fn start() -> Confluent {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Confluent { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = Arc::clone(&registry.state);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                if let Some(request) = Request::read(&mut stream) {
                    _ = state.lock().unwrap().serve(&request).write(stream);
                }
            }
        });
        registry
    }

    /// `body` is that of a registration. Returns the id, which each context counts from 1.
    pub fn register(&self, subject: &str, body: Value) -> u32 {
        self.state.lock().unwrap().register(subject, body)["id"].as_u64().unwrap() as u32
    }

    pub fn versions(&self, subject: &str) -> Vec<Value> {
        self.state.lock().unwrap().of(subject).cloned().collect()
    }

    pub fn configure(&self, config: Value) {
        self.state.lock().unwrap().config = config;
    }

    pub fn refuse(&self, request: &str, status: u16) {
        self.state.lock().unwrap().refusals.push((request.to_owned(), status));
    }

    /// From here on, a schema that is asked for by its id comes without its subject.
    pub fn act_as_an_old_version(&self) {
        self.state.lock().unwrap().is_old = true;
    }
}

impl State {
    fn of(&self, subject: &str) -> impl DoubleEndedIterator<Item = &Value> {
        self.versions.iter().filter(move |version| version["subject"] == subject)
    }

    /// The newest that fits in the subject itself, or else in one of its name in any context.
    fn find(&self, subject: &str, fits: impl Fn(&Value) -> bool) -> Option<&Value> {
        let elsewhere = || self.versions.iter().rfind(|it| parts(it).1 == subject && fits(it));
        self.of(subject).rfind(|it| fits(it)).or_else(elsewhere)
    }

    fn register(&mut self, subject: &str, mut new: Value) -> Value {
        if new["ruleSet"].is_null() {
            new["ruleSet"] =
                self.of(subject).last().map_or(&self.config["defaultRuleSet"], |it| &it["ruleSet"]).clone();
        }
        (new["subject"], new["version"]) = (json!(subject), json!(self.of(subject).count() + 1));
        if let Some(known) = self.of(subject).find(|known| is_same(known, &new) && known["ruleSet"] == new["ruleSet"]) {
            return known.clone();
        }
        let context = Vec::from_iter(self.versions.iter().filter(|known| parts(known).0 == parts(&new).0));
        let next = json!(context.iter().filter_map(|known| known["id"].as_u64()).max().unwrap_or(0) + 1);
        let same = context.iter().find(|known| is_same(known, &new) && known["ruleSet"] == new["ruleSet"]);
        new["id"] = same.map_or(next, |known| known["id"].clone());
        self.versions.push(new.clone());
        new
    }

    fn by_id(&self, id: &str, subject: &str) -> Option<&Value> {
        let has_id = |version: &Value| version["id"].as_u64() == id.parse().ok();
        let in_default = || self.versions.iter().find(|it| parts(it).0.is_empty() && has_id(it));
        self.find(subject, has_id).or_else(in_default)
    }

    fn serve(&mut self, request: &Request) -> Reply {
        let decode = |text: &str| percent_decode_str(text).decode_utf8().unwrap().into_owned();
        let line = format!("{} {}", request.method, request.target);
        if let Some((_, status)) = self.refusals.iter().find(|(text, _)| line.contains(text)) {
            return Reply::json(*status, json!({"error_code": status, "message": "refused by the test"}));
        }
        let path = Vec::from_iter(request.path().split('/').skip(1).map(decode));
        let asked_with = request.target.split(['?', '&']).find_map(|pair| pair.strip_prefix("subject="));
        let asked_with = &asked_with.map(decode).unwrap_or_default();
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let answer = match (&*request.method, &Vec::from_iter(path.iter().map(String::as_str))[..]) {
            ("GET", ["schemas", "ids", id]) => self.by_id(id, asked_with).cloned().map(|mut found| {
                found["subject"] = if self.is_old { Value::Null } else { found["subject"].take() };
                found
            }),
            ("GET", ["schemas", "ids", id, "versions"]) => {
                self.by_id(id, asked_with).map(|it| json!([{"subject": it["subject"], "version": it["version"]}]))
            }
            ("GET", ["subjects", subject, "versions"]) => {
                Some(self.of(subject).map(|it| it["version"].clone()).collect())
            }
            ("GET", ["subjects", subject, "versions", number]) => {
                self.find(subject, |it| *number == "latest" || it["version"].as_u64() == number.parse().ok()).cloned()
            }
            ("GET", ["config", ..]) => Some(self.config.clone()).filter(|config| !config.is_null()),
            ("POST", ["subjects", subject]) => self.find(subject, |it| is_same(it, &body)).cloned(),
            ("POST", ["subjects", subject, "versions"]) => Some(json!({"id": self.register(subject, body)["id"]})),
            // Only the call without a version looks past the latest one.
            ("POST", ["compatibility", "subjects", _, "versions", version @ ..]) => {
                Some(json!({"is_compatible": !version.is_empty() || self.config["firstVersionDiffers"] != true}))
            }
            _ => return Reply::json(404, json!({"error_code": 404, "message": "no such path"})),
        };
        let not_found = || Reply::json(404, json!({"error_code": 40401, "message": "not found"}));
        answer.map_or_else(not_found, |answer| Reply::json(200, answer))
    }
}

/// Its context, and its subject there.
fn parts(version: &Value) -> (&str, &str) {
    let subject = version["subject"].as_str().unwrap();
    subject.strip_prefix(':').and_then(|rest| rest.split_once(':')).unwrap_or(("", subject))
}

fn is_same(one: &Value, other: &Value) -> bool {
    let references = |of: &Value| of["references"].as_array().cloned().unwrap_or_default();
    one["schema"] == other["schema"] && references(one) == references(other)
}
