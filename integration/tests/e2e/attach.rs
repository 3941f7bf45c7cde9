//! Who may speak to the controller as a node's agent.

use anyhow::Result;
use holdfast_integration::product::{self, Component, PROVISIONER};
use holdfast_integration::{Class, Objects, SHARED_NODE, Test, attach, node_of, token};
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::json;
use tonic::Code;

#[test]
fn a_missing_or_forged_token_or_a_wrong_audience_is_unauthenticated() -> Result<()> {
    Test::shared(|_| {
        let agent = product::wait_for_agent(SHARED_NODE)?;
        let for_api_server = token(&agent, "https://kubernetes.default.svc", true)?;
        let for_another_service = token(&agent, "other.example", true)?;

        assert_eq!(attach(None, SHARED_NODE.0)?, Code::Unauthenticated);
        assert_eq!(attach(Some("not-a-token"), SHARED_NODE.0)?, Code::Unauthenticated);
        assert_eq!(attach(Some(&for_api_server), SHARED_NODE.0)?, Code::Unauthenticated);
        assert_eq!(attach(Some(&for_another_service), SHARED_NODE.0)?, Code::Unauthenticated);
        Ok(())
    })
}

#[test]
fn another_account_is_denied_even_with_the_agents_name() -> Result<()> {
    Test::shared(|t| {
        let name = Component::Agent.name();
        Objects::<ServiceAccount>::within(t.namespace()).create(json!({"metadata": {"name": name}}))?;
        let namesake = t.pod("namesake").on(SHARED_NODE).spec(json!({"serviceAccountName": name})).run_and_stay("")?;
        let controller = Component::Controller.ready_pods()?.remove(0);

        for pod in [namesake.get()?, controller] {
            let token = token(&pod, PROVISIONER, true)?;
            assert_eq!(
                attach(Some(&token), node_of(&pod).unwrap())?,
                Code::PermissionDenied,
                "{:?}",
                pod.metadata.name
            );
        }
        Ok(())
    })
}

#[test]
fn the_agents_token_speaks_for_its_own_node_and_no_other() -> Result<()> {
    Test::with_own_node(|t, node| {
        let agent = product::wait_for_agent(node)?;
        let bound = token(&agent, PROVISIONER, true)?;
        let unbound = token(&agent, PROVISIONER, false)?;

        assert_eq!(attach(Some(&bound), SHARED_NODE.0)?, Code::PermissionDenied);
        assert_eq!(attach(Some(&unbound), node.0)?, Code::PermissionDenied);

        // The real agent dials again, which ends this stream in turn.
        let verdict = attach(Some(&bound), node.0)?;
        assert!(matches!(verdict, Code::Ok | Code::Aborted), "{verdict:?}");
        assert_eq!(t.claim("data", &Class::shipped()).provision(node)?.1.node, node);
        Ok(())
    })
}
