//! Why a value could not be decoded or encoded.

use std::fmt;

use crate::base::limits;
use crate::base::value::Value;

pub type FormatResult<T = ()> = Result<T, FormatError>;

/// Names the field and the cause, never a field's contents.
#[derive(Debug, thiserror::Error)]
pub struct FormatError(Box<FormatErrorDetail>);

#[derive(Debug)]
struct FormatErrorDetail {
    /// The innermost segment comes first, as an error gathers them on its way out.
    path: Vec<String>,
    cause: String,
}

/// Longer paths are shown from their outer end.
const SHOWN_SEGMENTS: usize = 12;

impl FormatError {
    #[cold]
    pub fn new(cause: impl Into<String>) -> Self {
        FormatError(Box::new(FormatErrorDetail { path: Vec::new(), cause: cause.into() }))
    }

    pub fn too_deep() -> Self {
        Self::new(format!("it nests deeper than the limit of {} levels", limits::NESTING))
    }

    pub fn too_many_elements() -> Self {
        Self::new(format!("it has more than the limit of {} elements", limits::ELEMENTS))
    }

    #[inline]
    pub fn check_size(bytes: usize) -> Result<(), Self> {
        if bytes > limits::VALUE_BYTES {
            return Err(Self::new(format!("it is larger than the limit of {} MiB", limits::VALUE_BYTES >> 20)));
        }
        Ok(())
    }

    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    #[cold]
    pub fn at_index(mut self, index: usize) -> Self {
        self.0.path.push(format!("[{index}]"));
        self
    }

    /// A key that does not look like a field's name may be data, such as an address or an account: it shows as `*`.
    #[cold]
    pub fn at_key(mut self, key: Value<'_>) -> Self {
        let name = match key {
            Value::String(name) if is_field_name(name) => name,
            _ => "*",
        };
        self.0.path.push(format!(".{name}"));
        self
    }
}

fn is_field_name(name: &str) -> bool {
    name.len() <= 64
        && name.bytes().filter(u8::is_ascii_digit).count() <= 3
        && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl fmt::Display for FormatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FormatErrorDetail { path, cause } = &*self.0;
        if !path.is_empty() {
            let shown: String = path.iter().rev().take(SHOWN_SEGMENTS).map(String::as_str).collect();
            let more = if path.len() > SHOWN_SEGMENTS { "…" } else { "" };
            write!(f, "field {}{more}: ", shown.trim_start_matches('.'))?;
        }
        f.write_str(cause)
    }
}
