//! Blocking access to the lab's API server.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Resource};
use rustls::crypto::CryptoProvider;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::{Builder, Handle};

use crate::lab::kubectl;
use crate::wait::{wait_for, wait_until};

const CALL_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) struct Connection {
    pub(crate) runtime: Handle,
    pub(crate) client: Client,
}

pub(crate) fn connection() -> Result<&'static Connection> {
    static CONNECTION: LazyLock<Result<Connection>> = LazyLock::new(connect);
    CONNECTION.as_ref().map_err(|error| anyhow!("{error:#}"))
}

#[expect(deprecated, reason = "ring has no post-quantum algorithms, but it is the provider that the product ships")]
pub(crate) fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn connect() -> Result<Connection> {
    // Asked of the lab and not read from the environment, which could name the user's own cluster.
    let kubeconfig = Kubeconfig::from_yaml(&kubectl(&["config", "view", "--raw"])?)?;
    let _already_installed = crypto().install_default();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let client = runtime.block_on(async {
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        anyhow::Ok(holdfast_proto::api::client(config)?)
    })?;
    let handle = runtime.handle().clone();
    // A handle alone drives no sockets or timers on this kind of runtime.
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(Connection { runtime: handle, client })
}

/// Runs one remote call, with a deadline.
pub(crate) fn call<T>(future: impl Future<Output = T>) -> Result<T> {
    let limited = async { tokio::time::timeout(CALL_DEADLINE, future).await };
    connection()?.runtime.block_on(limited).context("no answer from the cluster")
}

/// Applies a JSON merge patch.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, patch) => *target = patch,
    }
}

/// The objects of one kind, in one namespace or in all.
#[derive(Clone)]
pub struct Objects<K> {
    namespace: String,
    open: fn(Client, &str) -> Api<K>,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Objects<K> {
    /// Those of the whole cluster.
    pub fn all() -> Self {
        Self { namespace: String::new(), open: |client, _| Api::all(client) }
    }

    /// Those of one namespace.
    pub fn within(namespace: &str) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self { namespace: namespace.to_owned(), open: Api::namespaced }
    }

    pub(crate) fn api(&self) -> Result<Api<K>> {
        Ok((self.open)(connection()?.client.clone(), &self.namespace))
    }

    /// Reads an object that may be absent.
    pub fn find(&self, name: &str) -> Result<Option<K>> {
        Ok(call(self.api()?.get_opt(name))??)
    }

    /// Reads an object that must be there.
    pub fn get(&self, name: &str) -> Result<K> {
        self.find(name)?.with_context(|| format!("there is no {} {name}", K::kind(&())))
    }

    /// Lists by label selector and field selector. Either may be empty.
    pub fn list(&self, labels: &str, fields: &str) -> Result<Vec<K>> {
        Ok(call(self.api()?.list(&ListParams::default().labels(labels).fields(fields)))??.items)
    }

    /// Creates an object, which needs no `apiVersion` or `kind`.
    pub fn create(&self, object: Value) -> Result<K> {
        Ok(call(self.api()?.create(&PostParams::default(), &serde_json::from_value(object)?))??)
    }

    /// Why the API server would refuse to create this object, if it would.
    pub fn objection_to(&self, object: Value) -> Result<Option<String>> {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        match call(self.api()?.create(&dry_run, &serde_json::from_value(object)?))? {
            Ok(_) => Ok(None),
            Err(kube::Error::Api(status)) => Ok(Some(status.message)),
            Err(error) => Err(error.into()),
        }
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, name: &str, patch: Value) -> Result<K> {
        Ok(call(self.api()?.patch(name, &PatchParams::default(), &Patch::Merge(patch)))??)
    }

    /// Applies a JSON merge patch to the status.
    pub(crate) fn patch_status(&self, name: &str, patch: Value) -> Result<()> {
        call(self.api()?.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)))??;
        Ok(())
    }

    /// Applies a JSON merge patch, unless the object has gone.
    pub fn patch_if_present(&self, name: &str, patch: Value) -> Result<()> {
        match self.patch(name, patch) {
            Err(_) if self.find(name)?.is_none() => Ok(()),
            result => result.map(drop),
        }
    }

    /// Asks for an object's deletion, if it is there, and does not wait.
    pub fn delete(&self, name: &str) -> Result<()> {
        call(self.api()?.delete_opt(name, &DeleteParams::background()))??;
        Ok(())
    }

    /// Asks for the deletion of all of them, and does not wait.
    pub(crate) fn delete_all(&self) -> Result<()> {
        call(self.api()?.delete_collection(&DeleteParams::background(), &ListParams::default()))??;
        Ok(())
    }

    /// Waits until the object exists and is in the `state` that `holds` recognises.
    pub fn wait(&self, name: &str, state: &str, holds: impl Fn(&K) -> bool) -> Result<K> {
        wait_for(&format!("{} {name} to be {state}", K::kind(&())), || Ok(self.find(name)?.filter(&holds)))
    }

    /// Waits until there is no such object.
    pub fn wait_gone(&self, name: &str) -> Result<()> {
        wait_until(&format!("{} {name} is gone", K::kind(&())), || Ok(self.find(name)?.is_none()))
    }
}
