//! Certificates signed by a cluster's own authorities.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use sluice_testbed::{Cluster, Grant, Kubectl, User};
use tempfile::TempDir;
use time::{Duration, OffsetDateTime};
use x509_parser::der_parser::parse_der;
use x509_parser::pem::parse_x509_pem;

use super::{assert_private, certs};
use crate::support::launch;

type Ca = CertifiedIssuer<'static, KeyPair>;

const SERVER_NAMES: [&str; 3] = ["kubernetes.default.svc", "10.96.0.1", "fd00::1"];

fn ca_params(name: &str, days: i64) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    params
}

fn root(name: &str, days: i64) -> Result<Ca> {
    Ok(Ca::self_signed(ca_params(name, days), KeyPair::generate()?)?)
}

/// The key goes in the form that Go writes, which is what PKCS#8 wraps: PKCS#1 for RSA, and SEC1 for ECDSA.
fn save(dir: &Path, name: &str, certificates: &str, key: &KeyPair) -> Result<()> {
    let label = if key.algorithm() == &rcgen::PKCS_RSA_SHA256 { "RSA" } else { "EC" };
    let (_, wrapper) = parse_der(key.serialized_der())?;
    let inner = BASE64_STANDARD.encode(wrapper.as_sequence()?[2].as_slice()?);
    let pem = format!("-----BEGIN {label} PRIVATE KEY-----\n{inner}\n-----END {label} PRIVATE KEY-----\n");
    fs::create_dir_all(dir)?;
    fs::write(dir.join(format!("{name}.key")), pem)?;
    Ok(fs::write(dir.join(format!("{name}.crt")), certificates)?)
}

/// A folder whose `pki` is laid out as by kubeadm.
fn kubeadm(generate: impl Fn() -> Result<KeyPair, rcgen::Error>) -> Result<TempDir> {
    let folder = TempDir::new()?;
    let pki = folder.path().join("pki");
    for (name, leaf, hosts) in [("ca", "apiserver", &SERVER_NAMES[..]), ("front-proxy-ca", "front-proxy-client", &[])] {
        let (ca, key) = (Ca::self_signed(ca_params(name, 3650), generate()?)?, KeyPair::generate()?);
        save(&pki, name, &ca.pem(), ca.key())?;
        let params = CertificateParams::new(hosts.iter().map(|&host| host.to_owned()).collect::<Vec<_>>())?;
        save(&pki, leaf, &params.signed_by(&key, &ca)?.pem(), &key)?;
    }
    Ok(folder)
}

fn contents(dir: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let entry = |path: PathBuf| (path.clone(), fs::read(path).unwrap_or_default());
    fs::read_dir(dir)?.map(|found| Ok(entry(found?.path()))).collect()
}

async fn assert_refused(folder: &Path, flags: &str, cause: &str) {
    let error = certs(folder, &flags.split(' ').collect::<Vec<_>>()).await.expect_err(flags);
    assert!(format!("{error:#}").contains(cause), "{flags}: {error:#}");
}

#[tokio::test]
async fn kubectl_and_a_real_server_accept_those_of_kubeadm_and_of_k3s() -> Result<()> {
    let folder = kubeadm(|| KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256))?;
    let file = |name: &str| folder.path().join(name).display().to_string();
    // Under an organisation's root, k3s has bundles. Peers here trust the root alone, so they need the chain from us.
    let organisation = root("organisation", 3650)?;
    let middle = Ca::signed_by(ca_params("middle", 3650), KeyPair::generate()?, &organisation)?;
    for name in ["server-ca", "request-header-ca"] {
        let ca = Ca::signed_by(ca_params(name, 3650), KeyPair::generate()?, &middle)?;
        save(&folder.path().join("tls"), name, &(organisation.pem() + &ca.pem() + &middle.pem()), ca.key())?;
    }
    fs::write(file("root.crt"), organisation.pem())?;
    fs::write(file("proxies.crt"), fs::read_to_string(file("pki/front-proxy-ca.crt"))? + &organisation.pem())?;

    let trust = format!("--requestheader-client-ca-file={}", file("proxies.crt"));
    let cluster = Cluster::start_with(&[&trust, "--requestheader-allowed-names=system:auth-proxy"]).await?;
    let carol = cluster.certificate(&User::named("carol"))?;
    let k3s = "--ca-dir tls --ca-name server-ca --front-proxy-ca-name request-header-ca \
               --proxy-client-name system:auth-proxy";
    for (layout, trusted, proxy_name) in
        [("--ca-dir pki", "pki/ca.crt", "CN=front-proxy-client"), (k3s, "root.crt", "CN=system:auth-proxy")]
    {
        let flags = format!("{layout} --dir out --names-from pki/apiserver.crt --host gateway.test");
        certs(folder.path(), &flags.split(' ').collect::<Vec<_>>()).await?;
        assert_private(Path::new(&file("out/front-proxy-client.key")))?;
        let (_, proxy) = parse_x509_pem(&fs::read(file("out/front-proxy-client.crt"))?)?;
        assert_eq!(proxy.parse_x509()?.subject().to_string(), proxy_name);

        let gateway = launch()?
            .upstream(&cluster.endpoint, &cluster.gateway_credential(Grant::Reviews).await?)?
            .args(["--tls-cert-file", &file("out/serving.crt"), "--tls-private-key-file", &file("out/serving.key")])
            .args(["--proxy-client-cert-file", &file("out/front-proxy-client.crt")])
            .args(["--proxy-client-key-file", &file("out/front-proxy-client.key")])
            .signed_by(file(trusted))
            .start()
            .await?;
        let kubectl = Kubectl::new(&gateway.endpoint, &carol)?;
        for name in SERVER_NAMES.into_iter().chain(["gateway.test"]) {
            let whoami = format!("auth whoami --tls-server-name {name} -o jsonpath={{.status.userInfo.username}}");
            assert_eq!(kubectl.run(&whoami).await?, "carol");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_certificate_ends_with_the_first_authority_above_it() -> Result<()> {
    let folder = kubeadm(KeyPair::generate)?;
    let brief = root("brief", 30)?;
    let ca = Ca::signed_by(ca_params("ca", 3650), KeyPair::generate()?, &brief)?;
    save(&folder.path().join("pki"), "ca", &(ca.pem() + &brief.pem()), ca.key())?;
    certs(folder.path(), &["--ca-dir", "pki"]).await?;

    let end = |pem: &[u8]| anyhow::Ok(parse_x509_pem(pem)?.1.parse_x509()?.validity().not_after);
    assert_eq!(end(&fs::read(folder.path().join("certs/serving.crt"))?)?, end(brief.pem().as_bytes())?);
    Ok(())
}

#[tokio::test]
async fn an_unusable_file_is_named_and_nothing_is_written() -> Result<()> {
    let folder = kubeadm(KeyPair::generate)?;
    let (pki, good, expired) = (folder.path().join("pki"), root("good", 30)?, root("expired", -1)?);
    save(&pki, "mixed", &good.pem(), expired.key())?;
    save(&pki, "expired", &expired.pem(), expired.key())?;
    save(&pki, "empty", "", good.key())?;
    fs::write(pki.join("keyless.crt"), good.pem())?;
    for (flags, cause) in [
        ("--front-proxy-ca-name mixed", "pki/mixed.key is not the key of any certificate in pki/mixed.crt"),
        ("--ca-name expired", "pki/expired.crt expired on"),
        ("--ca-name apiserver", "is not a certificate authority"),
        ("--ca-name empty", "pki/empty.crt: holds no PEM certificate"),
        ("--ca-name keyless", "pki/keyless.key: No such file"),
        ("--names-from pki/ca.crt", "--names-from pki/ca.crt: names no host"),
        ("--names-from pki/ca.key", "--names-from pki/ca.key: holds no PEM certificate"),
    ] {
        assert_refused(folder.path(), &format!("--ca-dir pki {flags}"), cause).await;
        assert!(!folder.path().join("certs").exists(), "{flags}");
    }
    Ok(())
}

#[tokio::test]
async fn a_clusters_own_files_are_never_replaced() -> Result<()> {
    let (folder, other) = (kubeadm(KeyPair::generate)?, kubeadm(KeyPair::generate)?);
    let (pki, other_pki) = (folder.path().join("pki"), other.path().join("pki"));
    std::os::unix::fs::symlink("pki", folder.path().join("link"))?;
    std::os::unix::fs::symlink(&other_pki, folder.path().join("other"))?;
    let before = (contents(&pki)?, contents(&other_pki)?);

    certs(folder.path(), &["--ca-dir", "pki"]).await?;
    for dir in ["pki", "pki/sluice", "link", "new/../link/sluice"] {
        assert_refused(folder.path(), &format!("--ca-dir pki --dir {dir}"), "is inside --ca-dir").await;
    }
    assert_refused(folder.path(), "--ca-dir pki --dir other", "choose a new folder").await;
    assert!((contents(&pki)?, contents(&other_pki)?) == before);

    // Without --ca-dir, files are added to the folder.
    certs(folder.path(), &["--dir", "pki"]).await?;
    let after = contents(&pki)?;
    assert!(before.0.iter().all(|(file, bytes)| after[file] == *bytes));
    Ok(())
}
