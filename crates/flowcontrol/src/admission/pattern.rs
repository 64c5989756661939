//! CEL's `matches`. The crate's own would compile its pattern on every call.

use std::cell::RefCell;
use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::types::{CelBool, CelString};
use regex::{Regex, RegexBuilder};

const MAX_REGEX_BYTES: usize = 1 << 20;
const CACHED_REGEXES: usize = 1024;

pub(super) fn regex(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build()
}

pub(super) fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelBool, ExecutionError> {
    thread_local!(static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        if !compiled.contains_key(pattern.inner()) {
            if compiled.len() >= CACHED_REGEXES {
                compiled.clear();
            }
            let new = regex(pattern.inner()).map_err(|error| ExecutionError::function_error("matches", error))?;
            compiled.insert(pattern.inner().to_owned(), new);
        }
        Ok(compiled[pattern.inner()].is_match(text.inner()).into())
    })
}
