//! Issues development certificates into a folder.

use std::fs;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

const AUTHORITY_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(365);
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub(crate) struct Files {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

impl Files {
    fn named(dir: &Path, name: &str) -> Self {
        Self { cert: dir.join(format!("{name}.crt")), key: dir.join(format!("{name}.key")) }
    }

    fn write(&self, cert: &rcgen::Certificate, key: &KeyPair) -> anyhow::Result<()> {
        replace(&self.key, &key.serialize_pem(), 0o600)?;
        replace(&self.cert, &cert.pem(), 0o644)
    }
}

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    dir: PathBuf,
    pub(crate) files: Files,
    /// Gateways that start together and share the folder must not each make an authority.
    _lock: fs::File,
}

impl Authority {
    /// Keeps an authority that is already there, since clients trust it.
    pub(crate) fn open(dir: &Path, name: &str) -> anyhow::Result<Self> {
        fs::create_dir_all(dir)?;
        let lock = fs::File::open(dir)?;
        lock.lock()?;
        let files = Files::named(dir, name);
        if !files.cert.exists() {
            let mut params = params(&format!("sluice-{name}"), Vec::new(), AUTHORITY_LIFE)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages.push(KeyUsagePurpose::KeyCertSign);
            let key = KeyPair::generate()?;
            files.write(&params.self_signed(&key)?, &key)?;
        }
        let read = |path: &Path| fs::read_to_string(path).with_context(|| path.display().to_string());
        let key = KeyPair::from_pem(&read(&files.key)?).with_context(|| files.key.display().to_string())?;
        let issuer =
            Issuer::from_ca_cert_pem(&read(&files.cert)?, key).with_context(|| files.cert.display().to_string())?;
        Ok(Self { issuer, dir: dir.to_owned(), files, _lock: lock })
    }

    /// A serving certificate for `hosts` and for loopback.
    pub(crate) fn issue_serving(&self, hosts: &[String]) -> anyhow::Result<Files> {
        let mut names: Vec<String> = hosts.iter().cloned().chain(LOOPBACK_NAMES.map(String::from)).collect();
        names.sort();
        names.dedup();
        self.issue("serving", params("sluice", names, LEAF_LIFE)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub(crate) fn issue_client(&self, name: &str) -> anyhow::Result<Files> {
        self.issue(name, params(name, Vec::new(), LEAF_LIFE)?, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        name: &str,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> anyhow::Result<Files> {
        params.extended_key_usages.push(usage);
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let files = Files::named(&self.dir, name);
        files.write(&params.signed_by(&key, &self.issuer)?, &key)?;
        Ok(files)
    }
}

fn params(common_name: &str, hosts: Vec<String>, life: Duration) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).context("a host name is not valid in a certificate")?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    // An hour back, for clients whose clocks run behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::HOUR;
    params.not_after = params.not_before + life;
    Ok(params)
}

/// By a rename, so that no reader sees half a file and a key is never readable by others.
fn replace(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let draft = path.with_added_extension(format!("{:x}", fastrand::u32(..)));
    let written = fs::File::options().write(true).create_new(true).mode(mode).open(&draft).and_then(|mut file| {
        file.write_all(text.as_bytes())?;
        fs::rename(&draft, path)
    });
    written.with_context(|| format!("writing {}", path.display()))
}
