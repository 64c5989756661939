//! The kinds that tests handle.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Kind {
    pub(crate) group: &'static str,
    pub(crate) name: &'static str,
    pub(crate) plural: &'static str,
    pub(crate) is_namespaced: bool,
}

const CLOUD: &str = "cloud.sluice.dev";
const AWS: &str = "aws.sluice.dev";
const AZURE: &str = "azure.sluice.dev";
const GCP: &str = "gcp.sluice.dev";

pub(crate) const SECRET: Kind = namespaced("", "Secret", "secrets");
pub(crate) const EVENT: Kind = namespaced("", "Event", "events");
pub(crate) const CLASS: Kind = global(CLOUD, "ResourceClass", "resourceclasses");
pub(crate) const MYSQL: Kind = namespaced(CLOUD, "MySQLInstance", "mysqlinstances");
pub(crate) const POSTGRES: Kind = namespaced(CLOUD, "PostgreSQLInstance", "postgresqlinstances");
pub(crate) const REDIS: Kind = namespaced(CLOUD, "RedisCluster", "redisclusters");
pub(crate) const BUCKET: Kind = namespaced(CLOUD, "Bucket", "buckets");
pub(crate) const KUBERNETES: Kind = namespaced(CLOUD, "KubernetesCluster", "kubernetesclusters");
pub(crate) const WORKLOAD: Kind = namespaced(CLOUD, "Workload", "workloads");
pub(crate) const GCP_PROVIDER: Kind = global(GCP, "Provider", "providers");
pub(crate) const CLOUD_SQL: Kind = global(GCP, "CloudSQLInstance", "cloudsqlinstances");
pub(crate) const MEMORYSTORE: Kind = global(GCP, "MemorystoreInstance", "memorystoreinstances");
pub(crate) const GKE: Kind = global(GCP, "GKECluster", "gkeclusters");
pub(crate) const GCS: Kind = global(GCP, "GCSBucket", "gcsbuckets");
pub(crate) const AWS_PROVIDER: Kind = global(AWS, "Provider", "providers");
pub(crate) const RDS: Kind = global(AWS, "RDSInstance", "rdsinstances");
pub(crate) const REPLICATION_GROUP: Kind = global(AWS, "ReplicationGroup", "replicationgroups");
pub(crate) const EKS: Kind = global(AWS, "EKSCluster", "eksclusters");
pub(crate) const S3: Kind = global(AWS, "S3Bucket", "s3buckets");
pub(crate) const AZURE_PROVIDER: Kind = global(AZURE, "Provider", "providers");
pub(crate) const MYSQL_SERVER: Kind = global(AZURE, "MySQLServer", "mysqlservers");
pub(crate) const POSTGRES_SERVER: Kind = global(AZURE, "PostgreSQLServer", "postgresqlservers");
pub(crate) const REDIS_CACHE: Kind = global(AZURE, "RedisCache", "rediscaches");
pub(crate) const AKS: Kind = global(AZURE, "AKSCluster", "aksclusters");
pub(crate) const STORAGE_ACCOUNT: Kind = global(AZURE, "StorageAccount", "storageaccounts");
pub(crate) const STORAGE_CONTAINER: Kind = global(AZURE, "StorageContainer", "storagecontainers");

/// The controller's own, each before those that it depends on.
pub(crate) const ALL: &[Kind] = &[
    WORKLOAD,
    MYSQL,
    POSTGRES,
    REDIS,
    BUCKET,
    KUBERNETES,
    CLASS,
    CLOUD_SQL,
    MEMORYSTORE,
    GKE,
    GCS,
    GCP_PROVIDER,
    RDS,
    REPLICATION_GROUP,
    EKS,
    S3,
    AWS_PROVIDER,
    MYSQL_SERVER,
    POSTGRES_SERVER,
    REDIS_CACHE,
    AKS,
    STORAGE_CONTAINER,
    STORAGE_ACCOUNT,
    AZURE_PROVIDER,
];

const fn namespaced(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { group, name, plural, is_namespaced: true }
}

const fn global(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { group, name, plural, is_namespaced: false }
}

impl Kind {
    pub(crate) fn api_version(self) -> String {
        if self.group.is_empty() { "v1".to_owned() } else { format!("{}/v1alpha1", self.group) }
    }

    /// Of its objects in `namespace`, or in all if that is empty.
    pub(crate) fn path(self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let is_scoped = self.is_namespaced && !namespace.is_empty();
        let scope = if is_scoped { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version(), self.plural)
    }
}
