//! The chart value `capacity.enabled`, which only leaves out the CSIDriver object.

use anyhow::Result;
use holdfast_integration::product::PROVISIONER;
use holdfast_integration::{Class, Objects, Test, wait_until};
use k8s_openapi::api::storage::v1::{CSIDriver, CSIStorageCapacity};
use serde_json::json;

#[test]
fn without_the_driver_object_nothing_is_published_and_pods_are_served() -> Result<()> {
    Test::exclusive(|t| {
        let drivers = Objects::<CSIDriver>::all();
        let driver = json!({"metadata": {"name": PROVISIONER}, "spec": drivers.get(PROVISIONER)?.spec});
        t.restore_later(move || Objects::<CSIDriver>::all().create(driver).map(drop));

        drivers.delete(PROVISIONER)?;

        wait_until("no capacity is published", || Ok(Objects::<CSIStorageCapacity>::all().list("", "")?.is_empty()))?;
        t.pod("user").mount(&t.claim("data", &Class::shipped()).create()?).run("touch /data/file").map(drop)
    })
}
