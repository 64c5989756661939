//! `--requests`: classifies JSON lines, for scripts.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context as _;
use serde::Deserialize;
use serde_json::{Value, json};
use sluice_flowcontrol::{Policy, User};

use super::parse;

#[derive(Deserialize)]
struct Line {
    user: String,
    groups: Option<Vec<String>>,
    method: String,
    url: String,
}

/// Answers a bad line with an `error` object and goes on, so that input and output stay in step.
pub(super) fn classify_lines(out: &mut impl Write, policy: &Policy, file: &Path) -> anyhow::Result<ExitCode> {
    let unreadable = || format!("--requests: cannot read {}", file.display());
    let input: Box<dyn BufRead> = if file == "-" {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::new(File::open(file).with_context(unreadable)?))
    };
    let mut code = ExitCode::SUCCESS;
    for (index, line) in input.lines().enumerate() {
        let line = line.with_context(unreadable)?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let answer = classify_line(policy, line).unwrap_or_else(|error| {
            eprintln!("error: {}:{}: {error}", file.display(), index + 1);
            code = ExitCode::FAILURE;
            json!({"error": error.to_string()})
        });
        writeln!(out, "{answer}")?;
    }
    Ok(code)
}

fn classify_line(policy: &Policy, line: &str) -> anyhow::Result<Value> {
    let line: Line = serde_json::from_str(line)?;
    let user = User { name: line.user, groups: line.groups.unwrap_or_default(), ..User::default() };
    let request = parse(&line.method, &line.url)?;
    let schema = (!request.bypasses_flow_control()).then(|| &policy.schemas()[policy.classify(&user, &request)]);
    Ok(json!({
        "verb": request.verb(),
        "apiGroup": request.api_group(),
        "resource": request.resource(),
        "subresource": request.subresource(),
        "namespace": request.namespace(),
        "name": request.name(),
        "isResourceRequest": request.is_resource_request(),
        "flowSchema": schema.map(|schema| &schema.name),
        "priorityLevel": schema.map(|schema| &policy.levels()[schema.level].name),
    }))
}
