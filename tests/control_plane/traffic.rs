//! Steady reads, writes and a watch, with a record of what became of each.
//!
//! The server names each object that a write creates, so a write that was sent twice leaves two objects.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sluice_testbed::{Client, Protocol, Request, Streaming, eventually, in_time};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{items, text};

pub(crate) const OBJECTS: &str = "/api/v1/namespaces/default/configmaps";
pub(crate) const NAMESPACE: &str = "/api/v1/namespaces/default";
const READERS: usize = 4;
const WRITERS: usize = 4;
const PAUSE: Duration = Duration::from_millis(20);
/// How many more answers show that traffic flows.
const STRETCH: usize = 40;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) sent: Instant,
    pub(crate) ended: Instant,
    /// Whether a 2xx had arrived, so that only the body broke off.
    pub(crate) reply_had_begun: bool,
    pub(crate) cause: Error,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) failed_reads: Vec<Failure>,
    pub(crate) failed_writes: Vec<Failure>,
    pub(crate) aborted_watches: usize,
    pub(crate) ended_watches: usize,
    reads: usize,
    /// The marks of the writes that succeeded.
    written: Vec<String>,
    /// The marks of the watch's events.
    watched: Vec<String>,
    stopping: bool,
}

type Shared = Arc<Mutex<Record>>;

pub(crate) struct Traffic {
    record: Shared,
    workers: JoinSet<()>,
    watcher: JoinSet<Result<()>>,
}

impl Traffic {
    /// Each worker keeps a connection to one of `replicas`. Given only one, no request is ever sent twice.
    pub(crate) async fn start(replicas: &[Client]) -> Result<Self> {
        let version = text(&replicas[0].read(OBJECTS).await?, "/metadata/resourceVersion")?.to_owned();
        let mut traffic = Self { record: Shared::default(), workers: JoinSet::new(), watcher: JoinSet::new() };
        let caller = || Caller(replicas.iter().map(|client| client.over(Protocol::Http2)).collect());
        traffic.watcher.spawn(watch(caller(), version, traffic.record.clone()));
        for _ in 0..READERS {
            traffic.workers.spawn(keep_reading(caller(), traffic.record.clone()));
        }
        for writer in 0..WRITERS {
            traffic.workers.spawn(keep_writing(caller(), writer, traffic.record.clone()));
        }
        traffic.flows().await?;
        Ok(traffic)
    }

    /// Waits for more reads and writes to succeed, and for the watch to show those writes.
    pub(crate) async fn flows(&mut self) -> Result<()> {
        self.reads_flow().await?;
        let goal = self.record.lock().written.len() + STRETCH;
        self.until("writes to go on", |record| record.written.len() >= goal).await?;
        let last = self.record.lock().written[goal - 1].clone();
        self.until("the watch to go on", |record| record.watched.contains(&last)).await
    }

    pub(crate) async fn reads_flow(&mut self) -> Result<()> {
        let goal = self.record.lock().reads + STRETCH;
        self.until("reads to go on", |record| record.reads >= goal).await
    }

    /// Stops, and checks on `server` that no write was lost or made twice, and that the watch saw each object once.
    pub(crate) async fn audit(mut self, server: &Client) -> Result<Record> {
        self.record.lock().stopping = true;
        in_time("the last requests to end", std::mem::take(&mut self.workers).join_all()).await?;
        let list = server.read(OBJECTS).await?;
        let stored = items(&list)?.iter().map(mark).collect::<Result<Vec<_>>>()?;
        let distinct = BTreeSet::from_iter(&stored);
        assert_eq!(distinct.len(), stored.len(), "a write was made twice");

        self.until("the watch to see every object", |record| record.watched.len() >= stored.len()).await?;
        let record = std::mem::take(&mut *self.record.lock());
        assert_eq!((BTreeSet::from_iter(&record.watched), record.watched.len()), (distinct.clone(), stored.len()));
        assert!(record.written.iter().all(|mark| distinct.contains(mark)), "a write that succeeded was lost");
        let (reads, writes) = (record.failed_reads.len(), record.failed_writes.len());
        println!(
            "{} reads and {} writes succeeded, and {reads} and {writes} failed",
            record.reads,
            record.written.len()
        );
        Ok(record)
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&Record) -> bool) -> Result<()> {
        eventually(what, async || {
            if let Some(broken) = self.watcher.try_join_next() {
                return Ok(broken?);
            }
            let record = self.record.lock();
            let failures = [&record.failed_reads, &record.failed_writes].map(|all| Some(&all.last()?.cause));
            ensure!(holds(&record), "the latest failures are {failures:?}");
            Ok(Ok(()))
        })
        .await?
    }
}

/// A client that knows some replicas, and uses the first.
struct Caller(Vec<Client>);

impl Caller {
    /// Like client-go behind a balancer, it takes a request elsewhere only if that provably was not processed.
    async fn open(&mut self, request: impl Fn(&Client) -> Request) -> Result<Streaming> {
        for _ in 1..self.0.len() {
            match request(&self.0[0]).open().await {
                Err(error) if was_not_taken(&error) => self.0.rotate_left(1),
                outcome => return outcome,
            }
        }
        request(&self.0[0]).open().await
    }

    async fn send(&mut self, request: impl Fn(&Client) -> Request) -> Result<(), Failure> {
        let (sent, mut reply_had_begun) = (Instant::now(), false);
        let outcome = async {
            let reply = self.open(request).await?;
            reply_had_begun = (200..300).contains(&reply.status);
            reply.finish().await?.success().map(drop)
        };
        outcome.await.map_err(|cause| Failure { sent, ended: Instant::now(), reply_had_begun, cause })
    }
}

/// No connection was made, the request never left, or the peer refused it by GOAWAY or by resetting its stream.
fn was_not_taken(error: &Error) -> bool {
    let refused =
        |h2: &h2::Error| h2.is_remote() && (h2.is_go_away() || h2.reason() == Some(h2::Reason::REFUSED_STREAM));
    match error.downcast_ref::<hyper::Error>() {
        Some(hyper) => hyper.is_canceled() || error.chain().filter_map(|cause| cause.downcast_ref()).any(refused),
        None => error.is::<std::io::Error>(),
    }
}

async fn keep_reading(mut caller: Caller, record: Shared) {
    while !record.lock().stopping {
        match caller.send(|client| client.get(NAMESPACE)).await {
            Ok(()) => record.lock().reads += 1,
            Err(failure) => record.lock().failed_reads.push(failure),
        }
        sleep(PAUSE).await;
    }
}

async fn keep_writing(mut caller: Caller, writer: usize, record: Shared) {
    for mark in (0..).map(|serial| format!("{writer}-{serial}")).take_while(|_| !record.lock().stopping) {
        let object = json!({"metadata": {"generateName": format!("write-{mark}-")}, "data": {"mark": mark}});
        match caller.send(|client| client.post(OBJECTS).json(&object)).await {
            Ok(()) => record.lock().written.push(mark),
            Err(failure) => record.lock().failed_writes.push(failure),
        }
        sleep(PAUSE).await;
    }
}

/// Watches from the last version that it saw, again and again, and never lists. It returns only to fail.
async fn watch(mut caller: Caller, mut version: String, record: Shared) -> Result<()> {
    loop {
        let target = format!("{OBJECTS}?watch=true&resourceVersion={version}");
        let mut stream = caller.open(|client| client.get(&target)).await?;
        ensure!(stream.status == 200, "the watch did not resume: {:?}", stream.finish().await?);
        let mut unread = Vec::new();
        let end = loop {
            match stream.chunk().await {
                Ok(Some(chunk)) => unread.extend_from_slice(&chunk),
                end => break end,
            }
            while let Some(length) = unread.iter().position(|&byte| byte == b'\n') {
                let event: Value = serde_json::from_slice(unread.drain(..=length).as_slice())?;
                ensure!(event["type"] == "ADDED", "the watch gave {event}");
                version = text(&event, "/object/metadata/resourceVersion")?.to_owned();
                record.lock().watched.push(mark(&event["object"])?);
            }
        };
        match end {
            Ok(_) => record.lock().ended_watches += 1,
            Err(_) => record.lock().aborted_watches += 1,
        }
    }
}

fn mark(object: &Value) -> Result<String> {
    Ok(text(object, "/data/mark")?.to_owned())
}
