//! moto with boto3, and ministack. They need different versions of botocore, so each has an environment of its own.

use std::path::PathBuf;

use anyhow::Result;

use super::{Tools, python};

const MOTO: [&str; 27] = [
    "moto==5.2.7",
    "boto3==1.45.8",
    "blinker==1.9.0",
    "botocore==1.45.8",
    "certifi==2026.10.19.post1",
    "cffi==2.1.1",
    "charset-normalizer==3.5.3",
    "click==8.5.1",
    "cryptography==51.0.1",
    "flask-cors==6.0.5",
    "Flask==3.1.3",
    "idna==3.22",
    "itsdangerous==2.2.0",
    "Jinja2==3.1.6",
    "jmespath==1.1.0",
    "MarkupSafe==3.0.4",
    "py-partiql-parser==0.6.3",
    "pycparser==3.12",
    "python-dateutil==4.0.0",
    "PyYAML==6.0.5",
    "requests==2.34.2",
    "responses==0.26.3",
    "s3transfer==0.19.5",
    "tzdata==2026.6",
    "urllib3==2.8.1",
    "Werkzeug==3.1.9",
    "xmltodict==1.1.1",
];
const MINISTACK: [&str; 17] = [
    "ministack==1.5.33",
    "botocore==1.43.106",
    "defusedxml==0.7.1",
    "graphql-core==3.2.12",
    "h11==0.16.0",
    "h2==4.4.1",
    "hpack==4.2.0",
    "Hypercorn==0.18.0",
    "hyperframe==6.2.1",
    "jmespath==1.1.0",
    "jsonata-python==0.7.2",
    "priority==2.0.0",
    "python-dateutil==2.9.0.post0",
    "PyYAML==6.0.5",
    "six==1.17.0",
    "urllib3==2.8.1",
    "wsproto==1.3.2",
];

impl Tools {
    /// The folder with the pinned `moto_server`, and a `python` that has boto3.
    pub fn moto() -> Result<PathBuf> {
        Ok(python::environment(&MOTO)?.join("bin"))
    }

    /// Always the pinned version.
    pub fn ministack() -> Result<PathBuf> {
        Ok(python::environment(&MINISTACK)?.join("bin/ministack"))
    }
}
