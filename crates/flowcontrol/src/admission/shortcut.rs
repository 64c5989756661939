//! Answers the usual conditions without the interpreter, which takes a microsecond for each comparison.
//!
//! It mirrors the parts of a condition that compare a field of `request` with literals. Any other part is unknown, and
//! as in CEL, `false && unknown` is false and `true || unknown` is true.

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};

use super::facts::{Datum, Facts, RequestField, request_field};
use super::syntax::{field_name, literal};

#[derive(Clone, Debug)]
pub(super) enum Shortcut {
    Unknown,
    Not(Box<Self>),
    /// `&&` is decided by a false operand, and `||` by a true one.
    Either {
        decided_by: bool,
        operands: Vec<Self>,
    },
    Flag(&'static RequestField),
    /// Holds if the field is related like this to any of the texts.
    Text(&'static RequestField, fn(&str, &str) -> bool, Vec<String>),
    ListHas(&'static RequestField, String),
}

impl Shortcut {
    pub(super) fn of(expression: &IdedExpr) -> Self {
        Self::recognize(expression).unwrap_or(Self::Unknown)
    }

    fn recognize(expression: &IdedExpr) -> Option<Self> {
        let Expr::Call(call) = &expression.expr else { return field(expression).map(Self::Flag) };
        let compare = |subject, relation: fn(&str, &str) -> bool, object| {
            Some(Self::Text(field(subject)?, relation, vec![literal(object)?]))
        };
        let equal = |left, right| compare(left, |a, b| a == b, right).or_else(|| compare(right, |a, b| a == b, left));
        let either = |decided_by| Some(Self::Either { decided_by, operands: call.args.iter().map(Self::of).collect() });
        match (call.func_name.as_str(), call.target.as_deref(), call.args.as_slice()) {
            (operators::LOGICAL_AND, None, _) => either(false),
            (operators::LOGICAL_OR, None, _) => either(true),
            (operators::LOGICAL_NOT, None, [operand]) => Some(Self::Not(Box::new(Self::of(operand)))),
            (operators::EQUALS, None, [left, right]) => equal(left, right),
            (operators::NOT_EQUALS, None, [left, right]) => Some(Self::Not(Box::new(equal(left, right)?))),
            (operators::IN, None, [item, IdedExpr { expr: Expr::List(list), .. }])
                if list.optional_indices.is_empty() =>
            {
                Some(Self::Text(field(item)?, |a, b| a == b, list.elements.iter().map(literal).collect::<Option<_>>()?))
            }
            (operators::IN, None, [item, list]) => Some(Self::ListHas(field(list)?, literal(item)?)),
            ("startsWith", Some(subject), [part]) => compare(subject, |a, b| a.starts_with(b), part),
            ("endsWith", Some(subject), [part]) => compare(subject, |a, b| a.ends_with(b), part),
            ("contains", Some(subject), [part]) => compare(subject, |a, b| a.contains(b), part),
            _ => None,
        }
    }

    pub(super) fn answer(&self, facts: &Facts<'_>) -> Option<bool> {
        match self {
            Self::Unknown => None,
            Self::Not(operand) => operand.answer(facts).map(|holds| !holds),
            Self::Either { decided_by, operands } => {
                let mut all_known = true;
                for operand in operands {
                    match operand.answer(facts) {
                        Some(holds) if holds == *decided_by => return Some(holds),
                        answer => all_known &= answer.is_some(),
                    }
                }
                all_known.then_some(!decided_by)
            }
            Self::Flag(field) => match (field.read)(facts) {
                Datum::Flag(flag) => Some(flag),
                _ => None,
            },
            Self::Text(field, relation, texts) => match (field.read)(facts) {
                Datum::Text(own) => Some(texts.iter().any(|text| relation(&own, text))),
                _ => None,
            },
            Self::ListHas(field, text) => match (field.read)(facts) {
                Datum::Texts(own) => Some(own.contains(text)),
                _ => None,
            },
        }
    }
}

fn field(expression: &IdedExpr) -> Option<&'static RequestField> {
    request_field(field_name(expression)?)
}
