//! Holds the crate to what kube-apiserver 1.34.3 and kubectl do. The files in `tests/data` that have a `.jsonl`
//! extension are answers recorded from that server, under the policies beside them.

mod bad_input;
mod formats;
mod recorded;
mod request_rules;

use serde_json::Value;
use sluice_flowcontrol::{Loaded, Loader};

fn load(text: &str) -> Loaded {
    let mut loader = Loader::new(true);
    loader.add("policy.yaml", text);
    loader.finish()
}

/// The specs of a file that must load cleanly.
fn specs(text: &str) -> Vec<Value> {
    let loaded = load(text);
    assert_eq!((loaded.errors, loaded.warnings), (vec![], vec![]), "{text}");
    loaded.objects.iter().map(|object| serde_json::to_value(&object.spec).unwrap()).collect()
}

/// The errors of a file that must be refused.
fn errors(text: &str) -> Vec<String> {
    let loaded = load(text);
    assert!(loaded.policy.is_none(), "accepted: {text:.500}");
    loaded.errors.iter().map(ToString::to_string).collect()
}

/// A level named `gold`, whose fifth line is the inside of `limited`.
fn level(version: &str, limited: &str) -> String {
    format!(
        "apiVersion: flowcontrol.apiserver.k8s.io/{version}
kind: PriorityLevelConfiguration
metadata: {{name: gold}}
spec:
  limited: {{limitResponse: {{type: Reject}}, {limited}}}
  type: Limited
"
    )
}

const SCHEMA: &str = "\
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: dev
spec:
  matchingPrecedence: 500
  priorityLevelConfiguration: {name: workload-low}
  rules:
  - subjects:
    - {kind: Group, group: {name: dev}}
    resourceRules:
    - verbs: [get]
      apiGroups: ['']
      resources: [pods]
      namespaces: [team]
      clusterScope: true
";
