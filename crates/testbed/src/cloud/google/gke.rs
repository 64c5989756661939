//! GKE. Behind each cluster is a real API server that the test has offered.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Google;
use super::operations::Service::Gke;
use super::operations::{Progress, Resource, State, Work};
use super::project::{Served, merge, refusal, require, segment_after, unsupported};
use crate::cloud::{Answer, Call};
use crate::endpoint::Endpoint;

pub(super) fn serve(state: &mut State, call: &Call) -> Served {
    let name = segment_after(call, "clusters").unwrap_or_default();
    let id = match call.action.as_str() {
        "container.operations.get" => {
            let id = segment_after(call, "operations").unwrap_or_default();
            return Ok(operation(id, state.progress(id)?));
        }
        "container.clusters.get" => {
            let mut cluster = find(state, call)?.body.clone();
            cluster["labelFingerprint"] = fingerprint(&cluster).into();
            return Ok(cluster);
        }
        "container.clusters.create" => create(state, call)?,
        "container.clusters.delete" => {
            idle(state, call)?;
            state.start(Gke, name, Work::Delete { final_backup: false }, Some(("status", "STOPPING")))
        }
        _ => {
            let changed = changed(idle(state, call)?.clone(), call)?;
            state.start(Gke, name, Work::Update(changed), Some(("status", "RECONCILING")))
        }
    };
    Ok(operation(&id, Progress::Running))
}

pub(super) fn foreign(name: &str, server: &Endpoint) -> Value {
    let request = json!({"name": name, "nodePools": [{"name": "default-pool", "initialNodeCount": 3}]});
    cluster(&request, Google::REGION, server)
}

fn create(state: &mut State, call: &Call) -> Result<String, Answer> {
    let request = &call.json()["cluster"];
    let name = request["name"].as_str().unwrap_or_default();
    require((1..=40).contains(&name.len()), "A cluster's name has 1 to 40 characters.")?;
    require(request["nodePools"][0].is_object(), "A cluster needs a node pool.")?;
    if state.of(Gke).contains_key(name) {
        return Err(error(409, "ALREADY_EXISTS", "RESOURCE_ALREADY_EXISTS", "A cluster of that name exists."));
    }
    let server = state.next_server().ok_or_else(|| refusal(400, "invalid", "The test has offered no cluster."))?;
    let ready = cluster(request, segment_after(call, "locations").unwrap_or_default(), &server);
    let mut body = ready.clone();
    merge(&mut body, &json!({"endpoint": null, "masterAuth": null}));
    state.of(Gke).insert(name.to_owned(), Resource { body, password: None, is_busy: false });
    Ok(state.start(Gke, name, Work::Create(ready), Some(("status", "PROVISIONING"))))
}

/// With Google's defaults, which are open to the internet.
fn cluster(request: &Value, location: &str, server: &Endpoint) -> Value {
    let version = full_version(request["initialClusterVersion"].as_str().unwrap_or("1.34"));
    let mut body = json!({
        "status": "RUNNING",
        "location": location,
        "network": "default",
        "subnetwork": "default",
        "currentMasterVersion": version,
        "releaseChannel": {"channel": "REGULAR"},
        "endpoint": server.address().to_string(),
        "masterAuth": {"clusterCaCertificate": BASE64_STANDARD.encode(&server.ca_pem)},
        "controlPlaneEndpointsConfig": {"ipEndpointsConfig": {"enabled": true, "enablePublicEndpoint": true}},
    });
    merge(&mut body, request);
    for pool in body["nodePools"].as_array_mut().into_iter().flatten() {
        let config = json!({"machineType": "e2-medium", "diskSizeGb": 100, "imageType": "COS_CONTAINERD", "serviceAccount": "default"});
        let asked = std::mem::replace(pool, json!({"status": "RUNNING", "version": version, "config": config}));
        merge(pool, &asked);
    }
    body
}

fn changed(mut cluster: Value, call: &Call) -> Served {
    let request = call.json();
    match call.action.as_str() {
        "container.clusters.setResourceLabels" => {
            require(request["labelFingerprint"] == fingerprint(&cluster), "The labels have changed meanwhile.")?;
            cluster["resourceLabels"] = request["resourceLabels"].clone();
        }
        "container.clusters.update" => {
            let changes = Vec::from_iter(request["update"].as_object().into_iter().flatten());
            let [(field, value)] = changes[..] else {
                return Err(refusal(400, "invalid", "Make one change at a time."));
            };
            match (field.as_str(), value) {
                ("desiredMasterVersion", Value::String(it)) => {
                    cluster["currentMasterVersion"] = full_version(it).into()
                }
                ("desiredControlPlaneEndpointsConfig", _) => merge(&mut cluster["controlPlaneEndpointsConfig"], value),
                ("desiredReleaseChannel", _) => cluster["releaseChannel"] = value.clone(),
                _ => return Err(unsupported(call)),
            }
        }
        "container.clusters.nodePools.setSize" => {
            merge(pool(&mut cluster, call)?, &json!({"initialNodeCount": request["nodeCount"]}));
        }
        "container.clusters.nodePools.update" => {
            require(request["nodeVersion"].is_string() && request["imageType"].is_string(), "A field is required.")?;
            let config = &mut pool(&mut cluster, call)?["config"];
            if let Some(machine) = request.get("machineType") {
                config["machineType"] = machine.clone();
            }
            if let Some(size) = request["diskSizeGb"].as_str() {
                config["diskSizeGb"] = size.parse::<u32>().ok().into();
            }
        }
        _ => return Err(unsupported(call)),
    }
    Ok(cluster)
}

fn pool<'a>(cluster: &'a mut Value, call: &Call) -> Result<&'a mut Value, Answer> {
    let mut pools = cluster["nodePools"].as_array_mut().into_iter().flatten();
    pools.find(|pool| pool["name"].as_str() == segment_after(call, "nodePools")).ok_or_else(not_found)
}

fn full_version(alias: &str) -> String {
    match alias.matches('.').count() {
        1 => format!("{alias}.3-gke.100"),
        2 => format!("{alias}-gke.100"),
        _ => alias.to_owned(),
    }
}

fn fingerprint(cluster: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    cluster["resourceLabels"].to_string().hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

fn find<'a>(state: &'a mut State, call: &Call) -> Result<&'a Resource, Answer> {
    let cluster = state.of(Gke).get(segment_after(call, "clusters").unwrap_or_default());
    cluster.filter(|it| it.body["location"].as_str() == segment_after(call, "locations")).ok_or_else(not_found)
}

fn idle<'a>(state: &'a mut State, call: &Call) -> Result<&'a Value, Answer> {
    let busy = || error(400, "FAILED_PRECONDITION", "CLUSTER_ALREADY_HAS_OPERATION", "Another operation is running.");
    Some(find(state, call)?).filter(|it| !it.is_busy).map(|it| &it.body).ok_or_else(busy)
}

fn not_found() -> Answer {
    error(404, "NOT_FOUND", "RESOURCE_NOT_FOUND", "Not found.")
}

/// The newer of Google's two forms of error.
fn error(code: u16, status: &str, reason: &str, message: &str) -> Answer {
    let details = json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}]);
    Answer::json(code, &json!({"error": {"code": code, "status": status, "message": message, "details": details}}))
}

fn operation(id: &str, progress: Progress) -> Value {
    match progress {
        Progress::Running => json!({"name": id, "status": "RUNNING"}),
        Progress::Done => json!({"name": id, "status": "DONE"}),
        Progress::Failed(message) => json!({"name": id, "status": "DONE", "error": {"code": 13, "message": message}}),
    }
}
