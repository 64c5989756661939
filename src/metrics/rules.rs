//! What each RequestRule has matched.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, Opts, Registry};

use super::register;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Allowed,
    Refused,
    Reported,
    Warned,
    Rerouted,
    Closed,
}

const OUTCOMES: [&str; 6] = ["allowed", "refused", "reported", "warned", "rerouted", "closed"];

pub(crate) struct AllRuleMetrics {
    matches: IntCounterVec,
    condition_errors: IntCounterVec,
    by_name: Mutex<HashMap<String, Arc<RuleMetrics>>>,
}

pub(crate) struct RuleMetrics {
    matches: [IntCounter; OUTCOMES.len()],
    pub(crate) condition_errors: IntCounter,
}

impl AllRuleMetrics {
    pub(super) fn new(registry: &Registry) -> Self {
        let counters =
            |name, help, labels: &[&str]| register(registry, IntCounterVec::new(Opts::new(name, help), labels));
        Self {
            matches: counters("sluice_rule_matches_total", "Requests that a rule applied to.", &["rule", "outcome"]),
            condition_errors: counters(
                "sluice_rule_condition_errors_total",
                "Conditions that failed at run time.",
                &["rule"],
            ),
            by_name: Mutex::default(),
        }
    }

    pub(crate) fn rule(&self, name: &str) -> Arc<RuleMetrics> {
        let new = || RuleMetrics {
            matches: OUTCOMES.map(|outcome| self.matches.with_label_values(&[name, outcome])),
            condition_errors: self.condition_errors.with_label_values(&[name]),
        };
        self.by_name.lock().entry(name.to_owned()).or_insert_with(|| Arc::new(new())).clone()
    }

    pub(super) fn forget_removed(&self) {
        for (name, _) in self.by_name.lock().extract_if(|_, rule| Arc::strong_count(rule) == 1) {
            let _ = OUTCOMES.map(|outcome| self.matches.remove_label_values(&[name.as_str(), outcome]));
            let _ = self.condition_errors.remove_label_values(&[&name]);
        }
    }
}

impl RuleMetrics {
    pub(crate) fn count(&self, outcome: Outcome) {
        self.matches[outcome as usize].inc();
    }

    pub(crate) fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        OUTCOMES.into_iter().zip(self.matches.iter().map(IntCounter::get))
    }
}
