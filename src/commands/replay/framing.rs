//! Cuts lines into JSON records, whether a line holds many or a record takes many lines.
//!
//! A list of events is never held whole: its elements come out one by one. Nothing is validated here.

use std::borrow::Cow;

/// The most bytes in a line, and in a record.
pub(super) const MAX_LINE: usize = 16 << 20;
/// Where an `EventList` and CloudWatch's documents keep their records.
const LIST_KEYS: [&[u8]; 4] = [b"\"items\"", b"\"events\"", b"\"logEvents\"", b"\"results\""];
const MAX_NESTED_LISTS: usize = 16;

/// A record, or why there is none.
pub(super) type Framed<'a> = Result<&'a [u8], &'static str>;

#[derive(Default)]
pub(super) struct Framer {
    depth: usize,
    /// The depths at which values are records.
    lists: Vec<usize>,
    /// The depth at which `record` began, while it is being collected.
    collecting: Option<usize>,
    record: Vec<u8>,
    /// Where the latest record began.
    began: u64,
}

impl Framer {
    pub(super) fn is_idle(&self) -> bool {
        self.depth == 0
    }

    /// Gives `emit` each record that ends on this line, with the line on which it began.
    pub(super) fn feed(&mut self, number: u64, line: &[u8], emit: &mut impl FnMut(u64, Framed<'_>)) {
        // What continues a record is indented, so this line starts afresh.
        if line
            .first()
            .is_some_and(|&first| first.is_ascii_alphanumeric() || first == b'{' && self.collecting.is_some())
        {
            self.finish(emit);
        }
        let line = if self.is_idle() { unquote_csv(line) } else { Cow::Borrowed(line) };
        let line = line.trim_ascii();
        let start = match line {
            _ if !self.is_idle() => Some(0),
            [] | [b'"', b'{', ..] => Some(0),
            [b'[', rest @ ..] if rest.trim_ascii().first().is_none_or(|next| b"{[]\"".contains(next)) => Some(0),
            _ => memchr::memchr(b'{', line),
        };
        let is_csv_header = || number == 1 && line.ends_with(b"message");
        match start {
            Some(start) => self.scan(number, &line[start..], emit),
            None if is_csv_header() => {}
            None => emit(number, Err("not JSON")),
        }
    }

    /// Reports what is still open.
    pub(super) fn finish(&mut self, emit: &mut impl FnMut(u64, Framed<'_>)) {
        if !self.is_idle() {
            emit(self.began, Err("cut off"));
            *self = Self::default();
        }
    }

    fn scan(&mut self, number: u64, mut rest: &[u8], emit: &mut impl FnMut(u64, Framed<'_>)) {
        let mut is_first = true;
        while let Some(&byte) = rest.first() {
            let Some(length) = (if byte == b'"' { string_length(rest) } else { Some(1) }) else {
                emit(if self.collecting.is_some() { self.began } else { number }, Err("cut off"));
                *self = Self::default();
                return;
            };
            let token;
            (token, rest) = rest.split_at(length);
            let expects_record = self.collecting.is_none() && (self.is_idle() || self.is_in_list());
            match byte {
                b'"' if expects_record && (is_first || !self.is_idle()) => emit(number, Ok(token)),
                b'{' if expects_record => {
                    self.record.clear();
                    (self.collecting, self.began) = (Some(self.depth), number);
                }
                b'[' if self.lists.len() < MAX_NESTED_LISTS && (expects_record || self.follows_list_key()) => {
                    (self.collecting, self.began) = (None, number);
                    self.lists.push(self.depth + 1);
                }
                b']' | b'}' if self.is_in_list() => drop(self.lists.pop()),
                _ => {}
            }
            is_first = false;
            match byte {
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.collecting.is_some() && self.record.len() <= MAX_LINE {
                self.record.extend_from_slice(token);
            }
            if self.collecting.take_if(|depth| *depth == self.depth).is_some() {
                let fits = self.record.len() <= MAX_LINE;
                emit(self.began, if fits { Ok(&self.record) } else { Err("a record over 16 MiB") });
            }
        }
    }

    fn is_in_list(&self) -> bool {
        self.lists.last() == Some(&self.depth)
    }

    /// Only a record's own keys count, not those of the objects that it quotes.
    fn follows_list_key(&self) -> bool {
        let key = || self.record.trim_ascii_end().strip_suffix(b":").map(<[u8]>::trim_ascii_end);
        self.collecting.is_some_and(|depth| depth + 1 == self.depth)
            && key().is_some_and(|key| LIST_KEYS.iter().any(|name| key.ends_with(name)))
    }
}

/// With both quotes. `None` if the line ends first.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut length = 1;
    loop {
        length += memchr::memchr2(b'"', b'\\', text.get(length..)?)? + 1;
        if text[length - 1] == b'"' {
            return Some(length);
        }
        length += 1;
    }
}

/// The JSON in a row of CloudWatch's CSV, where quotes are doubled. Any other line is left as it is.
fn unquote_csv(line: &[u8]) -> Cow<'_, [u8]> {
    let field = || {
        let (start, end) = (memchr::memchr(b'{', line)?, memchr::memrchr(b'}', line)?);
        let is_quoted = line[..start].ends_with(b"\"") && line[start..].starts_with(b"{\"\"");
        str::from_utf8(line.get(start..=end).filter(|_| is_quoted)?).ok()
    };
    field().map_or(Cow::Borrowed(line), |field| field.replace("\"\"", "\"").into_bytes().into())
}
