//! The journal in `fixtures/d24b753`, of a repair by the plugin of that commit.

use holdfast_core::testing::fixtures::{assert_whole, read};
use k8s_openapi::api::core::v1::ConfigMap;

use crate::replace::Journal;

#[test]
fn the_journal_of_a_repair_is_read_whole() {
    let text = read::<ConfigMap>("repair-journal").data.unwrap().remove("journal.json").unwrap();
    let journal: Journal = serde_json::from_str(&text).unwrap();
    assert_whole(&serde_json::from_str(&text).unwrap(), &journal);
    assert_eq!(journal.volume_name(), "adopted");
}
