//! The schema registry: answers what codecs need to know, and tells its outages from bad records.

mod background;
mod client;
mod fetch;
mod resolver;
mod survey;

pub use background::Schemas;
pub use resolver::{Purpose, Resolver};
pub use survey::survey;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RegistryError {
    /// No record is to blame, and asking again later may work.
    #[error("the schema registry cannot be used: {0}")]
    Outage(String),
    /// A person must act. It says how.
    #[error("{0}")]
    Refused(String),
}
