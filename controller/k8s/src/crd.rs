//! Holdfast's own kinds, whose CRDs may be missing: a `helm uninstall` in the middle of a move removes one late.

use holdfast_core::{
    keys::PROVISIONER,
    model::{DiskObject, MoveObject, RequestObject, SurveyObject, VolumeRequestObject},
};
use holdfast_proto::Leader;
use kube::{Client, Resource};

use crate::Watchable;

/// For the answer to a list, a watch or an apply, none of which needs an object to exist.
pub fn is_missing<K: Watchable>(error: &kube::Error) -> bool {
    K::group(&()) == PROVISIONER && matches!(error, kube::Error::Api(status) if status.is_not_found())
}

/// Puts the cause in place of "404 page not found".
pub fn named<K: Watchable>(mut error: kube::Error) -> kube::Error {
    if is_missing::<K>(&error)
        && let kube::Error::Api(status) = &mut error
    {
        status.message = complaint(&K::plural(&()));
    }
    error
}

/// What is missing, what that costs, and the fix.
pub fn complaint(plural: &str) -> String {
    let cost = match plural {
        "leaders" => "agents cannot find a controller once either has restarted",
        "disks" => "orphans, the trash and seals are not listed",
        "surveys" => "the plugin has no figures of room, usage or health",
        "volumemoves" => "no volume can be moved",
        "volumequeries" | "volumerequests" => "the plugin works only with cluster-wide rights",
        _ => "nothing can be restored or purged",
    };
    format!(
        "The CRD {plural}.{PROVISIONER} is missing, so {cost}. Apply Holdfast's manifest again, or run `helm upgrade`; \
         nothing needs a restart"
    )
}

/// Whether all of these kinds of someone else's API are installed. It asks discovery, which anyone may read.
pub async fn serves(client: &Client, api_version: &str, plurals: &[&str]) -> kube::Result<bool> {
    let served = match client.list_api_group_resources(api_version).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(false),
        list => list?.resources,
    };
    Ok(plurals.iter().all(|plural| served.iter().any(|it| it.name == *plural)))
}

/// A complaint for each. It asks discovery, which anyone may read, rather than the CRDs themselves.
pub async fn all_missing(client: &Client) -> kube::Result<Vec<String>> {
    let served = match client.list_api_group_resources(&Leader::api_version(&())).await {
        Err(error) if is_missing::<Leader>(&error) => Vec::new(),
        list => list?.resources,
    };
    let needed = [
        Leader::plural(&()),
        DiskObject::plural(&()),
        SurveyObject::plural(&()),
        MoveObject::plural(&()),
        RequestObject::plural(&()),
        "volumequeries".into(),
        VolumeRequestObject::plural(&()),
    ];
    Ok(needed.iter().filter(|plural| !served.iter().any(|it| it.name == **plural)).map(|it| complaint(it)).collect())
}
