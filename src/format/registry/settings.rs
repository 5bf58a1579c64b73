//! How to reach a schema registry.

#[derive(Clone, Debug)]
pub struct RegistrySettings {
    /// They have no slash at the end.
    pub urls: Vec<String>,
    pub credentials: Option<Credentials>,
    /// The certificates to trust in place of the system's, in PEM.
    pub authorities: Option<String>,
}

#[derive(Clone)]
pub enum Credentials {
    Basic { username: String, password: String },
    Bearer(String),
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}
