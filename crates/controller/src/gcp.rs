//! Google Cloud.

use crate::cloud::CloudKinds;

pub(crate) fn kinds() -> Option<CloudKinds> {
    None
}
