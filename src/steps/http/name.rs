//! What a called service is named by. Its URL may hold a secret anywhere but in the host and the port.

use reqwest::Url;

use super::UrlPart;

/// Gives the host and port, or the unset variable that the URL starts with, or `None` if a later variable hides them.
pub fn name(url: &[UrlPart]) -> Option<String> {
    let Some(UrlPart::Text(start)) = url.first() else { return None };
    if start.starts_with("${") {
        return start.split_inclusive('}').next().map(str::to_owned);
    }
    let url = Url::parse(start).ok()?;
    // With a variable in it, what looks like the host may turn out to be the user's name.
    let host = url.host_str().filter(|host| !host.contains('$'))?;
    Some(url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_and_the_port_are_shown() {
        for (url, shown) in [
            ("https://ann:secret@pay.example/secret?key=secret#secret", Some("pay.example")),
            ("http://[::1]:8080/secret/", Some("[::1]:8080")),
            ("https://ann:${PASSWORD}@pay.example?", Some("pay.example")),
            ("${PAYMENTS_URL}/secret/{", Some("${PAYMENTS_URL}")),
            ("https://secret${REST}/orders", None),
            ("https://ann:secret${REST}/orders", None),
        ] {
            assert_eq!(name(&[UrlPart::Text(url.to_owned())]).as_deref(), shown, "{url}");
        }
    }
}
