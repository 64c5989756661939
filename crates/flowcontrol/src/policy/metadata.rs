//! An object's `metadata`. Only the name matters to us, but a file that passes here should also apply to a cluster.

use super::field::{Field, Format, OBJECT_NAME};
use super::problem::clip;
use crate::names::{is_dns_subdomain, is_label_value, is_qualified_name};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const WORD: &str = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
const NAME_PREFIX: Format = Format(is_name_prefix, "the start of a valid name");

/// Validates the metadata and gives the object's name. `serial` completes a `generateName`.
pub(super) fn read(field: &Field, serial: usize) -> String {
    // The server sets or drops everything after `uid`, so kubectl's output needs no cleaning up.
    let [name, prefix, labels, annotations, finalizers, owners, namespace, version, uid, ..] = field.object([
        "name",
        "generateName",
        "labels",
        "annotations",
        "finalizers",
        "ownerReferences",
        "namespace",
        "resourceVersion",
        "uid",
        "selfLink",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "managedFields",
    ]);
    for ignored in [namespace, version, uid] {
        ignored.text();
    }
    check_labels(&labels);
    check_annotations(&annotations);
    check_finalizers(&finalizers);
    check_owners(&owners);

    if !prefix.text().is_empty() {
        let prefix = prefix.formatted(NAME_PREFIX);
        if name.text().is_empty() {
            return format!("{prefix:.58}{serial:05}");
        }
    }
    name.formatted(OBJECT_NAME).into()
}

fn is_name_prefix(prefix: &str) -> bool {
    is_dns_subdomain(&prefix.strip_suffix('-').map_or(prefix.into(), |stem| format!("{stem}-0")))
}

fn bad_key(key: &str) -> String {
    format!("{:?} is not a valid key: an optional domain and '/', then {WORD}", clip(key))
}

fn check_labels(labels: &Field) {
    for (key, value) in labels.members() {
        if !is_qualified_name(key) {
            labels.error_at(&value, bad_key(key));
        }
        if !is_label_value(value.text()) {
            labels.error_at(&value, format!("{:?} is not a valid label value: {WORD}", clip(value.text())));
        }
    }
}

fn check_annotations(annotations: &Field) {
    let mut bytes = 0;
    for (key, value) in annotations.members() {
        if !is_qualified_name(&key.to_lowercase()) {
            annotations.error_at(&value, bad_key(key));
        }
        bytes += key.len() + value.text().len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        annotations.error(format!("hold {bytes} bytes, and {MAX_ANNOTATION_BYTES} is the most"));
    }
}

fn check_finalizers(finalizers: &Field) {
    let items = finalizers.list();
    for item in &items {
        let name = item.text();
        if !is_qualified_name(name) {
            finalizers.error_at(item, bad_key(name));
        }
        if !name.contains('/') && !matches!(name, "kubernetes" | "orphan" | "foregroundDeletion") {
            item.error("needs a domain, as in example.com/cleanup");
        }
    }
    if ["orphan", "foregroundDeletion"].iter().all(|&name| items.iter().any(|item| item.text() == name)) {
        finalizers.error("cannot hold both orphan and foregroundDeletion");
    }
}

fn check_owners(owners: &Field) {
    let mut controllers = 0;
    for owner in owners.list() {
        let [required @ .., controller, blocks_deletion] =
            owner.object(["apiVersion", "kind", "name", "uid", "controller", "blockOwnerDeletion"]);
        for field in required {
            field.required_text();
        }
        blocks_deletion.boolean();
        controllers += usize::from(controller.boolean());
    }
    if controllers > 1 {
        owners.error("only one owner can be the controller");
    }
}
