//! Tells the agents where the leader is.

use std::{convert::Infallible, time::Duration};

use futures::StreamExt;
use holdfast_proto::{Leader, LeaderSpec};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, TypeMeta},
};

use super::{MANAGER, request, states};

/// Also keeps two leaders from overwriting each other at full speed.
const PAUSE: Duration = Duration::from_secs(1);

/// Writes the Leader object, and writes it again if it is changed or deleted.
pub async fn keep_published(client: &Client, spec: &LeaderSpec) -> Infallible {
    let api: Api<Leader> = Api::default_namespaced(client.clone());
    let TypeMeta { api_version, kind } = TypeMeta::resource::<Leader>();
    let patch = Patch::Apply(serde_json::json!({"apiVersion": api_version, "kind": kind, "spec": spec}));
    let mut states = states(api.clone(), Leader::NAME);
    loop {
        let written = request(api.patch(Leader::NAME, &PatchParams::apply(MANAGER).force(), &patch)).await;
        tokio::time::sleep(PAUSE).await;
        match written {
            Ok(_) => while states.select_next_some().await.is_some_and(|leader| leader.spec == *spec) {},
            Err(error) => tracing::warn!("cannot write the Leader object: {error}"),
        }
    }
}
