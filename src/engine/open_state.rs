//! What a timed step holds that an edit could strand, and the words in which such an edit is refused.

use crate::stored::offset_metadata::OffsetMetadata;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenState {
    Windows,
    JoinRecords,
    Keys,
}

impl OpenState {
    /// The step may have left the file, so only its stored outline tells what it was.
    pub fn of(outline: &str) -> OpenState {
        match outline.split(' ').next() {
            Some("join") => OpenState::JoinRecords,
            Some("state") => OpenState::Keys,
            _ => OpenState::Windows,
        }
    }

    /// A join's results that are due no longer count as open, and would be lost all the same.
    pub fn is_in(self, metadata: &OffsetMetadata) -> bool {
        metadata.windows.is_some_and(|windows| windows.open > 0 || windows.due && self == OpenState::JoinRecords)
    }

    pub fn contents(self) -> &'static str {
        match self {
            OpenState::Windows => "open windows of an `aggregate`",
            OpenState::JoinRecords => "waiting records of a `join`",
            OpenState::Keys => "keys of a `state` step",
        }
    }

    pub fn way_out(self) -> &'static str {
        match self {
            OpenState::Windows => {
                "Put the step back as it was, with the `key` or the sources before it. \
                 To count anew, give the stage a new `id`, and a `start` before its open windows"
            }
            OpenState::JoinRecords => {
                "Put the `join` and the steps before it back as they were, \
                 and change them once its sources are quiet and `status` shows that no record waits in it. \
                 To match anew, give the stage a new `id`, and a `start` in `from` and in `with` before the oldest waiting record; \
                 the results since then are written again"
            }
            OpenState::Keys => {
                "Put the `state` back as it was, with the steps and the sources before it. \
                 To build the state anew, or to go on without it and its deadlines, give the stage a new `id` and a `start`"
            }
        }
    }
}
