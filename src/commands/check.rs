//! `sluice check`: validates policy files as kube-apiserver would, and warns of likely mistakes.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use serde::Serialize;
use sluice_flowcontrol::{Loaded, Object, Problem};

use crate::policy_files;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Files or folders of YAML or JSON, checked together as one policy
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    /// Keep only the four mandatory built-in objects
    #[arg(long)]
    no_default_policy: bool,

    /// How to print the result
    #[arg(long, short, value_enum, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum Output {
    Text,
    Json,
}

#[derive(Serialize)]
struct Report<'a> {
    objects: &'a [Object],
    errors: &'a [Problem],
    warnings: &'a [Problem],
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut loaded = policy_files::load(&args.paths, !args.no_default_policy);
    loaded.warnings.extend(loaded.lint(SystemTime::now()));
    let Loaded { objects, errors, warnings, .. } = &loaded;
    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        Output::Json => {
            serde_json::to_writer_pretty(&mut out, &Report { objects, errors, warnings })?;
            writeln!(out)?;
        }
        Output::Text => {
            print_problems(&loaded)?;
            let (objects, warnings) = (count(objects.len(), "valid object"), count(warnings.len(), "warning"));
            writeln!(out, "{objects}, {}, {warnings}", count(errors.len(), "error"))?;
        }
    }
    out.flush()?;
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints to standard error, with the errors last so that they stay in view.
pub(super) fn print_problems(loaded: &Loaded) -> io::Result<()> {
    let mut out = BufWriter::new(io::stderr().lock());
    loaded.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    loaded.errors.iter().try_for_each(|error| writeln!(out, "error: {error}"))?;
    out.flush()
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
