//! Follows Karpenter's NodeClaims for their drift. A cluster with none of its nodes is never asked about them.

use std::{convert::Infallible, time::Duration};

use holdfast_core::model::{Change, Node, NodeClaimObject};
use kube::{Client, Resource};
use tokio::{sync::Semaphore, time::sleep};

use crate::{
    crd, request,
    watch::{Watches, name},
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_secs(30);

/// Gives nothing if the API server does not say.
async fn is_served(client: &Client) -> Option<bool> {
    request(crd::serves(client, &NodeClaimObject::api_version(&()), &[&NodeClaimObject::plural(&())])).await.ok()
}

impl Watches<'_> {
    pub async fn follow_node_claims(&self) -> Infallible {
        loop {
            while !self.state.cache().nodes.values().any(Node::is_karpenters) {
                sleep(LOOK_EVERY).await;
            }
            match is_served(self.client).await {
                Some(true) => self.watch_node_claims().await,
                Some(false) => self.state.observe(Change::DriftsKnown),
                None => {}
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// Until their CRD is gone, and they with it.
    async fn watch_node_claims(&self) {
        let listed = Semaphore::new(0);
        let until_removed = async {
            drop(listed.acquire().await);
            self.state.observe(Change::DriftsKnown);
            while is_served(self.client).await != Some(false) {
                sleep(ASK_EVERY).await;
            }
        };
        tokio::select! {
            () = until_removed => {}
            never = self.mirror_to(&listed, self.all(), name, NodeClaimObject::drifted_node, Change::Drift) => match never {},
        }
    }
}
