//! A Workload on another namespace's cluster.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Tenant, assert_says, cluster_of, config_map, core, deployment};
use crate::support::kinds::WORKLOAD;
use crate::support::{Object, Scene, merged};

const RBAC: &str = "rbac.authorization.k8s.io";

async fn visit(guest: &Scene, host: &Tenant, name: &str, spec: Value) -> Result<Object> {
    let usual = json!({"clusterNamespaces": [host.name], "manifests": [config_map(name, json!({}))]});
    guest.create(WORKLOAD, name, merged(usual, spec)).await
}

#[tokio::test]
async fn sharing_takes_both_sides_and_either_can_withdraw() -> Result<()> {
    let (host, far) = Tenant::with_cluster().await?;
    let guest = host.neighbour().await?;
    let map = core(&format!("guest-{}", guest.name), "configmaps/shop");
    let workload = visit(&guest, &host, "shop", json!({})).await?;
    assert_says(&workload.refused("Unschedulable").await?, "sharedWith");

    host.share("main", &[&guest]).await?;
    assert_eq!(workload.settled().await?["status"]["cluster"], json!({"namespace": host.name, "name": "main"}));
    assert!(far.has(&map).await?);

    workload.patch(json!({"spec": {"clusterNamespaces": null}})).await?;
    assert_says(&workload.refused("Unschedulable").await?, &format!("clusterNamespaces does not have {}", host.name));
    assert!(!far.has(&map).await?);

    workload.patch(json!({"spec": {"clusterNamespaces": [host.name]}})).await?;
    workload.settled().await?;
    host.share("main", &[]).await?;
    workload.refused("Unschedulable").await?;
    assert!(!far.has(&map).await?);
    assert_eq!(cluster_of(&workload.get().await?), "");
    Ok(())
}

#[tokio::test]
async fn a_guest_gets_a_namespace_and_nothing_beyond_it() -> Result<()> {
    let (host, far) = Tenant::with_cluster().await?;
    let guest = host.neighbour().await?;
    host.share("main", &[&guest]).await?;
    let target = format!("guest-{}", guest.name);
    let workload = visit(&guest, &host, "shop", json!({"manifests": [deployment("web")]})).await?;
    workload.settled().await?;

    let object = |api_version: &str, kind: &str, rest| {
        merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": target}}), rest)
    };
    let role = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": target, "name": "default"}],
    });
    let privileged =
        json!({"containers": [{"name": "main", "image": "none", "securityContext": {"privileged": true}}]});
    let (rbac, enforce) = (format!("{RBAC}/v1"), "pod-security.kubernetes.io/enforce");
    let relabelled = json!({"metadata": {"labels": {enforce: "privileged"}}});
    let elsewhere = json!({"metadata": {"namespace": "kube-system"}});
    for (manifest, reason, cause, collection) in [
        (
            object(&rbac, "ClusterRoleBinding", role.clone()),
            "GuestForbidden",
            "cluster-scoped",
            format!("/apis/{rbac}/clusterrolebindings"),
        ),
        (object("v1", "ConfigMap", elsewhere), "GuestForbidden", "kube-system", core("kube-system", "configmaps")),
        (
            object(&rbac, "RoleBinding", role),
            "ApplyFailed",
            "not currently held",
            format!("/apis/{rbac}/namespaces/{target}/rolebindings"),
        ),
        (object("v1", "ResourceQuota", json!({})), "ApplyFailed", "forbidden", core(&target, "resourcequotas")),
        (
            object("v1", "Pod", json!({"spec": privileged})),
            "ApplyFailed",
            "violates PodSecurity \"baseline",
            core(&target, "pods"),
        ),
    ] {
        workload.patch(json!({"spec": {"manifests": [manifest]}})).await?;
        assert_says(&workload.refused(reason).await?, cause);
        assert!(!far.has(&format!("{collection}/{target}")).await?, "{collection}");
    }
    workload.patch(json!({"spec": {"manifests": [object("v1", "Namespace", relabelled.clone())]}})).await?;
    assert_says(&workload.refused("GuestForbidden").await?, "cluster-scoped");

    let plain = json!({"spec": {"containers": [{"name": "main", "image": "none"}]}});
    workload.patch(json!({"spec": {"manifests": [object("v1", "Pod", plain)]}})).await?;
    workload.settled().await?;

    let namespace = format!("/api/v1/namespaces/{target}");
    let attributes = json!({"verb": "patch", "resource": "namespaces", "namespace": target, "name": target});
    let review = json!({"spec": {"user": format!("system:serviceaccount:sluice-system:guest.{target}"), "resourceAttributes": attributes}});
    assert_eq!(
        far.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review).await?["status"]["allowed"],
        false
    );
    far.patch(&namespace, relabelled).await?;
    far.shows(&namespace, "/metadata/labels/pod-security.kubernetes.io~1enforce", json!("baseline")).await
}

#[tokio::test]
async fn a_target_namespace_belongs_to_one_tenant() -> Result<()> {
    let (host, far) = Tenant::with_cluster().await?;
    let (guest, other) = (host.neighbour().await?, host.neighbour().await?);
    host.share("main", &[&guest, &other]).await?;
    let taken = format!("{}-taken", other.name);
    visit(&other, &host, "theirs", json!({"targetNamespace": taken})).await?.settled().await?;

    let workload = visit(&guest, &host, "shop", json!({"targetNamespace": "default"})).await?;
    for (target, why) in [
        ("default", "belongs to the cluster's owner"),
        (&taken, "belongs to another tenant"),
        (&format!("guest-{}", other.name), "is reserved for another tenant"),
        ("kube-later", "is reserved for the cluster's owner"),
        ("sluice-system", "is reserved for the cluster's owner"),
        (&host.name, "is reserved for the cluster's owner"),
    ] {
        workload.patch(json!({"spec": {"targetNamespace": target}})).await?;
        assert_says(&workload.refused("TargetNamespaceRefused").await?, &format!("{target} {why}"));
        assert!(!far.has(&core(target, "configmaps/shop")).await?);
    }
    let owners = host.workload("owners", json!({"targetNamespace": taken})).await?;
    assert_says(&owners.refused("TargetNamespaceRefused").await?, "another tenant");

    workload.patch(json!({"spec": {"targetNamespace": null}})).await?;
    workload.settled().await.map(drop)
}
