//! A rule's CEL condition: what is refused at load, and evaluating the rest.
//!
//! The CEL crate has no type checker. In its place, names are checked against the syntax tree, and types by running
//! each boolean part on a sample request.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr, operators};
use cel::common::types::{CelBool, CelString};
use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use regex::{Regex, RegexBuilder};
use serde::{Serialize, Serializer};

use super::facts::{FIELDS, request_field};
use super::shortcut::{self, Shortcut};
use super::variables::Variables;
use super::{Facts, Place};
use crate::policy::suggest;
use crate::{RequestInfo, User};

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: u16 = 24;
/// The generated parser takes far more stack for each level than a thread usually has.
const PARSER_STACK: usize = 256 << 20;
const MAX_LOOP_LITERAL: usize = 32;
const MAX_REGEX_BYTES: usize = 1 << 20;
const CACHED_REGEXES: usize = 1024;
const TYPE_NAMES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    cel::add_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>, id = "matches")
        .expect("declared once");
    cel::add_member_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>).expect("declared once");
    Arc::new(env)
});

fn regex(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build()
}

/// The crate's own would compile its pattern on every call.
fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelBool, ExecutionError> {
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

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    source: String,
    expression: IdedExpr,
    shortcut: Shortcut,
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Serialize for Condition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.source)
    }
}

impl Condition {
    pub(crate) fn compile(source: &str, place: Place) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("has {} bytes, and {MAX_BYTES} is the most", source.len()));
        }
        let expression = std::thread::scope(|scope| {
            let parser =
                std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || parse(source, place));
            parser.map_err(|error| error.to_string())?.join().map_err(|_| "does not compile")?
        })?;

        let request =
            RequestInfo::parse("GET", "/api/v1/namespaces/default/pods", "limit=500").expect("a valid request");
        let (user, objects) = (User::anonymous(), [serde_json::json!({}), serde_json::json!({})]);
        let sample = Facts { objects: (place == Place::Webhook).then_some(&objects), ..Facts::new(&request, &user) };
        check_boolean(&expression, &sample)?;
        Ok(Self { source: source.to_owned(), shortcut: Shortcut::of(&expression), expression })
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.source.contains(word)
    }

    /// `None` if it fails, or runs out of fuel.
    pub(crate) fn evaluate(&self, facts: &Facts<'_>) -> Option<bool> {
        self.shortcut.answer(facts).or_else(|| self.interpret(facts))
    }

    fn interpret(&self, facts: &Facts<'_>) -> Option<bool> {
        match run(&self.expression, facts) {
            Ok(Value::Bool(holds)) => Some(holds),
            _ => None,
        }
    }
}

fn parse(source: &str, place: Place) -> Result<IdedExpr, String> {
    let expression =
        ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source).map_err(|errors| match errors.errors.first() {
            Some(error) => format!("does not compile, at {}:{}: {}", error.pos.0, error.pos.1, error.msg),
            None => "does not compile".to_owned(),
        })?;
    Scope { place, bound: &[], in_loop: false, depth: 0 }.check(&expression)?;
    Ok(expression)
}

fn run(expression: &IdedExpr, facts: &Facts<'_>) -> Result<Value, ExecutionError> {
    let variables = Variables::new(facts);
    let mut context = Context::with_env(ENV.clone());
    context.set_variable_resolver(&variables);
    let result = catch_unwind(AssertUnwindSafe(|| context.resolve(expression)));
    match result {
        Ok(result) if !variables.ran_dry() => result,
        _ => Err(ExecutionError::function_error("condition", "it was stopped")),
    }
}

/// Operands are tried one by one, since `&&` and `||` would hide a mistake in the one that they do not need.
fn check_boolean(expression: &IdedExpr, sample: &Facts<'_>) -> Result<(), String> {
    use ExecutionError::{DivisionByZero, FunctionError, IndexOutOfBounds, NoSuchKey, Overflow, RemainderByZero};
    if let Expr::Call(call) = &expression.expr
        && [operators::LOGICAL_AND, operators::LOGICAL_OR, operators::LOGICAL_NOT].contains(&call.func_name.as_str())
    {
        return call.args.iter().try_for_each(|operand| check_boolean(operand, sample));
    }
    match run(expression, sample) {
        Ok(Value::Bool(_)) => Ok(()),
        Ok(other) => {
            Err(format!("must be true or false, but gives a value of type {} on a sample request", other.type_of()))
        }
        // These depend on the values, so another request may do.
        Err(
            NoSuchKey(_)
            | IndexOutOfBounds(_)
            | DivisionByZero(_)
            | RemainderByZero(_)
            | Overflow(..)
            | FunctionError { .. },
        ) => Ok(()),
        Err(error) => Err(format!("fails on a sample request: {error}")),
    }
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    place: Place,
    /// The variables of the comprehension that we are in.
    bound: &'a [&'a str],
    in_loop: bool,
    depth: u16,
}

impl Scope<'_> {
    fn check(self, expression: &IdedExpr) -> Result<(), String> {
        if self.depth > MAX_DEPTH {
            return Err("is nested too deeply".into());
        }
        let inner = Scope { depth: self.depth + 1, ..self };
        if let Some(name) = shortcut::field_name(expression).filter(|_| !self.bound.contains(&"request")) {
            return self.check_field(name);
        }
        match &expression.expr {
            Expr::Ident(name) => self.check_variable(name),
            Expr::Select(select) => inner.check(&select.operand),
            // Literals cost no fuel, so a loop over one, or that builds one, has to be short.
            Expr::List(list) if self.in_loop && list.elements.len() > MAX_LOOP_LITERAL => {
                Err(format!("may have lists of {MAX_LOOP_LITERAL} entries at most in a comprehension"))
            }
            Expr::List(list) => list.elements.iter().try_for_each(|element| inner.check(element)),
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => inner.check(&entry.key).and_then(|()| inner.check(&entry.value)),
                EntryExpr::StructField(field) => inner.check(&field.value),
            }),
            Expr::Call(call) => {
                if call.func_name == "matches" {
                    let pattern =
                        call.args.last().and_then(shortcut::literal).ok_or("must give matches() a literal pattern")?;
                    regex(&pattern).map_err(|error| format!("has a bad pattern: {error}"))?;
                }
                call.target.as_deref().into_iter().chain(&call.args).try_for_each(|operand| inner.check(operand))
            }
            // A chain counts too, since each link can double what the last one made.
            Expr::Comprehension(_) if self.in_loop => {
                Err("may not nest or chain all, exists, exists_one, filter and map".into())
            }
            Expr::Comprehension(body) => {
                Scope { in_loop: true, ..inner }.check(&body.iter_range)?;
                let bound =
                    [body.iter_var.as_str(), body.accu_var.as_str(), body.iter_var2.as_deref().unwrap_or_default()];
                let inside = Scope { place: self.place, bound: &bound, in_loop: true, depth: inner.depth };
                [&body.loop_cond, &body.loop_step, &body.result].into_iter().try_for_each(|part| inside.check(part))
            }
            Expr::Struct(_) => Err("may not build messages".into()),
            Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    fn check_field(self, name: &str) -> Result<(), String> {
        match request_field(name) {
            Some(field) if field.only_at.is_some_and(|place| place != self.place) => {
                Err(format!("uses request.{name}, which a webhook cannot see"))
            }
            Some(_) => Ok(()),
            None => Err(format!(
                "uses the unknown field request.{name}; {}",
                suggest(name, &FIELDS.each_ref().map(|field| field.name))
            )),
        }
    }

    fn check_variable(self, name: &str) -> Result<(), String> {
        match name {
            _ if self.bound.contains(&name) || TYPE_NAMES.contains(&name) => Ok(()),
            "object" | "oldObject" if self.place == Place::Webhook => Ok(()),
            "object" | "oldObject" => Err(format!("uses {name}, which needs enforcedAt: Webhook")),
            "request" => Err("may use request only as request.FIELD; every field is always there".into()),
            _ => Err(format!("uses the unknown variable {name}; a text needs quotes, and a field is request.{name}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_agrees_with_the_interpreter() {
        const PARTS: [&str; 12] = [
            "request.verb == 'list'",
            "'pods' != request.resource",
            "request.namespace in ['a', 'b']",
            "'staff' in request.groups",
            "request.user.startsWith('al')",
            "request.path.endsWith('/pods')",
            "request.userAgent.contains('ctl')",
            "request.unbounded",
            "request.limit > 5",
            "request.name.matches('^w')",
            "1 / request.limit == 1",
            "request.groups.exists(g, g == 'staff')",
        ];
        fn random(rng: &mut fastrand::Rng, depth: u32) -> String {
            match rng.u32(..if depth == 0 { 1 } else { 4 }) {
                0 => rng.choice(PARTS).unwrap().to_owned(),
                1 => format!("!({})", random(rng, depth - 1)),
                kind => format!(
                    "({} {} {})",
                    random(rng, depth - 1),
                    ["&&", "||"][kind as usize - 2],
                    random(rng, depth - 1)
                ),
            }
        }
        let users = ["alice", "bob"].map(|name| User::impersonated(name.into(), vec![name.replace("alice", "staff")]));
        let targets =
            [("/api/v1/pods", ""), ("/api/v1/namespaces/a/pods", "limit=9"), ("/api/v1/namespaces/c/secrets/web", "")];
        let (mut rng, mut answered) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200 {
            let condition = Condition::compile(&random(&mut rng, 3), Place::Gateway).unwrap();
            for (path, query) in targets {
                let request = RequestInfo::parse("GET", path, query).unwrap();
                let facts = Facts {
                    user_agent: ["kubectl", ""][rng.usize(..2)],
                    ..Facts::new(&request, &users[rng.usize(..2)])
                };
                assert_eq!(condition.evaluate(&facts), condition.interpret(&facts), "{} on {path}", condition.source);
                answered += u32::from(condition.shortcut.answer(&facts).is_some());
            }
        }
        assert!(answered > 300, "the shortcut answered only {answered} of 600");
    }
}
