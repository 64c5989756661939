//! Reads the logs side by side, always from the one whose next event is oldest, and notes what is unreadable.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal as _, Read, Seek as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::Serialize;

use super::event::{Event, Parser, Time};
use super::framing::{Framed, Framer, MAX_LINE};

const GZIP: [u8; 2] = [0x1f, 0x8b];
const MAX_LOCATED: usize = 20;
const MAX_REASON: usize = 200;
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Logs {
    logs: Vec<Log>,
    oldest: BinaryHeap<Reverse<(Time, usize)>>,
    reading: Reading,
    events: u64,
    /// When progress was last shown, if anybody is watching.
    shown: Option<Instant>,
}

/// What all logs share.
struct Reading {
    parser: Parser,
    line: Vec<u8>,
    unreadable: Unreadable,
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

struct Log {
    name: String,
    file: Option<Arc<File>>,
    /// `None` once it has ended.
    text: Option<Box<dyn BufRead>>,
    lines: u64,
    last_bad: u64,
    framer: Framer,
    ready: VecDeque<Event>,
}

impl Logs {
    pub(super) fn open(paths: &[PathBuf]) -> anyhow::Result<Self> {
        // An export can have thousands of files. If this fails, opening one says so.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let open = |path: &PathBuf| Log::open(path).with_context(|| format!("cannot read {}", path.display()));
        let mut logs = Self {
            logs: paths.iter().map(open).collect::<anyhow::Result<_>>()?,
            oldest: BinaryHeap::new(),
            reading: Reading { parser: Parser::new(), line: Vec::new(), unreadable: Unreadable::default() },
            events: 0,
            shown: io::stderr().is_terminal().then(Instant::now),
        };
        (0..paths.len()).for_each(|index| logs.line_up(index));
        Ok(logs)
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        let Reverse((_, index)) = self.oldest.pop()?;
        let event = self.logs[index].ready.pop_front();
        self.line_up(index);
        self.events += 1;
        if self.events.is_multiple_of(1024) && self.shown.is_some_and(|shown| shown.elapsed() > PROGRESS_EVERY) {
            self.show_progress();
        }
        event
    }

    pub(super) fn finish(self) -> Unreadable {
        if self.shown.is_some() {
            eprint!("\r{:50}\r", "");
        }
        self.reading.unreadable
    }

    fn line_up(&mut self, index: usize) {
        let log = &mut self.logs[index];
        while log.ready.is_empty() && log.text.is_some() {
            log.read_line(&mut self.reading);
        }
        self.oldest.extend(log.ready.front().map(|event| Reverse((event.at, index))));
    }

    fn show_progress(&mut self) {
        let sizes = self.logs.iter().try_fold((0, 0), |(read, all), log| {
            let mut file = log.file.as_deref()?;
            Some((read + file.stream_position().ok()?, all + file.metadata().ok()?.len()))
        });
        let percent = sizes.and_then(|(read, all)| (100 * read).checked_div(all));
        eprint!("\rRead {} events{}", self.events, percent.map(|it| format!(", {it}%")).unwrap_or_default());
        self.shown = Some(Instant::now());
    }
}

impl Log {
    fn open(path: &Path) -> io::Result<Self> {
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
            text: Some(Box::new(BufReader::with_capacity(32 << 10, text))),
            lines: 0,
            last_bad: 0,
            framer: Framer::default(),
            ready: VecDeque::new(),
        })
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
