//! The clouds that this build has.

use crate::cloud::CloudKinds;

pub(crate) fn clouds() -> Vec<CloudKinds> {
    vec![
        #[cfg(feature = "gcp")]
        crate::gcp::kinds(),
    ]
}
