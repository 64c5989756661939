//! The ways in which people keep valid policies.

use serde_json::{Value, json};
use sluice_flowcontrol::Loader;

use crate::{SCHEMA, errors, level, load, specs};

fn shares(text: &str) -> Value {
    specs(text)[0]["limited"]["nominalConcurrencyShares"].clone()
}

#[test]
fn every_version_converts_to_v1() {
    for version in ["v1alpha1", "v1beta1", "v1beta2"] {
        assert_eq!(shares(&level(version, "assuredConcurrencyShares: 7")), 7);
        assert_eq!(shares(&level(version, "assuredConcurrencyShares: 0")), 30);
        assert!(errors(&level(version, "nominalConcurrencyShares: 7"))[0].contains("\"assuredConcurrencyShares\"?"));
        assert_eq!(specs(&SCHEMA.replace("/v1", &format!("/{version}"))), specs(SCHEMA));
    }
    let zero = level("v1beta3", "nominalConcurrencyShares: 0");
    let annotated = "gold, annotations: {flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares: ''}";
    assert_eq!(shares(&zero), 30);
    assert_eq!(shares(&zero.replace("gold", annotated)), 0);
}

#[test]
fn spelling_does_not_change_meaning() {
    let variants = [
        SCHEMA.replace('\n', "\r\n"),
        SCHEMA.replace('\n', " # note\n"),
        SCHEMA.replace("true", "yes"),
        SCHEMA.replace("500", "0x1F4"),
        SCHEMA.replace("500", "!!int '500'"),
        SCHEMA.replace("['']", "[~]"),
        SCHEMA.replace("name: dev\n", "name: &name dev\n").replace("{name: dev}", "{name: *name}"),
        SCHEMA.replace("- verbs: [get]", "- <<: [{verbs: [get]}, {verbs: [list], resources: [nodes]}]"),
        format!("%YAML 1.1\n---\n{SCHEMA}...\n"),
        format!("---\n# nothing\n---\n{SCHEMA}--- # nothing\n"),
        format!("{SCHEMA}status: {{conditions: [{{type: Dangling}}]}}\n"),
    ];
    for text in variants {
        assert_eq!(specs(&text), specs(SCHEMA), "{text}");
    }
}

#[test]
fn lists_and_streams_of_json_are_opened() {
    let spec = specs(SCHEMA).remove(0);
    let version = "flowcontrol.apiserver.k8s.io/v1";
    let bare =
        |name| json!({"metadata": {"name": name, "managedFields": [{"fieldsV1": {"f:spec": {}}}]}, "spec": spec});
    let whole = |name| json!({"apiVersion": version, "kind": "FlowSchema", "metadata": {"name": name}, "spec": spec});
    let list = |items: Value| json!({"apiVersion": "v1", "kind": "List", "items": items});
    let texts = [
        format!("{:#}", list(json!([whole("a"), list(json!([whole("b")]))]))).replace("  ", "\t"),
        json!({"apiVersion": version, "kind": "FlowSchemaList", "items": [bare("a"), bare("b")]}).to_string(),
        list(json!([whole("a"), whole("b")])).to_string().replace("List", "list"),
        format!("{:#}\n{:#}\n", whole("a"), whole("b")),
        format!("{}\n---\n{}\n", whole("a"), whole("b")),
    ];
    for text in texts {
        assert_eq!(specs(&text), [spec.clone(), spec.clone()], "{text}");
    }
}

#[test]
fn doubtful_input_is_accepted_with_a_warning() {
    let cases = [
        ("# nothing".into(), "policy.yaml: holds no objects"),
        ("{apiVersion: v1, kind: Namespace, metadata: {name: a}}".into(), "policy.yaml:1: Namespace/a: skipped"),
        (SCHEMA.replace("workload-low", "gone"), "policy.yaml:7: FlowSchema/dev: spec.priorityLevelConfiguration.name"),
        (SCHEMA.replace("500", "0500"), "policy.yaml:6: FlowSchema/dev: spec.matchingPrecedence: the leading zero"),
    ];
    for (text, expected) in cases {
        let loaded = load(&text);
        assert!(loaded.policy.is_some());
        assert!(matches!(&loaded.warnings[..], [only] if only.to_string().starts_with(expected)), "{loaded:?}");
    }
}

#[test]
fn the_later_of_two_objects_wins() {
    let mut loader = Loader::new(false);
    loader.add("a.yaml", &level("v1", "nominalConcurrencyShares: 1"));
    loader.add("b.yaml", &level("v1", "nominalConcurrencyShares: 2"));
    let loaded = loader.finish();
    let policy = loaded.policy.unwrap();
    let levels: Vec<_> = policy.levels().iter().map(|level| (level.name.as_str(), level.shares)).collect();
    assert_eq!(levels, [("catch-all", 5), ("exempt", 0), ("gold", 2)]);
    assert!(loaded.warnings[0].to_string().ends_with("replaces the one at a.yaml:1"));
}
