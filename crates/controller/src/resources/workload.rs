//! Workload: manifests for one of the clusters that a tenant may use.

use kube::api::ApiResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, GROUP, Object, api_resource};

pub(crate) type Workload = Object<WorkloadSpec, WorkloadStatus>;

pub(crate) fn resource() -> ApiResource {
    api_resource(GROUP, "Workload", "workloads")
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct WorkloadSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct WorkloadStatus {
    pub(crate) conditions: Conditions,
}

crate::has_conditions!(WorkloadStatus);
