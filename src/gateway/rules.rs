//! Where a request meets the RequestRules: when it arrives, and again on each reload while its stream is open.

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

    /// The name of a rule that says that this stream is to be closed.
    pub(super) fn closer_of(&self, asked: &Asked) -> Option<String> {
        let case = asked.case(&self.break_glass_groups, self.queues.is_enforcing())?;
        self.classifier.load().rules.closer_of(&case).map(str::to_owned)
    }
}

/// The form in which kubectl shows a warning.
pub(super) fn warning_header(text: &str) -> Option<HeaderValue> {
    HeaderValue::from_bytes(format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")).as_bytes()).ok()
}
