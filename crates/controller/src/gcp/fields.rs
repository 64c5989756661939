//! Between a spec's fields and Google's JSON, which leaves out what is false or zero and writes an int64 as a string.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::resources::managed::Details;

/// A region or a zone.
pub(super) const PLACE: &str = "^[a-z][-a-z0-9]{0,62}$";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) type Map = BTreeMap<String, String>;

pub(super) fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

pub(super) fn number(value: &Value) -> Option<u32> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok()
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn map(object: &Value) -> Map {
    let entries = object.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect()
}

/// Ours, and those that others have added.
pub(super) fn merged(actual: &Option<Map>, wanted: &Option<Map>) -> Map {
    actual.iter().chain(wanted).flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub(super) fn details<const N: usize>(entries: [(&str, Option<String>); N]) -> Details {
    entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// For a segment of a path, or a value in a query.
pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Without nulls, nor the objects that held nothing else.
pub(super) fn pruned(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| (name, pruned(value)));
            fields.filter(|(_, it)| !it.is_null() && it.as_object().is_none_or(|it| !it.is_empty())).collect()
        }
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        other => other,
    }
}

/// A network is given by its name, or by its path where another project hosts it.
pub(super) fn network_path(project: &str, network: &str) -> String {
    match network.find("projects/") {
        Some(start) => network[start..].to_owned(),
        None => format!("projects/{project}/global/networks/{network}"),
    }
}

/// The network or subnetwork that the cloud has, in the spec's spelling if that means the same one.
pub(super) fn network_as_spelled(project: &str, wanted: &Option<String>, found: &Value) -> Option<String> {
    let found = found.as_str()?;
    let is_same = |wanted: &&str| {
        network_path(project, wanted) == network_path(project, found)
            || !found.contains('/') && wanted.rsplit('/').next() == Some(found)
    };
    Some(wanted.as_deref().filter(is_same).unwrap_or(found).to_owned())
}
