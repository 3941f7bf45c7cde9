//! One function for each of the controller's calls. Each parses its call, and queues the work for its pool path.

mod abort;
mod check_directories;
mod create;
mod inspect;
mod permit;
mod receive;
mod reclaim;
mod records;
mod send;
mod snapshots;
pub mod standbys;
mod unmanaged;
mod volumes;

use holdfast_proto::rpc::{self, call::Request, reply::Outcome};
use holdfast_store::StoreError;

use crate::node::NodeState;

pub async fn dispatch(node: &NodeState, request: Option<Request>) -> Outcome {
    let done = |()| Outcome::Done(rpc::Done {});
    let result = match request {
        Some(Request::Create(call)) => create::create(node, call).await.map(Outcome::Created),
        Some(Request::Settle(call)) => volumes::settle(node, call).await.map(done),
        Some(Request::Release(call)) => {
            reclaim::release(node, call, None, reclaim::deadline()).await.map(Outcome::Released)
        }
        Some(Request::Erase(call)) => reclaim::erase(node, call).await.map(done),
        Some(Request::Inspect(call)) => inspect::inspect(node, call).await.map(Outcome::DiskReport),
        Some(Request::Describe(call)) => inspect::describe(node, call).await.map(Outcome::Described),
        Some(Request::Expand(call)) => volumes::expand(node, call).await.map(done),
        Some(Request::Adopt(call)) => volumes::adopt(node, call).await.map(Outcome::Created),
        Some(Request::FindStrays(call)) => unmanaged::find_unmanaged(node, call).await.map(Outcome::Strays),
        Some(Request::Depart(call)) => send::prepare_send(node, call, false).await.map(Outcome::Departure),
        Some(Request::DepartInUse(call)) => send::prepare_send(node, call, true).await.map(Outcome::Departure),
        Some(Request::Arrive(call)) => receive::prepare_receive(node, call).await.map(Outcome::Arrival),
        Some(Request::Send(call)) => send::send(node, call).await.map(Outcome::Progress),
        Some(Request::Admit(call)) => receive::commit(node, call).await.map(Outcome::Created),
        Some(Request::Abort(call)) => abort::abort(node, call).await.map(done),
        Some(Request::Restore(call)) => volumes::restore(node, call).await.map(done),
        Some(Request::Purge(call)) => reclaim::purge(node, call, None, reclaim::deadline()).await.map(done),
        Some(Request::Permit(call)) => permit::run_permitted(node, call).await,
        Some(Request::Examine(call)) => check_directories::check_directories(node, call).await.map(Outcome::Examined),
        Some(Request::Amend(call)) => records::update_record(node, call).await.map(done),
        Some(Request::Reattach(call)) => records::reattach(node, call).await.map(done),
        Some(Request::TakeSnapshots(call)) => snapshots::take(node, call).await.map(Outcome::SnapshotProgress),
        Some(Request::SendStandbys(call)) => standbys::send(node, call).await.map(Outcome::StandbyProgress),
        Some(Request::ReceiveStandbys(call)) => standbys::receive(node, call).await.map(Outcome::StandbyArrival),
        None => Err(StoreError::UnknownCall.into()),
    };
    result.unwrap_or_else(|error| Outcome::Failure(error.into()))
}
