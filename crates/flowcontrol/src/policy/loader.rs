//! Puts the built-in objects and any number of files together into a policy.

use std::collections::{HashMap, HashSet};

use super::manifest::{Manifests, Object, Spec};
use super::problem::Problem;
use super::scalar::Scalar;
use super::yaml::{self, SyntaxError, Value};
use super::{Policy, Specs, builtin};
use crate::admission::{Action, RuleSpec};

/// Collects files. An object replaces a built-in or earlier one of the same kind and name.
#[derive(Debug)]
pub struct Loader {
    specs: Specs,
    manifests: Manifests,
}

/// The outcome of loading.
#[derive(Debug)]
pub struct Loaded {
    /// `None` exactly when there are errors.
    pub policy: Option<Policy>,
    /// The valid objects of the input, in the order read.
    pub objects: Vec<Object>,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Loader {
    /// Starts from Kubernetes' default objects, or else from the mandatory four alone.
    pub fn new(with_defaults: bool) -> Self {
        let specs = if with_defaults { builtin::defaults() } else { builtin::MANDATORY.clone() };
        Self { specs, manifests: Manifests::default() }
    }

    /// Reads YAML or JSON. `file` is only used to say where things are.
    pub fn add(&mut self, file: &str, text: &str) {
        let mut is_empty = true;
        yaml::read_documents(text, |document| {
            is_empty &= document.as_ref().is_ok_and(|node| matches!(node.value, Value::Scalar(Scalar::Null, _)));
            match document {
                Ok(node) => self.manifests.read(file, &node),
                Err(SyntaxError { line, message }) => self.error(file, line, message),
            }
        });
        if is_empty {
            self.warn(file, "holds no objects".into());
        }
    }

    /// Records a file that could not be read. `line` is 0 if no line is at fault.
    pub fn error(&mut self, file: &str, line: usize, message: String) {
        self.manifests.errors.get_mut().push(|| Problem { file: file.into(), line, message, ..Problem::default() });
    }

    /// Records a doubt about a whole file or folder.
    pub fn warn(&mut self, file: &str, message: String) {
        self.manifests.warnings.get_mut().push(|| Problem { file: file.into(), message, ..Problem::default() });
    }

    pub fn finish(self) -> Loaded {
        let Self { mut specs, manifests: Manifests { objects, broken_levels, errors, warnings } } = self;
        let mut warnings = warnings.into_inner();

        let mut latest = HashMap::new();
        for object in &objects {
            if let Some(earlier) = latest.insert((object.kind, &object.name), object) {
                let message = format!("replaces the one at {}:{}", earlier.file, earlier.line);
                warnings.push(|| object.problem(object.line, "metadata.name", message));
            }
            match &object.spec {
                Spec::Schema(spec) => _ = specs.schemas.insert(object.name.clone(), spec.clone()),
                Spec::Level(spec) => _ = specs.levels.insert(object.name.clone(), spec.clone()),
                Spec::Rule(spec) => _ = specs.rules.insert(object.name.clone(), RuleSpec::clone(spec)),
            }
        }

        // A level with errors of its own is not missing.
        let levels: HashSet<_> = specs.levels.keys().chain(&broken_levels).collect();
        for object in objects.iter().filter(|&object| std::ptr::eq(latest[&(object.kind, &object.name)], object)) {
            let (level, field, kind) = match &object.spec {
                Spec::Schema(spec) => (&spec.level.name, "spec.priorityLevelConfiguration.name", "schema"),
                Spec::Rule(spec) => {
                    let Action::PriorityLevel(level) = &spec.action else { continue };
                    (level, "spec.action.priorityLevel", "rule")
                }
                Spec::Level(_) => continue,
            };
            if !levels.contains(level) {
                let message = format!("there is no priority level {level:?}, so this {kind} is ignored");
                warnings.push(|| object.problem(object.level_line, field, message));
            }
        }

        let errors = errors.into_inner().into_vec();
        let policy = errors.is_empty().then(|| Policy::compile(specs));
        Loaded { policy, objects, errors, warnings: warnings.into_vec() }
    }
}
