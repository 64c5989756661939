//! Holds traffic to Google's discovery documents, as its Python client ships them.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use crate::cloud::Call;
use crate::tools::Tools;

const APIS: [&str; 6] = ["sqladmin", "container", "redis", "storage", "iam", "cloudresourcemanager"];

#[derive(Default)]
pub(super) struct Discovery {
    /// Each API's, in the order of [`APIS`].
    schemas: Vec<Value>,
    methods: HashMap<String, Method>,
    /// By HTTP method and number of segments.
    routes: HashMap<(String, usize), Vec<Route>>,
}

/// A path's segments, and its action.
type Route = (Vec<String>, String);

struct Method {
    api: usize,
    description: Value,
}

impl Discovery {
    pub(super) fn shared() -> Result<&'static Self> {
        static SHARED: LazyLock<Result<Discovery>> = LazyLock::new(Discovery::load);
        SHARED.as_ref().map_err(|error| anyhow!("cannot load Google's discovery documents: {error:#}"))
    }

    fn load() -> Result<Self> {
        let (folder, mut discovery) = (Tools::google_discovery_documents()?, Self::default());
        for api in APIS {
            let mut document: Value = serde_json::from_slice(&std::fs::read(folder.join(format!("{api}.v1.json")))?)?;
            discovery.add_methods(document["servicePath"].as_str().unwrap_or_default(), &document);
            discovery.schemas.push(document["schemas"].take());
        }
        Ok(discovery)
    }

    fn add_methods(&mut self, prefix: &str, resource: &Value) {
        for (_, method) in entries(&resource["methods"]) {
            let text = |field: &str| method[field].as_str();
            let action = text("id").unwrap_or_default().replace(".projects.", ".").replace(".locations.", ".");
            let path = format!("/{prefix}{}", text("flatPath").or(text("path")).unwrap_or_default());
            let segments: Vec<String> = path.split('/').map(str::to_owned).collect();
            let key = (text("httpMethod").unwrap_or_default().to_owned(), segments.len());
            self.routes.entry(key).or_default().push((segments, action.clone()));
            self.methods.insert(action, Method { api: self.schemas.len(), description: method.clone() });
        }
        entries(&resource["resources"]).for_each(|(_, inner)| self.add_methods(prefix, inner));
    }

    pub(super) fn action(&self, call: &Call) -> Option<&str> {
        let segments: Vec<&str> = call.path().split('/').collect();
        let fits = |(pattern, segment): (&String, &&str)| match pattern.split_once('}') {
            Some((_, verb)) => segment.len() > verb.len() && segment.find(':').map_or("", |at| &segment[at..]) == verb,
            None => pattern == segment,
        };
        let routes = self.routes.get(&(call.method.clone(), segments.len()))?;
        routes.iter().find(|(patterns, _)| patterns.iter().zip(&segments).all(fits)).map(|(_, action)| action.as_str())
    }

    pub(super) fn check_request(&self, call: &Call) -> Result<()> {
        let Method { api, description } = self.methods.get(&call.action).context("there is no such method")?;
        for (name, text) in call.parameters() {
            let schema = &description["parameters"][&name];
            ensure!(schema["location"] == "query", "there is no parameter {name}");
            let value = if schema["type"] == "string" { text.into() } else { text.parse().unwrap_or_default() };
            self.check(*api, schema, &value, true).context(name)?;
        }
        for (name, schema) in entries(&description["parameters"]) {
            let is_required = schema["required"] == true && schema["location"] == "query";
            ensure!(!is_required || call.parameter(name).is_some(), "the parameter {name} is missing");
        }
        match description.get("request") {
            Some(schema) => self.check(*api, schema, &call.json(), true),
            None if call.body.is_empty() => Ok(()),
            None => bail!("it takes no body"),
        }
    }

    pub(super) fn check_response(&self, call: &Call, body: &Value) -> Result<()> {
        let Method { api, description } = &self.methods[&call.action];
        self.check(*api, &description["response"], body, false).context("the response")
    }

    fn check(&self, api: usize, schema: &Value, value: &Value, is_request: bool) -> Result<()> {
        ensure!(!is_request || schema["readOnly"] != true, "it is output only");
        ensure!(!is_request || schema["deprecated"] != true, "it is deprecated");
        let schema = schema["$ref"].as_str().map_or(schema, |name| &self.schemas[api][name]);
        match (schema["type"].as_str().unwrap_or_default(), value) {
            ("object", Value::Object(fields)) => fields.iter().try_for_each(|(name, value)| {
                let field = schema["properties"].get(name).or(schema.get("additionalProperties"));
                let field = field.with_context(|| format!("there is no field {name}"))?;
                self.check(api, field, value, is_request).with_context(|| name.clone())
            }),
            ("array", Value::Array(items)) => {
                items.iter().try_for_each(|it| self.check(api, &schema["items"], it, is_request))
            }
            ("string", Value::String(text)) => {
                let is_number = matches!(schema["format"].as_str(), Some("int64" | "uint64"));
                ensure!(!is_number || text.parse::<i128>().is_ok(), "{value} is not a number");
                ensure!(
                    schema["enum"].as_array().is_none_or(|it| it.contains(value)),
                    "{value} is not one of its values"
                );
                Ok(())
            }
            ("integer", Value::Number(number)) if !number.is_f64() => Ok(()),
            ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) | ("any", _) => Ok(()),
            (kind, _) => bail!("it is not of the type {kind}"),
        }
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flat_map(Map::iter)
}
