//! An HTTP call as plain data.

#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    /// The `http` step's place among the stage's steps. It has the method, the time-out and the limits.
    pub step: usize,
    pub url: String,
    /// Valid names in lower case, and values with no control characters.
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Option<Vec<u8>>,
}

impl Request {
    pub fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.url.len() + headers + self.body.as_ref().map_or(0, Vec::len)
    }
}

/// A cause goes into logs and dead letters, and so quotes neither the request nor the reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Answered(Answer),
    /// The service cannot have seen the request.
    Unsent(String),
    /// It may have acted on it: the reply was late, cut short, malformed or too large.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: u16,
    /// The names are in lower case.
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rev().find(|(own, _)| own == name).map(|(_, value)| value.as_slice())
    }

    pub fn size(&self) -> usize {
        self.body.len() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }
}
