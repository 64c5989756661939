//! The `--config` file. Its keys are turned into flags, so that both are parsed and checked by the same code.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args as _, Command};
use serde_json::Value;

use super::Settings;

/// The flags for every key that `given` does not override.
pub(super) fn as_flags(path: &Path, given: &ArgMatches) -> anyhow::Result<Vec<OsString>> {
    // YAML 1.1 would read `accessLog: off` as false.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let keys: Option<BTreeMap<String, Value>> =
        serde_saphyr::from_reader_with_options(std::fs::File::open(path)?, options)?;
    let command = Settings::augment_args(Command::new("serve")).no_binary_name(true);
    let known: BTreeMap<String, &Arg> = command
        .get_arguments()
        .filter(|arg| arg.get_id() != "config")
        .map(|arg| (camel_case(arg.get_id().as_str()), arg))
        .collect();

    let mut flags = Vec::new();
    for (key, value) in keys.unwrap_or_default() {
        let Some(arg) = known.get(&key) else {
            let closest = known.keys().min_by_key(|known| strsim::damerau_levenshtein(known, &key));
            bail!("unknown key {key:?}; did you mean {:?}?", closest.map_or("", String::as_str));
        };
        let own = flags_of(arg, &value, path.parent().unwrap_or(path)).with_context(|| key.clone())?;
        command.clone().try_get_matches_from(&own).map_err(|error| anyhow!("{key}: {}", gist(&error)))?;
        if !matches!(
            given.value_source(arg.get_id().as_str()),
            Some(ValueSource::CommandLine | ValueSource::EnvVariable)
        ) {
            flags.extend(own);
        }
    }
    Ok(flags)
}

/// Relative paths start from the file's `folder`, as in a kubeconfig.
fn flags_of(arg: &Arg, value: &Value, folder: &Path) -> anyhow::Result<Vec<OsString>> {
    let flag = format!("--{}", arg.get_long().unwrap_or_default());
    let text = match (arg.get_action(), value) {
        (_, Value::Null) | (ArgAction::SetTrue, Value::Bool(false)) => return Ok(Vec::new()),
        (ArgAction::SetTrue, Value::Bool(true)) => return Ok(vec![flag.into()]),
        (ArgAction::SetTrue, _) => bail!("expected true or false"),
        (ArgAction::Append, Value::Array(items)) => {
            return Ok(items
                .iter()
                .map(|item| flags_of(arg, item, folder))
                .collect::<anyhow::Result<Vec<_>>>()?
                .concat());
        }
        (_, Value::Array(_) | Value::Object(_)) => bail!("expected a single value"),
        (_, Value::String(text)) => text.clone(),
        (_, other) => other.to_string(),
    };
    let is_path = arg.get_value_parser().type_id() == std::any::TypeId::of::<PathBuf>();
    let mut flag = OsString::from(flag + "=");
    flag.push(if is_path && !text.is_empty() { folder.join(text).into_os_string() } else { text.into() });
    Ok(vec![flag])
}

fn camel_case(id: &str) -> String {
    let mut words = id.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |key, word| key + &word[..1].to_uppercase() + &word[1..])
}

/// clap's message without its advice on the command line.
fn gist(error: &clap::Error) -> String {
    let text = error.to_string();
    let words: Vec<&str> = text.split("\n\n").next().unwrap_or_default().split_whitespace().skip(1).collect();
    words.join(" ")
}
