//! `sluice certs`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;

use crate::pki::Authority;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to write to. Authorities that are already there are kept
    #[arg(long, default_value = "certs", value_name = "DIR")]
    dir: PathBuf,
    /// A name or address that clients use for the gateway, besides loopback
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    write(&args).with_context(|| format!("--dir {}", args.dir.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write(args: &Args) -> anyhow::Result<()> {
    let (serving, ca) = {
        let authority = Authority::open(&args.dir, "ca")?;
        (authority.issue_serving(&args.host)?, authority.files)
    };
    let front_proxy = Authority::open(&args.dir, "front-proxy-ca")?;
    let client = front_proxy.issue_client("front-proxy-client")?;
    println!(
        "sluice serve    --tls-cert-file {} --tls-private-key-file {}",
        serving.cert.display(),
        serving.key.display()
    );
    println!(
        "                --proxy-client-cert-file {} --proxy-client-key-file {}",
        client.cert.display(),
        client.key.display()
    );
    println!("kubectl         --certificate-authority {}", ca.cert.display());
    println!("kube-apiserver  --requestheader-client-ca-file {}", front_proxy.files.cert.display());
    println!("                --requestheader-allowed-names front-proxy-client");
    Ok(())
}
