//! The cases of releasing a volume, and of what only the node can see of a call that the gate has permitted.

use holdfast_types::rpc::{
    self,
    FailureKind::{Conflict, InUse},
};

use super::{
    compare::cases,
    node::{GONE, Node, SET_ASIDE, beside, rebind, volume},
    subject::Deed::{MakeDirectory, StartPod, StopPod, Symlink},
};

cases!(
    a_released_volume_is_set_aside_until_it_is_erased,
    a_release_can_erase_at_once,
    a_release_needs_a_record_that_names_its_directory,
    earlier_data_of_the_same_name_is_erased_first,
    a_directory_that_another_pv_leads_to_stays,
    a_directory_that_is_mounted_stays,
    a_pending_volume_that_is_needed_is_handed_out,
    a_former_claim_cannot_release_a_volume_or_take_it_back,
);

async fn a_released_volume_is_set_aside_until_it_is_erased(a: &mut Node, _: &mut Node) {
    a.provide("pv", "team/db").await;
    for _ in 0..2 {
        assert_eq!(a.release(a.of("pv", "team/db")).await, SET_ASIDE);
    }
    assert!(a.files().is_empty() && a.report.volumes.is_empty() && a.erasing() == ["pv"]);
    for _ in 0..2 {
        a.erase("pv").await.unwrap();
        assert_eq!(a.release(a.of("pv", "team/db")).await, GONE);
    }
}

async fn a_release_can_erase_at_once(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    for _ in 0..2 {
        assert_eq!(a.release(rpc::Release { erase: true, ..a.of("pv", "db") }).await, GONE);
    }
    assert!(a.files().is_empty() && a.erasing().is_empty());
}

async fn a_release_needs_a_record_that_names_its_directory(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.undergo(MakeDirectory("stray")).await;
    assert_eq!(a.release(a.of("pv", "stray")).await, Err(Conflict));
    assert_eq!(a.release(a.of("unknown", "stray")).await, Err(Conflict));
    assert_eq!(a.release(a.of("unknown", "db")).await, GONE, "the directory is another volume's by now");
    assert_eq!(a.files(), ["db/0"]);
}

async fn earlier_data_of_the_same_name_is_erased_first(a: &mut Node, _: &mut Node) {
    for _ in 0..2 {
        a.provide("pv", "db").await;
        assert_eq!(a.release(a.of("pv", "db")).await, SET_ASIDE);
    }
    assert_eq!(a.files(), ["db/0"]);
    a.erase("pv").await.unwrap();
    assert_eq!(a.release(a.of("pv", "db")).await, SET_ASIDE);
    assert!(a.files().is_empty());
}

async fn a_directory_that_another_pv_leads_to_stays(a: &mut Node, _: &mut Node) {
    a.provide("pv", "team/db").await;
    a.undergo(Symlink("link", "team/db")).await;
    for path in ["team/db", "team/db/inner", "team", "link"] {
        assert_eq!(a.examine("team/db", beside(path)).await.named_by, "twin", "{path}");
        assert_eq!(a.release_if(a.of("pv", "team/db"), beside(path)).await, Err(InUse), "{path}");
    }
    let finding = a.examine("link", beside("link")).await;
    assert!(!finding.exists && finding.named_by == "twin");
    assert_eq!(a.release_if(a.of("pv", "team/db"), beside("team/db2")).await, SET_ASIDE);
}

async fn a_directory_that_is_mounted_stays(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.undergo(StartPod("pv", "db")).await;
    let finding = a.examine("db", Default::default()).await;
    assert!(finding.exists && finding.has_files && finding.mounted_by.is_some());
    assert_eq!(a.release(a.of("pv", "db")).await, Err(InUse));
    a.undergo(StopPod).await;
    assert_eq!(a.release(a.of("pv", "db")).await, SET_ASIDE);
}

async fn a_pending_volume_that_is_needed_is_handed_out(a: &mut Node, _: &mut Node) {
    for name in ["named", "mounted"] {
        a.create(volume(name, name)).await.unwrap();
    }
    assert!(!a.examine("named", Default::default()).await.has_files);
    a.undergo(StartPod("mounted", "mounted")).await;
    a.roll_back("named", beside("named")).await.unwrap();
    a.roll_back("mounted", Default::default()).await.unwrap();
    assert_eq!(a.report.volumes, ["mounted", "named"]);
}

async fn a_former_claim_cannot_release_a_volume_or_take_it_back(a: &mut Node, _: &mut Node) {
    let deleted = |uid: &str| rpc::Permit { claim_uid: uid.into(), ..Default::default() };
    a.provide("pv", "db").await;
    assert_eq!(a.amend("unknown", rebind("other", "second")).await, Err(Conflict));
    for _ in 0..2 {
        a.amend("pv", rebind("other", "second")).await.unwrap();
    }
    assert_eq!(a.report.rebound["pv"], "shop/other");
    assert_eq!(a.amend("pv", rebind("data", "first")).await, Err(InUse));
    assert_eq!(a.release_if(a.of("pv", "db"), deleted("first")).await, Err(InUse));
    assert_eq!(a.release_if(a.of("pv", "db"), deleted("second")).await, SET_ASIDE);
}
