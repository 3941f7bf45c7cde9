//! A client that sends only so many requests at once.

use holdfast_core::{model::ObjectKey, runtime::ApiError};
use kube::{Api, Client, api::ListParams};
use tokio::sync::Semaphore;

use crate::{Events, HelperTemplate, Watchable, client::PAGE};

/// Enough to keep an API server busy, and few enough that a burst opens no flood of connections.
pub const MAX_REQUESTS: usize = 32;

pub struct Cluster<'a, A> {
    pub client: &'a Client,
    pub helper: &'a HelperTemplate,
    pub agents: &'a A,
    pub events: &'a Events,
    pub turns: Semaphore,
    /// Without them it has no right to the snapshot API.
    pub has_snapshots: bool,
}

impl<'a, A> Cluster<'a, A> {
    pub fn new(client: &'a Client, helper: &'a HelperTemplate, agents: &'a A, events: &'a Events) -> Self {
        Self { client, helper, agents, events, turns: Semaphore::new(MAX_REQUESTS), has_snapshots: false }
    }

    pub fn all<K: Watchable>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn beside<K: Watchable<Scope = k8s_openapi::NamespaceResourceScope>>(&self, key: &ObjectKey) -> Api<K> {
        Api::namespaced(self.client.clone(), key.namespace.as_str())
    }

    pub async fn list<K: Watchable>(
        &self,
        api: Api<K>,
        params: ListParams,
        mut each: impl FnMut(K),
    ) -> Result<(), ApiError> {
        let mut params = params.limit(PAGE);
        loop {
            let page = self.send(async || api.list(&params).await).await?;
            page.items.into_iter().for_each(&mut each);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// The request is boxed only once it has its turn, so that a task which waits stays small.
    pub async fn send<T>(&self, request: impl AsyncFnOnce() -> kube::Result<T>) -> Result<T, ApiError> {
        let _turn = self.turns.acquire().await;
        Box::pin(crate::request(request())).await
    }
}
