//! An outbox table, exported as CSV.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use csv_core::{ReadRecordResult, ReaderBuilder};

use super::buffer::Buffer;
use super::dumps::{looks_like_json, parse_time};
use super::{MAX_RECORD_BYTES, Record, Source};
use crate::input::mistake;

const SEPARATORS: [u8; 4] = *b",;\t|";
const MOST_TITLE_LINES: usize = 20;
pub(super) const BODY_NAMES: [&str; 9] = [
    "payload",
    "body",
    "messagebody",
    "message",
    "data",
    "eventdata",
    "content",
    "json",
    "value",
];
/// Columns that often hold JSON without being the body.
const NOT_BODY_NAMES: [&str; 5] = ["headers", "metadata", "attributes", "properties", "context"];
const ID_NAMES: [&str; 4] = ["messageid", "id", "eventid", "uuid"];
const TIME_NAMES: [&str; 7] = [
    "createdat",
    "insertedat",
    "enqueuedat",
    "occurredat",
    "timestamp",
    "time",
    "publishedat",
];

const SEVERAL_BODIES: &str = "several columns hold JSON; name the body's with --body COLUMN";
const NO_BODY: &str = "this looks like CSV, but no column is named or filled like a body; name it with \
                       --body COLUMN, or pass --format jsonl to judge each line as it is";

enum NoTable {
    NotAHeader,
    NoBody,
    SeveralBodies,
}

pub struct Table {
    rows: Rows,
    columns: usize,
    body: usize,
    id: Option<usize>,
    time: Option<usize>,
}

impl Table {
    /// Looks for a header in the first lines, and consumes up to its end if there is one.
    pub fn find(buffer: &mut Buffer, path: &Path, named: Option<&str>) -> Result<Option<Self>> {
        let (mut start, mut without_body) = (0, None);
        for _ in 0..MOST_TITLE_LINES {
            let Some(first) = buffer.skip_space_from(start) else {
                break;
            };
            let Some((end, ending)) = line_break(buffer, first) else {
                break;
            };
            if matches!(buffer.data()[first], b'{' | b'[') {
                return Ok(None);
            }
            // An unnamed first column starts the line with its separator, which may be a tab.
            let before = memchr::memrchr(ending, &buffer.data()[..first]);
            let line_start = before.map_or(0, |newline| newline + 1);
            let line = &buffer.data()[line_start..end];
            let count = |separator: &u8| memchr::memchr_iter(*separator, line).count();
            let separator = SEPARATORS.into_iter().rev().max_by_key(count);
            let mut rows = Rows::new(separator.unwrap_or(b','));
            let line = memchr::memchr_iter(ending, &buffer.data()[..first]).count() + 1;
            if let Some(header_end) = rows.read(buffer, line_start) {
                match Self::under_header(rows, buffer, header_end, named) {
                    Ok(table) => {
                        buffer.end_lines_with(ending);
                        buffer.discard(header_end);
                        return Ok(Some(table));
                    }
                    Err(NoTable::SeveralBodies) => return Err(mistake(path, line, SEVERAL_BODIES)),
                    Err(NoTable::NoBody) => without_body = without_body.or(Some(line)),
                    Err(NoTable::NotAHeader) => {}
                }
            }
            start = end;
        }
        without_body.map_or(Ok(None), |line| Err(mistake(path, line, NO_BODY)))
    }

    /// Takes the row that `rows` has just read as the header.
    fn under_header(
        mut rows: Rows,
        buffer: &mut Buffer,
        header_end: usize,
        named: Option<&str>,
    ) -> Result<Self, NoTable> {
        if rows.fields().any(looks_like_json) {
            return Err(NoTable::NotAHeader);
        }
        let names: Vec<String> = rows.fields().map(plain_name).collect();
        let column = |name: &str| names.iter().position(|other| other == name);
        let first_of = |wanted: &[&str]| wanted.iter().find_map(|name| column(name));
        let has_row = rows.read(buffer, header_end).is_some();
        let fits = has_row && rows.len() == names.len();
        let holds_json = |index: &usize| fits && looks_like_json(rows.field(*index));
        let mut usual = BODY_NAMES.iter().filter_map(|name| column(name));
        let others: Vec<usize> = (0..names.len())
            .filter(|index| holds_json(index) && !NOT_BODY_NAMES.contains(&&*names[*index]))
            .collect();
        let body = match (named, usual.clone().find(holds_json), &others[..]) {
            (Some(named), ..) => {
                column(&plain_name(named.as_bytes())).ok_or(NoTable::NotAHeader)?
            }
            (None, Some(body), _) => body,
            (None, None, &[body]) if names.len() > 1 => body,
            (None, None, [_, _, ..]) => return Err(NoTable::SeveralBodies),
            (None, None, _) if fits && names.len() > 1 => usual.next().ok_or(NoTable::NoBody)?,
            (None, None, _) => usual.next().ok_or(NoTable::NotAHeader)?,
        };
        Ok(Self {
            columns: names.len(),
            body,
            id: first_of(&ID_NAMES),
            time: first_of(&TIME_NAMES),
            rows,
        })
    }

    pub fn next(&mut self, buffer: &mut Buffer, source: &Arc<Source>) -> Option<Record> {
        loop {
            while matches!(buffer.byte_at(0)?, b'\r' | b'\n') {
                buffer.discard(1);
            }
            let line = buffer.line();
            let end = self.rows.read(buffer, 0);
            let blank = self.rows.fields().all(|cell| cell.trim_ascii().is_empty());
            match end {
                Some(end) if blank => buffer.discard(end),
                Some(end) if self.fits(&buffer.data()[..end]) => {
                    buffer.discard(end);
                    return Some(self.record(source, line));
                }
                // An unclosed quote would take the following rows, so only its line is given up.
                _ => {
                    let size = buffer.discard_line() as usize;
                    buffer.charge_rescan(end.unwrap_or(MAX_RECORD_BYTES).saturating_sub(size));
                    let reason = match end {
                        Some(_) => "the row does not have the header's columns; check its quotes",
                        None => Record::TOO_LONG,
                    };
                    return Some(Record::unreadable(source, line, reason));
                }
            }
        }
    }

    fn fits(&self, text: &[u8]) -> bool {
        let spans_lines = memchr::memchr2(b'\n', b'\r', text.trim_ascii_end()).is_some();
        let balanced = || memchr::memchr_iter(b'"', text).count().is_multiple_of(2);
        let mut extra = self.rows.fields().skip(self.columns);
        self.rows.len() >= self.columns
            && extra.all(<[u8]>::is_empty)
            && (!spans_lines || balanced())
    }

    fn record(&self, source: &Arc<Source>, line: u64) -> Record {
        let cell = self.rows.field(self.body);
        let body = bytea(cell).unwrap_or_else(|| cell.to_vec());
        let text = |column: Option<usize>| {
            let text = String::from_utf8_lossy(self.rows.field(column?).trim_ascii());
            (!text.is_empty()).then(|| text.into_owned())
        };
        Record {
            id: text(self.id),
            timestamp_us: text(self.time).and_then(|time| parse_time(&time)),
            ..Record::new(source, line, body.into())
        }
    }
}

/// Where the line at `from` ends, and in which byte: Excel's "CSV (Macintosh)" has CR alone.
fn line_break(buffer: &mut Buffer, from: usize) -> Option<(usize, u8)> {
    let newline = buffer.line_end(from);
    let text = &buffer.data()[from..newline.unwrap_or(buffer.data().len())];
    match memchr::memchr(b'\r', text.trim_ascii_end()) {
        Some(at) => Some((from + at, b'\r')),
        None => Some((newline?, b'\n')),
    }
}

/// `Created At`, `created_at` and `createdAt` are one name.
pub(super) fn plain_name(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name).to_lowercase();
    name.chars().filter(|one| one.is_alphanumeric()).collect()
}

/// PostgreSQL writes a `bytea` as `\x` and hexadecimal.
fn bytea(cell: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let pairs = cell.strip_prefix(b"\\x")?.chunks(2);
    pairs
        .map(|pair| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8))
        .collect()
}

/// Parses a row without consuming it, so that a bad one can be taken back.
struct Rows {
    parser: csv_core::Reader,
    cells: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Rows {
    const MOST_COLUMNS: usize = 1 << 16;

    fn new(separator: u8) -> Self {
        Self {
            parser: ReaderBuilder::new().delimiter(separator).build(),
            cells: vec![0; 4096],
            ends: vec![0; 64],
            count: 0,
        }
    }

    /// Gives the offset at which the row ends; `None` if there is none, or it is too long.
    fn read(&mut self, buffer: &mut Buffer, start: usize) -> Option<usize> {
        self.parser.reset();
        self.count = 0;
        let (mut at, mut written) = (start, 0);
        while at <= MAX_RECORD_BYTES && self.count < Self::MOST_COLUMNS {
            // The parser takes empty input to mean the end of the file.
            buffer.byte_at(at);
            let (result, read, wrote, ended) = self.parser.read_record(
                &buffer.data()[at..],
                &mut self.cells[written..],
                &mut self.ends[self.count..],
            );
            (at, written, self.count) = (at + read, written + wrote, self.count + ended);
            match result {
                ReadRecordResult::Record => return Some(at),
                ReadRecordResult::End => return None,
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.cells.resize(self.cells.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
            }
        }
        None
    }

    fn len(&self) -> usize {
        self.count
    }

    fn field(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.cells[start..self.ends[index]]
    }

    fn fields(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count).map(|index| self.field(index))
    }
}
