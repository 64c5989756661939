//! An AWS account: moto's STS, IAM, S3 and EKS, and ministack's RDS and ElastiCache, with their gaps filled.
//!
//! All of a process's doubles share the two emulators, so names must differ. A call's `action` is its name in the API,
//! such as `CreateDBInstance`. The front checks a key's id and no signature: for that, use a [`Moto`] of your own.

mod account;
mod actions;
mod authenticator;
mod boto;
mod eks;
mod emulators;

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use self::account::Account;
pub use self::boto::Boto;
pub use self::emulators::Moto;
use super::Front;
use crate::endpoint::Endpoint;

const KEY_ID: &str = "testbed";
const SECRET_KEY: &str = "not-a-secret";

pub struct Aws {
    pub front: Front,
    account: Arc<Account>,
}

impl Aws {
    pub const REGION: &str = "eu-west-1";
    pub const ACCOUNT_ID: &str = "123456789012";

    /// Each emulator starts with the first call that needs it.
    pub fn start() -> Result<Self> {
        let account = Arc::new(Account::default());
        Ok(Self { front: Front::start(account.clone())?, account })
    }

    /// A credentials file.
    pub fn credentials(&self) -> String {
        Self::credentials_file(KEY_ID, SECRET_KEY)
    }

    pub fn credentials_file(id: &str, secret: &str) -> String {
        format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n")
    }

    /// Without its `credentialsSecretRef`.
    pub fn provider_spec(&self) -> Value {
        json!({"region": Self::REGION, "endpoint": self.front.url()})
    }

    /// What every EKS cluster of this account gives as its address. Start it with [`Self::cluster_flag`].
    pub fn offer_cluster(&self, server: &Endpoint) {
        self.account.state.lock().server = Some(server.clone());
    }

    /// Makes a kube-apiserver take EKS's tokens, once their signatures have been checked.
    pub fn cluster_flag() -> Result<&'static str> {
        authenticator::flag()
    }

    /// What is created shows as creating at the first look, and while this is on.
    pub fn keep_creating(&self, keeps: bool) {
        self.account.state.lock().keeps_creating = keeps;
    }

    /// From now on, RDS says of this database that it has failed.
    pub fn show_as_failed(&self, name: &str) {
        self.account.state.lock().failed.insert(name.to_owned());
    }

    /// Those that a database or a cache takes.
    pub fn passwords(&self, name: &str) -> Vec<String> {
        self.account.state.lock().passwords.get(name).cloned().unwrap_or_default()
    }

    /// For one that is made at the console.
    pub fn set_password(&self, name: &str, password: &str) {
        self.account.state.lock().passwords.insert(name.to_owned(), vec![password.to_owned()]);
    }

    /// Calls a service with boto3, as someone else in the account would: past the front, and unrecorded.
    pub async fn console(&self, service: &str, method: &str, parameters: Value) -> Result<Value> {
        Boto::at(emulators::port_of(service).await?, Self::REGION).call(service, method, parameters).await
    }
}
