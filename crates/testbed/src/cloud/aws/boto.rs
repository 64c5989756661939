//! boto3, the official client, in one Python process that answers a line of JSON with another.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{ChildStdin, ChildStdout, Stdio};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{KEY_ID, SECRET_KEY};
use crate::endpoint::loopback;
use crate::process::Scratch;
use crate::tools::Tools;

/// It ends with its input, and so with us.
const PROGRAM: &str = r#"
import boto3, botocore.auth, botocore.awsrequest, botocore.config, botocore.credentials, functools, json, sys

@functools.cache
def client(service, url, region, key_id, secret):
    config = botocore.config.Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
    keys = {"aws_access_key_id": key_id, "aws_secret_access_key": secret}
    return boto3.client(service, region, endpoint_url=url, config=config, **keys)

def call(where, method, parameters):
    return getattr(client(*where), method)(**parameters)

def signature(url, headers, time, region, keys):
    request = botocore.awsrequest.AWSRequest("GET", url, headers)
    request.context["timestamp"] = time
    signer = botocore.auth.SigV4QueryAuth(botocore.credentials.Credentials(*keys), "sts", region)
    return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)

for line in sys.stdin:
    function, *arguments = json.loads(line)
    try:
        answer = {"value": globals()[function](*arguments)}
    except Exception as error:
        answer = {"error": str(error)}
    print(json.dumps(answer, default=lambda it: it.read().decode() if hasattr(it, "read") else str(it)), flush=True)
"#;

/// A caller of one emulator.
#[derive(Clone)]
pub struct Boto {
    port: u16,
    region: String,
    keys: [String; 2],
}

impl Boto {
    pub(super) fn at(port: u16, region: &str) -> Self {
        Self { port, region: region.to_owned(), keys: [KEY_ID, SECRET_KEY].map(str::to_owned) }
    }

    pub fn with_keys(&self, id: &str, secret: &str) -> Self {
        Self { keys: [id, secret].map(str::to_owned), ..self.clone() }
    }

    /// As `boto3.client(service).method(**parameters)`. An error has its code in parentheses.
    pub async fn call(&self, service: &str, method: &str, parameters: Value) -> Result<Value> {
        let (url, [id, secret]) = (format!("http://{}", loopback(self.port)), &self.keys);
        ask(json!(["call", [service, url, self.region, id, secret], method, parameters])).await
    }
}

/// What the testbed's key would sign a presigned call to STS with.
pub(super) async fn signature(url: &str, headers: Value, time: &str, region: &str) -> Result<Value> {
    ask(json!(["signature", url, headers, time, region, [KEY_ID, SECRET_KEY]])).await
}

struct Python {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    _home: Scratch,
}

impl Python {
    fn start() -> Result<Self> {
        let _home = Scratch::new()?;
        let mut command = _home.command(Tools::moto()?.join("python"));
        command.args(["-c", PROGRAM]).env("AWS_EC2_METADATA_DISABLED", "true");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("Python has no pipes")?;
        Ok(Self { input, output: BufReader::new(output), _home })
    }
}

async fn ask(question: Value) -> Result<Value> {
    static SHARED: Mutex<Option<Python>> = Mutex::new(None);
    let exchange = move || {
        let (mut shared, mut line) = (SHARED.lock(), String::new());
        let mut python = shared.take().map_or_else(Python::start, Ok)?;
        python.input.write_all(format!("{question}\n").as_bytes())?;
        python.output.read_line(&mut line)?;
        let answer = serde_json::from_str::<Value>(&line).context("Python has ended")?;
        *shared = Some(python);
        anyhow::Ok(answer)
    };
    let mut answer = tokio::task::spawn_blocking(exchange).await??;
    match answer["error"].as_str() {
        Some(error) => bail!("{error}"),
        None => Ok(answer["value"].take()),
    }
}
