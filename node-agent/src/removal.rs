//! Tells an agent that is being stopped whether Holdfast is being removed, or only restarted.
//!
//! A wrong "yes" costs a move its progress, and a wrong "no" leaves a seal. Neither can lose data.

use std::time::Duration;

use holdfast_proto::Leader;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Namespace};
use kube::{Api, Client, Resource, api::ListParams};

const DAEMON_SET: &str = "holdfast-agent";
/// Leaves most of the pod's grace period for the disks.
const PATIENCE: Duration = Duration::from_secs(4);

/// Whether the agent's namespace, DaemonSet, account or rights are gone or going. No answer counts as a no.
pub async fn is_under_way(client: &Client) -> bool {
    let namespace = async { is_going(Api::<Namespace>::all(client.clone()).get(client.default_namespace()).await) };
    let daemon_set = async { is_going(Api::<DaemonSet>::default_namespaced(client.clone()).get(DAEMON_SET).await) };
    // Helm deletes the agent's account and Role just after its DaemonSet, and neither of those can be read then.
    let rights = async {
        let only_ours = ListParams::default().fields(&format!("metadata.name={}", Leader::NAME));
        let outcome = Api::<Leader>::default_namespaced(client.clone()).list(&only_ours).await;
        matches!(outcome, Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403))
    };
    // The rights come last, since they may go while the other two are being asked for.
    let verdict = async { namespace.await || daemon_set.await || rights.await };
    tokio::time::timeout(PATIENCE, verdict).await.unwrap_or(false)
}

/// A refusal says nothing, since the Role of an earlier release, as after a rollback, does not allow the read.
fn is_going(object: kube::Result<impl Resource>) -> bool {
    match object {
        Ok(object) => object.meta().deletion_timestamp.is_some(),
        Err(error) => matches!(error, kube::Error::Api(status) if status.code == 404),
    }
}

#[cfg(test)]
mod tests {
    use axum::http::{StatusCode, Uri};
    use serde_json::json;

    use super::*;

    const THERE: u16 = 200;
    const TERMINATING: u16 = 202;

    /// An API server in this process that answers for the namespace, the DaemonSet and the Leaders with these codes.
    fn client(codes: [u16; 3]) -> Client {
        let serve = move |uri: Uri| {
            let code =
                codes[usize::from(uri.path().contains("daemonsets")) + 2 * usize::from(uri.path().contains("leaders"))];
            let body = match code {
                THERE => json!({"metadata": {}, "items": []}),
                TERMINATING => json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
                _ => json!({"kind": "Status", "status": "Failure", "code": code}),
            };
            std::future::ready((StatusCode::from_u16(code).unwrap(), body.to_string()))
        };
        Client::new(axum::Router::new().fallback(serve), "own")
    }

    #[tokio::test]
    async fn a_removal_is_told_from_a_restart_a_rollback_and_an_outage() {
        for (case, codes, expected) in [
            ("a restart", [THERE, THERE, THERE], false),
            ("a rollback", [403, 403, THERE], false),
            ("an outage", [500, 500, 500], false),
            ("the namespace goes", [TERMINATING, THERE, THERE], true),
            ("the DaemonSet goes", [THERE, TERMINATING, THERE], true),
            ("the DaemonSet is gone", [THERE, 404, THERE], true),
            ("the Role is gone", [403, 403, 403], true),
            ("the account is gone", [401, 401, 401], true),
        ] {
            assert_eq!(is_under_way(&client(codes)).await, expected, "{case}");
        }
    }
}
