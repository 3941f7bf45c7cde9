//! Sends one request, with a deadline.

use std::{sync::OnceLock, time::Duration};

use holdfast_core::{keys::MANAGER, runtime::ApiError};
use holdfast_proto::text::{printable, with_causes};
use kube::api::{Patch, PatchParams, PostParams};

use crate::{crd, watchable::Watchable};

const API_DEADLINE: Duration = Duration::from_secs(15);
static CHOSEN_DEADLINE: OnceLock<Duration> = OnceLock::new();

/// The objects in one answer to a list. Few, since each page is in memory whole.
pub const PAGE: u32 = 250;

/// Replaces the deadline of every request of this process. Only the first call counts.
pub fn set_deadline(deadline: Duration) {
    CHOSEN_DEADLINE.get_or_init(|| deadline);
}

/// Gives a request its deadline, since the client has none.
pub async fn request<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let deadline = CHOSEN_DEADLINE.get().copied().unwrap_or(API_DEADLINE);
    tokio::time::timeout(deadline, request).await.or(Err(ApiError::Timeout))?.map_err(|error| match error {
        kube::Error::Api(status) if status.is_already_exists() => ApiError::Exists,
        kube::Error::Api(status) if status.is_conflict() => ApiError::Stale,
        kube::Error::Api(status) if status.code >= 500 => ApiError::Unavailable(printable(&status.message, 600)),
        kube::Error::Api(status) => ApiError::Refused(printable(&status.message, 600)),
        other => ApiError::Unavailable(with_causes(&other)),
    })
}

/// Makes an object, or sets the given fields of it, by server-side apply.
pub async fn apply<K: Watchable>(api: &kube::Api<K>, name: &str, mut fields: serde_json::Value) -> kube::Result<()> {
    fields["apiVersion"] = K::api_version(&()).into();
    fields["kind"] = K::kind(&()).into();
    fields["metadata"]["name"] = name.into();
    api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(fields))
        .await
        .map(drop)
        .map_err(crd::named::<K>)
}

/// Creates an object of a kind that is kept as JSON. It fails if one of that name exists.
pub async fn create_raw<K: Watchable>(
    client: &kube::Client,
    namespace: Option<&str>,
    mut fields: serde_json::Value,
) -> kube::Result<()> {
    fields["apiVersion"] = K::api_version(&()).into();
    fields["kind"] = K::kind(&()).into();
    let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
    let request =
        kube::core::Request::new(K::url_path(&(), namespace)).create(&params, fields.to_string().into_bytes());
    client.request_text(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
}
