//! Tells the agents where the leader is.

use std::{convert::Infallible, time::Duration};

use futures::StreamExt;
use holdfast_proto::{Leader, LeaderSpec};
use kube::{Api, Client};

use crate::{Events, apply, crd, request, stream::states, watch_events::Outage};

/// Also keeps two leaders from overwriting each other at full speed.
const PAUSE: Duration = Duration::from_secs(1);

/// Writes the Leader object, and writes it again if it is changed or deleted.
pub async fn keep_published(client: &Client, spec: &LeaderSpec, events: &Events) -> Infallible {
    let api: Api<Leader> = Api::default_namespaced(client.clone());
    let mut states = states(api.clone(), Leader::NAME);
    let mut outage = Outage::<Leader>::new(events);
    loop {
        let write = async {
            let written = apply(&api, Leader::NAME, serde_json::json!({"spec": spec})).await;
            match &written {
                Ok(()) => _ = outage.end(),
                Err(error) if crd::is_missing::<Leader>(error) => outage.report(error),
                Err(_) => {}
            }
            written
        };
        let written = request(write).await;
        tokio::time::sleep(PAUSE).await;
        match written {
            Ok(()) => while states.select_next_some().await.is_some_and(|leader| leader.spec == *spec) {},
            Err(error) => tracing::warn!("cannot write the Leader object: {error}"),
        }
    }
}
