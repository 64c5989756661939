//! Where a request meets the RequestRules: when it arrives, and again on each reload while its stream is open.

use std::sync::Arc;

use http::HeaderValue;

use super::Gateway;
use crate::admission::Ruling;
use crate::asked::Asked;
use crate::classify::Classifier;

impl Gateway {
    pub(super) fn judge(&self, classifier: &Classifier, asked: &Asked) -> Ruling {
        if classifier.rules.is_empty() {
            return Ruling::default();
        }
        let case = asked.case(&self.break_glass_groups, self.queues.is_enforcing());
        case.map(|case| classifier.rules.judge(&case)).unwrap_or_default()
    }

    /// Returns when a rule says that this stream is to be closed, with that rule's name.
    pub(super) async fn until_closed(&self, asked: Arc<Asked>) -> String {
        let mut reloads = self.reloads.subscribe();
        // It looks at once too, since a rule may have come while the request waited.
        loop {
            if let Some(rule) = self.closer_of(&asked) {
                return rule;
            }
            reloads.changed().await.expect("the gateway keeps the sender");
        }
    }

    fn closer_of(&self, asked: &Asked) -> Option<String> {
        let case = asked.case(&self.break_glass_groups, self.queues.is_enforcing())?;
        self.classifier.load().rules.closer_of(&case).map(str::to_owned)
    }
}

/// The form in which kubectl shows a warning.
pub(super) fn warning_header(text: &str) -> Option<HeaderValue> {
    HeaderValue::from_bytes(format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")).as_bytes()).ok()
}
