//! The policy in force, with everything that a request needs from its schema worked out in advance.

use std::sync::Arc;

use http::HeaderValue;
use sluice_flowcontrol::scheduler::LevelId;
use sluice_flowcontrol::{LimitResponse, Policy, Route};

use crate::admission::Rules;
use crate::asked::Asked;
use crate::metrics::{ClassMetrics, Metrics};
use crate::queue::Queues;

pub(crate) struct Classifier {
    policy: Policy,
    pub(crate) rules: Rules,
    /// One for each of the policy's routes.
    classes: Vec<Class>,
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
    route: Route,
}

impl Classifier {
    /// Also gives the queues the policy's levels. Rules that are among the `previous` ones keep what they have counted.
    pub(crate) fn new(policy: Policy, previous: &Rules, queues: &Queues, metrics: &Metrics) -> Self {
        let level_ids = queues.configure(policy.levels());
        let header = |name: &str| HeaderValue::from_str(name).expect("validated as a DNS name");
        let class = |route: Route| {
            let (schema, level) = (&policy.schemas()[route.schema], &policy.levels()[route.level]);
            Class {
                schema: schema.name.clone(),
                level: level.name.clone(),
                schema_header: header(&schema.name),
                level_header: header(&level.name),
                level_id: level_ids[route.level],
                metrics: metrics.flow_control.class(&schema.name, &level.name),
                exempt: level.response == LimitResponse::Exempt,
            }
        };
        let classes = policy.routes().map(class).collect();
        Self { rules: Rules::new(policy.rules(), previous, metrics), classes, policy }
    }

    /// `level` is the one that a rule has chosen.
    pub(crate) fn classify(self: Arc<Self>, asked: Arc<Asked>, level: Option<&str>) -> Arc<Classified> {
        let route = self.policy.route(asked.user(), &asked.info, level);
        Arc::new(Classified { asked, classifier: self, route })
    }
}

impl Classified {
    /// `None` for exec, logs and proxying, which take no seat, as on the server.
    pub(crate) fn class(&self) -> Option<&Class> {
        (!self.asked.info.bypasses_flow_control()).then(|| self.matched())
    }

    /// The schema that matches, also where the request bypasses the queues.
    pub(crate) fn matched(&self) -> &Class {
        &self.classifier.classes[self.route.index]
    }

    pub(crate) fn is_under(&self, classifier: &Arc<Classifier>) -> bool {
        Arc::ptr_eq(&self.classifier, classifier)
    }

    pub(crate) fn is_exempt(&self) -> bool {
        self.matched().exempt
    }

    pub(crate) fn distinguisher(&self) -> &str {
        self.classifier.policy.flow_on(self.route, self.asked.user(), &self.asked.real, &self.asked.info)
    }
}
