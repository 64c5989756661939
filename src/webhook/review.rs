//! Puts one AdmissionReview before the rules.

use std::collections::BTreeMap;

use kube::core::admission::{
    AdmissionRequest, AdmissionResponse, AdmissionReview, META_API_VERSION_V1, META_KIND, Operation,
};
use kube::core::{DynamicObject, GroupVersionResource, TypeMeta};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sluice_flowcontrol::admission::{Facts, Place};
use sluice_flowcontrol::{RequestInfo, User};

use crate::admission::Case;
use crate::gateway::Gateway;

type Review = AdmissionReview<DynamicObject>;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: BTreeMap<String, &'a RawValue>,
}

/// The objects are read apart from the rest, and are `None` if they nest too deeply for us. Failing the whole review
/// for that would let a writer past every rule, since the server ignores a webhook that fails.
fn parse(body: &[u8]) -> anyhow::Result<(AdmissionRequest<DynamicObject>, Option<[Value; 2]>)> {
    let mut fields = serde_json::from_slice::<Envelope<'_>>(body)?.request;
    let [object, old] =
        ["object", "oldObject"].map(|key| serde_json::from_str(fields.remove(key).map_or("null", RawValue::get)).ok());
    let mut request: AdmissionRequest<_> = serde_json::from_str(&serde_json::to_string(&fields)?)?;
    request.types = TypeMeta { api_version: META_API_VERSION_V1.into(), kind: META_KIND.into() };
    Ok((request, object.zip(old).map(Into::into)))
}

pub(super) fn answer(gateway: &Gateway, own_name: Option<&str>, body: &[u8]) -> anyhow::Result<Review> {
    let (request, objects) = parse(body)?;
    let mut response = AdmissionResponse::from(&request);
    let user = User {
        name: request.user_info.username.clone().unwrap_or_default(),
        groups: request.user_info.groups.clone().unwrap_or_default(),
        ..User::default()
    };
    let Some((info, alias)) = as_requests(&request, objects.as_ref())? else { return Ok(response.into_review()) };
    if is_always_allowed(&request.resource) || own_name == Some(user.name.as_str()) {
        return Ok(response.into_review());
    }

    let ruling = gateway.classifier.load().rules.judge(&Case {
        facts: Facts { alias: Some(&alias), objects: objects.as_ref(), ..Facts::new(&info, &user) },
        impersonated: None,
        place: Place::Webhook,
        enforcing: gateway.queues.is_enforcing(),
        dry_run: request.dry_run,
    });
    response.warnings = Some(ruling.warnings).filter(|warnings| !warnings.is_empty());
    if let Some(refusal) = ruling.refusal {
        response.allowed = false;
        response.result = serde_json::from_value(refusal.to_status())?;
    }
    Ok(response.into_review())
}

/// What the cluster, the gateway and the removal of a bad rule depend on.
fn is_always_allowed(resource: &GroupVersionResource) -> bool {
    matches!(
        (resource.group.as_str(), resource.resource.as_str()),
        ("authentication.k8s.io" | "authorization.k8s.io", _)
            | ("coordination.k8s.io", "leases")
            | ("sluice.dev", "requestrules")
            | ("admissionregistration.k8s.io", "validatingwebhookconfigurations" | "mutatingwebhookconfigurations")
    )
}

/// The request under review, and the other one that the server would describe in the same way. `None` if no write.
fn as_requests(
    request: &AdmissionRequest<DynamicObject>,
    objects: Option<&[Value; 2]>,
) -> anyhow::Result<Option<(RequestInfo, RequestInfo)>> {
    let GroupVersionResource { group, version, resource, .. } = &request.resource;
    let parse = |method, name: &str| {
        let root = if group.is_empty() { vec!["api", version] } else { vec!["apis", group, version] };
        let namespace = request.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
        let target = [resource.as_str(), name, request.sub_resource.as_deref().unwrap_or_default()];
        let segments = root.into_iter().chain(scope).chain(target);
        let path: String =
            segments.map(|segment| format!("/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC))).collect();
        RequestInfo::parse(method, &path, "")
    };
    // The deletion of a collection is reviewed object by object, without a name.
    let old_name = objects.and_then(|[_, old]| old["metadata"]["name"].as_str());
    let name = old_name.filter(|_| request.name.is_empty()).unwrap_or(&request.name);
    Ok(Some(match request.operation {
        // The server gives a new Namespace its own name as namespace, but the request was made at cluster scope.
        Operation::Create if (group.as_str(), resource.as_str()) == ("", "namespaces") => {
            let at_cluster_scope = RequestInfo::parse("POST", "/api/v1/namespaces", "")?;
            (at_cluster_scope.clone(), at_cluster_scope)
        }
        Operation::Create => (parse("POST", name)?, parse("POST", name)?),
        Operation::Update => (parse("PUT", name)?, parse("PATCH", name)?),
        Operation::Delete => (parse("DELETE", name)?, parse("DELETE", "")?),
        Operation::Connect => return Ok(None),
    }))
}
