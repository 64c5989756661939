//! The clouds that this build has.

use crate::cloud::CloudKinds;

pub(crate) fn clouds() -> Vec<CloudKinds> {
    let clouds: [Option<CloudKinds>; _] = [
        #[cfg(feature = "gcp")]
        crate::gcp::kinds(),
    ];
    clouds.into_iter().flatten().collect()
}
