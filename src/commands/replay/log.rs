//! Reads the events of one log, whatever its compression and encoding, and notes what is unreadable.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek as _};
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::Serialize;

use super::event::{Event, Parser};
use super::framing::{Framed, Framer, MAX_LINE};

const GZIP: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 32 << 10;
const MAX_LOCATED: usize = 20;
const MAX_REASON: usize = 200;

/// What all logs share.
pub(super) struct Reading {
    parser: Parser,
    line: Vec<u8>,
    pub(super) unreadable: Unreadable,
}

impl Reading {
    pub(super) fn new() -> Self {
        Self { parser: Parser::new(), line: Vec::new(), unreadable: Unreadable::default() }
    }
}

#[derive(Default, Serialize)]
pub(super) struct Unreadable {
    pub(super) count: u64,
    pub(super) first: Vec<BadLine>,
}

#[derive(Serialize)]
pub(super) struct BadLine {
    file: String,
    line: u64,
    message: String,
}

impl fmt::Display for BadLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}

pub(super) struct Log {
    name: String,
    file: Option<Arc<File>>,
    /// `None` once it has ended.
    text: Option<Box<dyn BufRead>>,
    lines: u64,
    /// A line counts as unreadable once, however many faults it has.
    last_bad: u64,
    framer: Framer,
    ready: VecDeque<Event>,
}

impl Log {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = (path != "-").then(|| File::open(path).map(Arc::new)).transpose()?;
        let mut bytes: Box<dyn Read> = match &file {
            Some(file) => Box::new(file.clone()),
            None => Box::new(io::stdin()),
        };
        let mut magic = Vec::new();
        bytes.by_ref().take(2).read_to_end(&mut magic)?;
        let is_gzip = magic == GZIP;
        bytes = Box::new(io::Cursor::new(magic).chain(bytes));
        if is_gzip {
            bytes = Box::new(MultiGzDecoder::new(bytes));
        }
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Ok(Self {
            name: if file.is_some() { path.display().to_string() } else { "standard input".into() },
            file,
            text: Some(Box::new(BufReader::with_capacity(BUFFER_BYTES, text))),
            lines: 0,
            last_bad: 0,
            framer: Framer::default(),
            ready: VecDeque::new(),
        })
    }

    /// Reads on until there is an event, or the log ends.
    pub(super) fn peek(&mut self, reading: &mut Reading) -> Option<&Event> {
        while self.ready.is_empty() && self.text.is_some() {
            self.read_line(reading);
        }
        self.ready.front()
    }

    /// The event that [`Self::peek`] found.
    pub(super) fn take_event(&mut self) -> Option<Event> {
        self.ready.pop_front()
    }

    /// The bytes read, and the file's size. `None` for a stream.
    pub(super) fn progress(&self) -> Option<(u64, u64)> {
        let mut file = self.file.as_deref()?;
        Some((file.stream_position().ok()?, file.metadata().ok()?.len()))
    }

    fn read_line(&mut self, Reading { parser, line, unreadable }: &mut Reading) {
        let Some(text) = &mut self.text else { return };
        self.lines += 1;
        line.clear();
        let mut read = text.take(MAX_LINE as u64 + 1).read_until(b'\n', line);
        let is_too_long = line.len() > MAX_LINE && !line.ends_with(b"\n");
        if is_too_long {
            read = text.skip_until(b'\n').map(|rest| line.len() + rest);
        }
        // Nearly every line is one whole event, and needs no framing.
        if read.is_ok()
            && !is_too_long
            && self.framer.is_idle()
            && let Some(start) = memchr::memchr(b'{', line).filter(|&start| !line[..start].contains(&b'['))
            && let Ok(Some(event)) = parser.parse(&line[start..])
        {
            return self.ready.push_back(event);
        }

        let failure = read.as_ref().err().map(|error| format!("cannot read on: {error}"));
        let mut skip = |line, reason: &str| {
            if std::mem::replace(&mut self.last_bad, line) != line {
                unreadable.add(&self.name, line, reason);
            }
        };
        if let Some(reason) = failure.as_deref().or(is_too_long.then_some("a line over 16 MiB")) {
            skip(self.lines, reason);
        }
        let mut emit = |line, framed: Framed<'_>| match framed.map(|record| parser.parse(record)) {
            Ok(Ok(event)) => self.ready.extend(event),
            Ok(Err(error)) => skip(line, &format!("{error:#}")),
            Err(reason) => skip(line, reason),
        };
        if !is_too_long {
            self.framer.feed(self.lines, line, &mut emit);
        }
        if !matches!(read, Ok(1..)) {
            self.framer.finish(&mut emit);
            self.text = None;
        }
    }
}

/// Whether `path` is a file with an audit event in it. A pipe or a terminal is not read.
pub(super) fn is_audit_log(path: &Path) -> bool {
    let log = path.canonicalize().ok().filter(|path| path.is_file()).and_then(|path| Log::open(&path).ok());
    log.is_some_and(|mut log| log.peek(&mut Reading::new()).is_some())
}

impl Unreadable {
    fn add(&mut self, file: &str, line: u64, reason: &str) {
        self.count += 1;
        if self.first.len() < MAX_LOCATED {
            // serde_json counts lines from the start of the record, not of the file.
            let reason = reason.rsplit_once(" at line 1 column ").map_or(reason, |(reason, _)| reason);
            self.first.push(BadLine {
                file: file.to_owned(),
                line,
                message: reason.chars().take(MAX_REASON).collect(),
            });
        }
    }
}
