//! Finds out which node a caller is.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex, Weak},
};

use holdfast_k8s::request;
use holdfast_proto::{NodeName, TOKEN_AUDIENCE, process::lock};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::{Api, Client, api::PostParams};
use tokio::sync::Semaphore;
use tonic::{Status, metadata::MetadataMap};

const AGENT_ACCOUNT: &str = "holdfast-agent";
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

/// Anyone in the cluster can dial, and each attempt costs the API server a request.
const MAX_REVIEWS: usize = 16;

pub struct Reviewer {
    api: Api<TokenReview>,
    account: String,
    turns: Semaphore,
    /// Each address queues on its own first, so that a flood from one pod delays no agent.
    peers: Mutex<BTreeMap<IpAddr, Weak<Semaphore>>>,
}

impl Reviewer {
    pub fn new(client: &Client) -> Self {
        let account = format!("system:serviceaccount:{}:{AGENT_ACCOUNT}", client.default_namespace());
        Self { api: Api::all(client.clone()), account, turns: Semaphore::new(MAX_REVIEWS), peers: Mutex::default() }
    }

    /// The node on which the API server says that the token's pod runs.
    pub async fn node_of(&self, peer: IpAddr, metadata: &MetadataMap) -> Result<NodeName, Status> {
        let token = metadata.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let token =
            token.filter(|token| !token.is_empty()).ok_or_else(|| Status::unauthenticated("no bearer token"))?;
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: Some(vec![TOKEN_AUDIENCE.to_owned()]) };
        let own_queue = self.queue_of(peer);
        let _turns = (own_queue.acquire().await, self.turns.acquire().await);
        let review =
            request(self.api.create(&PostParams::default(), &TokenReview { spec, ..TokenReview::default() })).await;
        let review = review.map_err(|error| {
            tracing::warn!("cannot review a token: {error}");
            Status::unavailable("the controller cannot review tokens now")
        })?;
        judge(review.status.unwrap_or_default(), &self.account)
    }

    fn queue_of(&self, peer: IpAddr) -> Arc<Semaphore> {
        let mut peers = lock(&self.peers);
        peers.retain(|_, queue| queue.strong_count() > 0);
        let queue =
            peers.get(&peer).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(MAX_REVIEWS / 4)));
        peers.insert(peer, Arc::downgrade(&queue));
        queue
    }
}

fn judge(status: TokenReviewStatus, account: &str) -> Result<NodeName, Status> {
    // An authenticator that ignores audiences accepts the token, and leaves ours out of the answer.
    let is_for_us = status.audiences.iter().flatten().any(|audience| audience == TOKEN_AUDIENCE);
    if status.authenticated != Some(true) || !is_for_us {
        return Err(Status::unauthenticated(format!("the token is not valid for the audience {TOKEN_AUDIENCE}")));
    }
    let user = status.user.unwrap_or_default();
    if user.username.as_deref() != Some(account) {
        return Err(Status::permission_denied(format!("only {account} may attach")));
    }
    let node = user.extra.as_ref().and_then(|extra| extra.get(NODE_NAME)?.first()?.parse().ok());
    node.ok_or_else(|| Status::permission_denied("the token is not bound to a pod on a node"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_leaves_out_our_audience_is_a_refusal() {
        let review = |audience: &str| {
            let user = serde_json::json!({"username": "agent", "extra": {NODE_NAME: ["a"]}});
            let status = serde_json::json!({"authenticated": true, "audiences": [audience], "user": user});
            judge(serde_json::from_value(status).unwrap(), "agent").map_err(|status| status.code())
        };
        assert_eq!(review(TOKEN_AUDIENCE), Ok("a".parse().unwrap()));
        assert_eq!(review("https://kubernetes.default.svc"), Err(tonic::Code::Unauthenticated));
    }
}
