//! Which service and action a request is for, and how that service words an error.

use serde_json::json;

use crate::cloud::call::form_fields;
use crate::cloud::{Answer, Call};

/// A parameter of RDS, ElastiCache, IAM or STS, which take forms.
pub(super) fn field(call: &Call, name: &str) -> Option<String> {
    form_fields(&call.body).find(|(key, _)| key == name).map(|(_, value)| value).filter(|_| call.path() == "/")
}

pub(super) fn segments(call: &Call) -> Vec<&str> {
    call.path().split('/').filter(|segment| !segment.is_empty()).collect()
}

pub(super) fn service(call: &Call) -> &'static str {
    match (field(call, "Version").as_deref(), segments(call).first()) {
        (Some("2014-10-31"), _) => "rds",
        (Some("2015-02-02"), _) => "elasticache",
        (Some("2010-05-08"), _) => "iam",
        (Some(_), _) => "sts",
        (None, Some(&("clusters" | "tags"))) => "eks",
        (None, _) => "s3",
    }
}

pub(super) fn action(call: &Call) -> String {
    let action = match (service(call), call.method.as_str(), &segments(call)[..]) {
        ("eks", "POST", ["tags", ..]) => "TagResource",
        ("eks", "POST", [_]) => "CreateCluster",
        ("eks", "GET", [_, _]) => "DescribeCluster",
        ("eks", "DELETE", [_, _]) => "DeleteCluster",
        ("eks", "POST", [_, _, "update-config"]) => "UpdateClusterConfig",
        ("eks", "POST", [_, _, "updates"]) => "UpdateClusterVersion",
        ("eks", "GET", [_, _, "updates", _]) => "DescribeUpdate",
        ("eks", "POST", [_, _, "node-groups"]) => "CreateNodegroup",
        ("eks", "GET", [_, _, "node-groups", _]) => "DescribeNodegroup",
        ("eks", "DELETE", [_, _, "node-groups", _]) => "DeleteNodegroup",
        ("eks", "POST", [.., "update-config"]) => "UpdateNodegroupConfig",
        ("eks", "POST", [.., "update-version"]) => "UpdateNodegroupVersion",
        ("s3", method, [_]) => {
            let topics = ["tagging", "versioning", "publicAccessBlock", "versions", "delete"];
            match (method, topics.into_iter().find(|topic| call.parameter(topic).is_some())) {
                ("PUT", None) => "CreateBucket",
                ("DELETE", None) => "DeleteBucket",
                ("GET", Some("tagging")) => "GetBucketTagging",
                ("PUT", Some("tagging")) => "PutBucketTagging",
                ("GET", Some("versioning")) => "GetBucketVersioning",
                ("PUT", Some("versioning")) => "PutBucketVersioning",
                ("GET", Some("publicAccessBlock")) => "GetPublicAccessBlock",
                ("PUT", Some("publicAccessBlock")) => "PutPublicAccessBlock",
                ("GET", Some("versions")) => "ListObjectVersions",
                ("POST", Some("delete")) => "DeleteObjects",
                _ => "",
            }
        }
        _ => return field(call, "Action").unwrap_or_default(),
    };
    action.to_owned()
}

/// With the code that goes with this status in the call's service.
pub(super) fn usual_error(call: &Call, status: u16, message: &str) -> Answer {
    let (status, code) = match (status, service(call)) {
        (429, "s3") => (503, "SlowDown"),
        (429, "eks") => (429, "TooManyRequestsException"),
        (429, _) => (400, "Throttling"),
        (404, "rds") => (404, "DBInstanceNotFound"),
        (404, "elasticache") => (404, "ReplicationGroupNotFoundFault"),
        (404, "eks") => (404, "ResourceNotFoundException"),
        (404, "s3") => (404, "NoSuchBucket"),
        (404, _) => (404, "NoSuchEntity"),
        (409, "s3") => (409, "BucketAlreadyExists"),
        (403, _) => (403, "AccessDenied"),
        (500.., _) => (status, "InternalFailure"),
        _ => (status, "InvalidParameterValue"),
    };
    error(call, status, code, message)
}

pub(super) fn error(call: &Call, status: u16, code: &str, message: &str) -> Answer {
    // No two are alike, so one that leaks into a condition shows.
    let (error, id) = (format!("<Code>{code}</Code><Message>{message}</Message>"), format!("{:?}", call.at));
    let answer = match service(call) {
        "eks" => Answer::json(status, &json!({"message": message})).header("x-amzn-errortype", code),
        "s3" => Answer::text(status, &format!("<Error>{error}</Error>")),
        _ => Answer::text(status, &format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>")),
    };
    answer.header("x-amzn-requestid", &id)
}
