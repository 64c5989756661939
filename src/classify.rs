//! The policy in force, with everything that a request needs from its schema worked out in advance.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderValue;
use sluice_flowcontrol::admission::Action;
use sluice_flowcontrol::scheduler::LevelId;
use sluice_flowcontrol::{LimitResponse, Policy, Schema};

use crate::admission::Rules;
use crate::asked::Asked;
use crate::metrics::{ClassMetrics, Metrics};
use crate::queue::Queues;

pub(crate) struct Classifier {
    policy: Policy,
    pub(crate) rules: Rules,
    /// The policy's schemas in their own levels, and then all of them again for each level that a rule sends to.
    classes: Vec<Class>,
    /// Where the classes of such a level begin.
    detours: HashMap<String, usize>,
}

/// A FlowSchema and a priority level.
pub(crate) struct Class {
    pub(crate) schema: String,
    pub(crate) level: String,
    pub(crate) schema_header: HeaderValue,
    pub(crate) level_header: HeaderValue,
    pub(crate) level_id: LevelId,
    pub(crate) metrics: Arc<ClassMetrics>,
    exempt: bool,
}

/// A request, and where it belongs under the policy that it arrived to.
pub(crate) struct Classified {
    pub(crate) asked: Arc<Asked>,
    classifier: Arc<Classifier>,
    schema: usize,
    class: usize,
}

impl Classifier {
    /// Also gives the queues the policy's levels. Rules that are among the `previous` ones keep what they have counted.
    pub(crate) fn new(policy: Policy, previous: &Rules, queues: &Queues, metrics: &Metrics) -> Self {
        let level_ids = queues.configure(policy.levels());
        let header = |name: &str| HeaderValue::from_str(name).expect("validated as a DNS name");
        let class = |schema: &Schema, index: usize| {
            let level = &policy.levels()[index];
            Class {
                schema: schema.name.clone(),
                level: level.name.clone(),
                schema_header: header(&schema.name),
                level_header: header(&level.name),
                level_id: level_ids[index],
                metrics: metrics.flow_control.class(&schema.name, &level.name),
                exempt: level.response == LimitResponse::Exempt,
            }
        };
        let mut classes: Vec<Class> = policy.schemas().iter().map(|schema| class(schema, schema.level)).collect();
        let mut detours = HashMap::new();
        for (index, level) in policy.levels().iter().enumerate() {
            if policy
                .rules()
                .iter()
                .any(|rule| matches!(&rule.spec.action, Action::PriorityLevel(name) if *name == level.name))
            {
                detours.insert(level.name.clone(), classes.len());
                classes.extend(policy.schemas().iter().map(|schema| class(schema, index)));
            }
        }
        Self { rules: Rules::new(policy.rules(), previous, metrics), classes, detours, policy }
    }

    /// `level` is the one that a rule has chosen.
    pub(crate) fn classify(self: Arc<Self>, asked: Arc<Asked>, level: Option<&str>) -> Arc<Classified> {
        let schema = self.policy.classify(asked.user(), &asked.info);
        let class = schema + level.and_then(|level| self.detours.get(level)).unwrap_or(&0);
        Arc::new(Classified { asked, classifier: self, schema, class })
    }
}

impl Classified {
    /// `None` for exec, logs and proxying, which take no seat, as on the server.
    pub(crate) fn class(&self) -> Option<&Class> {
        (!self.asked.info.bypasses_flow_control()).then(|| self.matched())
    }

    /// The schema that matches, also where the request bypasses the queues.
    pub(crate) fn matched(&self) -> &Class {
        &self.classifier.classes[self.class]
    }

    pub(crate) fn is_under(&self, classifier: &Arc<Classifier>) -> bool {
        Arc::ptr_eq(&self.classifier, classifier)
    }

    pub(crate) fn is_exempt(&self) -> bool {
        self.matched().exempt
    }

    pub(crate) fn distinguisher(&self) -> &str {
        match self.classifier.policy.distinguisher(self.schema, self.asked.user(), &self.asked.info) {
            // `exempt` has no flows of its own, and those whom a rule takes out of it should not have to share one.
            "" if self.class != self.schema => &self.asked.real.name,
            distinguisher => distinguisher,
        }
    }
}
