//! The policy in force, with everything that a request needs from its schema worked out in advance.

use std::sync::Arc;

use http::HeaderValue;
use sluice_flowcontrol::scheduler::LevelId;
use sluice_flowcontrol::{LimitResponse, Policy, RequestInfo, User};

use crate::metrics::{ClassMetrics, Metrics};
use crate::queue::Queues;

pub(crate) struct Classifier {
    policy: Policy,
    /// In the order of the policy's schemas.
    classes: Vec<Class>,
}

/// A FlowSchema and its priority level.
pub(crate) struct Class {
    pub(crate) schema: String,
    pub(crate) level: String,
    pub(crate) schema_header: HeaderValue,
    pub(crate) level_header: HeaderValue,
    pub(crate) level_id: LevelId,
    pub(crate) metrics: Arc<ClassMetrics>,
    exempt: bool,
}

/// A request, who it counts for, and where it belongs under the policy that it arrived to.
pub(crate) struct Classified {
    pub(crate) info: RequestInfo,
    pub(crate) user: Arc<User>,
    classifier: Arc<Classifier>,
    schema: usize,
}

impl Classifier {
    /// Also gives the queues the policy's levels.
    pub(crate) fn new(policy: Policy, queues: &Queues, metrics: &Metrics) -> Self {
        let level_ids = queues.configure(policy.levels());
        let header = |name: &str| HeaderValue::from_str(name).expect("validated as a DNS name");
        let classes = policy.schemas().iter().map(|schema| {
            let level = &policy.levels()[schema.level];
            Class {
                schema: schema.name.clone(),
                level: level.name.clone(),
                schema_header: header(&schema.name),
                level_header: header(&level.name),
                level_id: level_ids[schema.level],
                metrics: metrics.flow_control.class(&schema.name, &level.name),
                exempt: level.response == LimitResponse::Exempt,
            }
        });
        Self { classes: classes.collect(), policy }
    }

    pub(crate) fn classify(self: Arc<Self>, user: Arc<User>, info: RequestInfo) -> Classified {
        Classified { schema: self.policy.classify(&user, &info), info, user, classifier: self }
    }
}

impl Classified {
    /// `None` for exec, logs and proxying, which take no seat, as on the server.
    pub(crate) fn class(&self) -> Option<&Class> {
        (!self.info.bypasses_flow_control()).then(|| self.matched())
    }

    /// The schema that matches, also where the request bypasses the queues.
    pub(crate) fn matched(&self) -> &Class {
        &self.classifier.classes[self.schema]
    }

    pub(crate) fn is_exempt(&self) -> bool {
        self.matched().exempt
    }

    pub(crate) fn distinguisher(&self) -> &str {
        self.classifier.policy.distinguisher(self.schema, &self.user, &self.info)
    }
}
