//! What may be sent to an agent.

use holdfast_types::rpc::call::Request;

/// A call that removes no data, or that has passed the gate. `Ports::send` takes no other.
#[derive(Debug)]
pub struct Message(Request);

impl Message {
    /// Gives nothing for a call that can remove data.
    pub fn harmless(request: Request) -> Option<Self> {
        match &request {
            Request::Permit(_) | Request::Release(_) | Request::Purge(_) | Request::Abort(_) => None,
            Request::Settle(call) if !call.handed_out => None,
            _ => Some(Self(request)),
        }
    }

    /// For the gate, which is why that is in this module, and the reconcilers are not.
    pub(super) fn permitted(request: Request) -> Self {
        Self(request)
    }

    pub fn into_request(self) -> Request {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use holdfast_types::rpc;

    use super::*;

    #[test]
    fn no_call_that_removes_data_goes_around_the_gate() {
        let settle = |handed_out| Request::Settle(rpc::Settle { handed_out, ..Default::default() });
        let (release, permit) = (Request::Release(Default::default()), Request::Permit(Default::default()));
        for request in
            [release, permit, Request::Purge(Default::default()), Request::Abort(Default::default()), settle(false)]
        {
            assert!(Message::harmless(request.clone()).is_none(), "{request:?}");
        }
        assert!(Message::harmless(settle(true)).is_some());
    }
}
