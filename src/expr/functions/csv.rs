//! One line of CSV.

use std::cell::RefCell;
use std::collections::BTreeMap;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::{Function, either, mismatch};
use crate::base::value::Value;
use crate::expr::{EvalError, EvalResult, Frame};

pub const FUNCTIONS: &[Function] =
    &[either("parseCsv", 1..=2, parse_csv).gives("list").checking(1, |text| separator(text).map(drop))];

thread_local! {
    /// Building a reader takes far longer than reading a line, so one is kept for each separator.
    static READERS: RefCell<BTreeMap<u8, Reader>> = const { RefCell::new(BTreeMap::new()) };
}

fn separator(text: &str) -> Result<u8, EvalError> {
    match *text.as_bytes() {
        [byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(EvalError::new("the separator must be one ASCII character, and no double quote or line break")),
    }
}

fn parse_csv<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (line, separator) = match *args {
        [Value::String(line)] => (line, b','),
        [Value::String(line), Value::String(text)] => (line, separator(text)?),
        _ => return mismatch(args),
    };
    let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).as_bytes();
    if line.is_empty() {
        return frame.list(1, [Value::String("")]);
    }
    // The reader wants room to spare in both of its buffers.
    let room = 2 + line.iter().filter(|&&byte| byte == separator).count();
    frame.charge(4 + line.len() as u64 / 8, line.len() + 1 + room * size_of::<usize>())?;
    let text = frame.arena().alloc_slice_fill_copy(line.len() + 1, 0u8);
    let ends = frame.arena().alloc_slice_fill_copy(room, 0usize);
    let count = READERS.with_borrow_mut(|readers| {
        let reader = readers.entry(separator).or_insert_with(|| ReaderBuilder::new().delimiter(separator).build());
        read(reader, line, text, ends)
    })?;
    if has_text_after_quotes(line, separator) {
        return Err(EvalError::new("a quoted field of the CSV goes on after its closing quote"));
    }
    let text = str::from_utf8(&text[..ends[count - 1]]).map_err(|_| EvalError::not_text())?;
    let mut start = 0;
    frame.list(count, ends[..count].iter().map(|&end| Value::String(&text[std::mem::replace(&mut start, end)..end])))
}

/// The reader would take `"12"34` for 1234, and drop quotes that the writer has failed to double.
fn has_text_after_quotes(line: &[u8], separator: u8) -> bool {
    enum Place {
        Start,
        Bare,
        Quoted,
        AfterQuote,
    }
    let walk = |place, &byte| match place {
        Place::Quoted => Some(if byte == b'"' { Place::AfterQuote } else { Place::Quoted }),
        Place::Start | Place::AfterQuote if byte == b'"' => Some(Place::Quoted),
        _ if [separator, b'\r', b'\n'].contains(&byte) => Some(Place::Start),
        Place::AfterQuote => None,
        Place::Start | Place::Bare => Some(Place::Bare),
    };
    line.contains(&b'"') && line.iter().try_fold(Place::Start, walk).is_none()
}

/// Gives the number of fields.
fn read(reader: &mut Reader, line: &[u8], text: &mut [u8], ends: &mut [usize]) -> Result<usize, EvalError> {
    reader.reset();
    let (ReadRecordResult::InputEmpty, _, written, ended) = reader.read_record(line, text, ends) else {
        return Err(EvalError::new("the text has more than one line of CSV"));
    };
    // The end of the input would close an open quote without a word, and a line break does not.
    match reader.read_record(b"\n", &mut text[written..], &mut ends[ended..]) {
        (ReadRecordResult::Record, _, _, last) => Ok(ended + last),
        _ => Err(EvalError::new("a quoted field of the CSV is never closed")),
    }
}
