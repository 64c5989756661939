//! The server's recorded answers.

use std::collections::BTreeSet;

use serde_json::{Value, from_value, json};
use sluice_flowcontrol::{Loader, Policy, RequestInfo, User, deal, flow_hash};

use crate::load;

const DEFAULT_POLICY: &str = include_str!("../data/policy-default.yaml");
const TENANTS_POLICY: &str = include_str!("../data/policy-tenants.yaml");

fn cases(lines: &str, count: usize) -> Vec<Value> {
    let cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), count);
    cases
}

fn text<'a>(case: &'a Value, key: &str) -> &'a str {
    case[key].as_str().unwrap()
}

fn assert_classifies(policy: &Policy, lines: &str) {
    for case in cases(lines, 600) {
        let groups = from_value(case["groups"].clone()).unwrap();
        let user = User { name: text(&case, "user").into(), groups, ..User::default() };
        let url = text(&case, "url");
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let request = RequestInfo::parse(text(&case, "method"), path, query).unwrap();
        let schema = (!request.bypasses_flow_control()).then(|| &policy.schemas()[policy.classify(&user, &request)]);
        let ours = json!({
            "user": user.name, "groups": user.groups, "method": case["method"], "url": url,
            "verb": request.verb(), "apiGroup": request.api_group(), "resource": request.resource(),
            "subresource": request.subresource(), "namespace": request.namespace(), "name": request.name(),
            "isResourceRequest": request.is_resource_request(),
            "flowSchema": schema.map(|schema| &schema.name),
            "priorityLevel": schema.map(|schema| &policy.levels()[schema.level].name),
        });
        assert_eq!(ours, case);
    }
}

#[test]
fn classification_under_the_default_policy() {
    assert_classifies(&Policy::builtin(), include_str!("../data/cases-default.jsonl"));
}

#[test]
fn classification_under_the_tenants_policy() {
    assert_classifies(&load(TENANTS_POLICY).policy.unwrap(), include_str!("../data/cases-tenants.jsonl"));
}

#[test]
fn validation_and_defaults() {
    for case in cases(include_str!("../data/validation.jsonl"), 97) {
        let (name, loaded) = (text(&case, "name"), load(&case["manifest"].to_string()));
        assert_eq!(loaded.policy.is_some(), case["accepted"], "{name}: {:?}", loaded.errors);
        let fields: BTreeSet<String> = from_value(case["fields"].clone()).unwrap();
        if case["accepted"] == true {
            assert_eq!(json!(loaded.objects[0].spec), case["defaulted"], "{name}");
        } else if !fields.is_empty() {
            // The server names no field when it cannot decode an object.
            assert_eq!(loaded.errors.into_iter().map(|error| error.field).collect::<BTreeSet<_>>(), fields, "{name}");
        }
    }
}

#[test]
fn hands() {
    for case in cases(include_str!("../data/hands.jsonl"), 24) {
        let hash = flow_hash(text(&case, "flowSchema"), text(&case, "distinguisher"));
        let number = |key: &str| from_value(case[key].clone()).unwrap();
        assert_eq!(json!(deal(hash, number("queues"), number("handSize")).collect::<Vec<_>>()), case["hand"], "{case}");
    }
}

#[test]
fn the_built_in_objects_are_the_servers() {
    let mut loader = Loader::new(false);
    loader.add("policy-default.yaml", DEFAULT_POLICY);
    let loaded = loader.finish();
    assert_eq!((loaded.objects.len(), loaded.warnings), (19, vec![]));
    let (recorded, builtin) = (loaded.policy.unwrap(), Policy::builtin());
    assert_eq!(builtin.schemas(), recorded.schemas());
    assert_eq!(builtin.levels(), recorded.levels());
}

#[test]
fn flows_are_distinguished_only_where_there_are_queues_to_choose_from() {
    let policy = Policy::builtin();
    let request = RequestInfo::parse("GET", "/api/v1/namespaces/team/pods", "").unwrap();
    let flow = |user: User| {
        let schema = policy.classify(&user, &request);
        format!("{}/{}", policy.schemas()[schema].name, policy.distinguisher(schema, &user, &request))
    };
    assert_eq!(flow(User::anonymous()), "global-default/system:anonymous");
    assert_eq!(flow(User::impersonated("system:kube-scheduler".into(), vec![])), "kube-scheduler/team");
    assert_eq!(flow(User { name: "groupless".into(), ..User::default() }), "catch-all/");
}
