//! The admin server of an instance that a test has started.

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{Instance, PATIENCE, block_on, wait_until};

pub struct Admin {
    pub url: String,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Admin {
    /// At the address that the instance logs.
    #[track_caller]
    pub fn of(instance: &Instance) -> Admin {
        let address =
            || Some(instance.log().split_once("admin server listening address=")?.1.split_once('\n')?.0.to_owned());
        wait_until("the admin server listens", || address().is_some());
        Admin { url: format!("http://{}", address().unwrap()) }
    }

    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        self.ask(path, headers, None)
    }

    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: &Value) -> Answer {
        self.ask(path, headers, Some(body))
    }

    fn ask(&self, path: &str, headers: &[(&str, &str)], body: Option<&Value>) -> Answer {
        let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        let url = format!("{}{path}", self.url);
        let request = match body {
            Some(body) => client.post(url).header("content-type", "application/json").body(body.to_string()),
            None => client.get(url),
        };
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        block_on(async {
            let response = request.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Answer { status, headers, body: response.text().await.unwrap() }
        })
    }
}

impl Answer {
    #[track_caller]
    pub fn is(&self, status: u16, saying: &str) {
        assert!(self.status == status && self.body.contains(saying), "{} {}", self.status, self.body);
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}
