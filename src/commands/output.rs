//! What the commands have in common in how they print.

use std::io::{self, BufWriter, Write as _};

use sluice_flowcontrol::Loaded;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Output {
    Text,
    Json,
}

/// Prints to standard error, with the errors last so that they stay in view.
pub(super) fn print_problems(loaded: &Loaded) -> io::Result<()> {
    let mut out = BufWriter::new(io::stderr().lock());
    loaded.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    loaded.errors.iter().try_for_each(|error| writeln!(out, "error: {error}"))?;
    out.flush()
}

/// Without what a terminal would obey, or what would turn the text after it around.
pub(super) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'), "\u{fffd}")
}
