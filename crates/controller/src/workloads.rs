//! Places Workloads on clusters, and keeps them there.

use crate::world::World;

/// Sets up what wakes a Workload, and returns the future that reconciles them once the caches are filled.
pub(crate) fn prepare(_: &'static World) -> impl Future<Output = ()> {
    std::future::pending()
}

/// The Workload CRD.
pub(crate) fn definition() -> serde_json::Value {
    use crate::resources::workload::{WorkloadSpec, WorkloadStatus, resource};
    let (spec, status) = (crate::crds::schema::<WorkloadSpec>(), crate::crds::schema::<WorkloadStatus>());
    crate::crds::define(&resource(), "Namespaced", spec, Some(status), &[])
}
