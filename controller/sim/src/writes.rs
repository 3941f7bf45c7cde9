//! What the API server makes of each of the controller's writes.

use holdfast_core::{
    keys::{MANAGER, NODE_NAME},
    model::{
        Change, Growth, Helper, HelperState, ObjectKey, Place, Placeholder, Resize, Role, SchedulingConstraints, Stamp,
        Taint, pv, short_hash,
    },
    runtime::{ApiError, Write},
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::api::{Api, annotate, provisioned_by};

impl Api {
    /// Whether the write would be accepted and change an object. One that names an absent object does nothing.
    pub fn admits(&self, write: &Write) -> Result<bool, ApiError> {
        fn same<T: PartialEq>(present: Option<&T>, expected: &T) -> Result<bool, ApiError> {
            present.map_or(Ok(false), |present| if present == expected { Ok(true) } else { Err(ApiError::Stale) })
        }
        let vacant = |is_taken| if is_taken { Err(ApiError::Exists) } else { Ok(true) };
        match write {
            Write::SelectNode { claim, version, .. }
            | Write::MarkClaim { claim, version, .. }
            | Write::HoldClaim { claim, version, .. } => same(self.claims.get(claim).map(|it| &it.version), version),
            Write::RemoveClaim { claim, uid } => same(self.claims.get(claim).map(|it| &it.version.uid), uid),
            Write::CreateVolume(new) => vacant(self.volumes.contains_key(&new.terms.name)),
            Write::AnnotateVolume { volume, version, .. }
            | Write::GrowVolume { volume, version, .. }
            | Write::DeleteVolume { volume, version }
            | Write::SetFinalizer { volume, version, .. }
            | Write::RemoveVolume { volume, version } => same(self.volumes.get(volume).map(|it| &it.version), version),
            Write::AnnotateNode { node, version, .. } => same(self.nodes.get(node).map(|it| &it.1), version),
            Write::StartHelper(place) => vacant(self.pods.contains_key(&helper_key(place))),
            Write::RemovePod { pod, uid, .. } => same(self.pods.get(pod).map(|it| &it.uid), uid),
            Write::DiskStatus(..) | Write::Capacity(..) | Write::Survey(..) => Ok(true),
            Write::RehearseReplacement(_) => Ok(false),
            Write::AnswerRequest { name, version, .. } | Write::StampRequest(name, version, _) => {
                same(self.requests.get(name).map(|it| &it.version), version)
            }
            Write::RemoveRequest { name, uid } => same(self.requests.get(name).map(|it| &it.version.uid), uid),
            Write::CreateMove(name, _) => Ok(!self.moves.contains_key(name)),
            Write::StartPlaceholder(placeholder, _) => vacant(self.pods.contains_key(&placeholder_key(placeholder))),
            Write::PutVolume(object) => {
                vacant(self.volumes.contains_key(&object.metadata.name.as_ref().unwrap().parse().unwrap()))
            }
            Write::FreeVolume { volume, uid } => same(self.volumes.get(volume).map(|it| &it.version.uid), uid),
            Write::MarkMove { name, version, .. }
            | Write::HoldMove { name, version, .. }
            | Write::StampMove(name, version, _) => same(self.moves.get(name).map(|it| &it.version), version),
            Write::RemoveMove { name, uid } => same(self.moves.get(name).map(|it| &it.version.uid), uid),
            Write::NameNode { .. } | Write::TaintNode { .. } => Ok(true),
            Write::EvictPod { .. } if self.is_budget_spent => Err(ApiError::Refused("the budget is spent".to_owned())),
            Write::EvictPod { pod, uid, dry_run } => Ok(same(self.pods.get(pod).map(|it| &it.uid), uid)? && !dry_run),
            Write::ClassifySnapshot(..)
            | Write::CreateContent(_)
            | Write::AnnotateContent(..)
            | Write::MarkContent(..)
            | Write::HoldContent(..)
            | Write::RemoveContent(..) => self.admits_of_snapshots(write),
            Write::StartPod(_) | Write::NudgeClaim { .. } | Write::LabelClaim { .. } | Write::StartHold(_) => {
                unreachable!("no history leads to {write:?}")
            }
        }
    }

    /// Performs a write that it [`admits`](Self::admits). With `is_cut_short`, only its first request arrives.
    pub fn perform(&mut self, write: Write, is_cut_short: bool, now: i64) {
        match write {
            Write::SelectNode { claim, node, .. } => self.select_node(&claim, node.as_ref()),
            Write::RemoveClaim { claim, .. } => self.edit_claim(&claim, |claim| claim.terminating = true),
            Write::MarkClaim { claim, state, .. } => self.edit_claim(&claim, |claim| {
                let Some(growth) = &mut claim.growth else { return };
                match state {
                    Resize::Begun => growth.is_marked = true,
                    Resize::Failed(_) => growth.has_failed = true,
                    Resize::Done(bytes) if bytes >= growth.wanted => claim.growth = None,
                    Resize::Done(has) => **growth = Growth { wanted: growth.wanted, has, ..Growth::default() },
                }
            }),
            Write::GrowVolume { volume, bytes, .. } => self.edit_volume(&volume, |object| {
                object.spec.get_or_insert_default().capacity =
                    Some([("storage".into(), Quantity(bytes.to_string()))].into());
            }),
            Write::Capacity(key, capacity) => {
                self.capacities.remove(&key);
                self.capacities.extend(capacity.clone().map(|capacity| (key.clone(), capacity)));
                self.changes.push(Change::Capacity(key, capacity));
            }
            Write::CreateVolume(new) => self.add_volume(provisioned_by(MANAGER, pv::render(*new))),
            Write::PutVolume(object) => self.add_volume(provisioned_by(MANAGER, *object)),
            Write::DeleteVolume { volume, .. } => self.delete_volume(&volume),
            Write::FreeVolume { volume, .. } => self.drop_volume(&volume),
            Write::MarkMove { name, status, .. } => self.edit_move(&name, |it| it.set_status(*status)),
            Write::HoldMove { name, present, .. } => self.edit_move(&name, |it| it.has_finalizer = present),
            Write::RemoveMove { name, .. } => self.edit_move(&name, |it| it.terminating = true),
            Write::AnnotateVolume { volume, annotations, retain, .. } => {
                self.annotate_volume(&volume, annotations, retain);
            }
            Write::SetFinalizer { volume, present, .. } => self.set_finalizer(&volume, present),
            Write::RemoveVolume { volume, .. } => {
                self.delete_volume(&volume);
                if !is_cut_short {
                    self.set_finalizer(&volume, false);
                }
            }
            Write::AnnotateNode { node, annotations, .. } => {
                self.edit_node(&node, |node| annotate(&mut node.annotations, annotations));
            }
            Write::StartHelper(place) => {
                let key = helper_key(&place);
                self.create_pod(&key, Vec::new(), false);
                self.edit_pod(&key, |pod| {
                    pod.node = Some(place.node.clone());
                    pod.helper = Some(Box::new(Helper { place, state: HelperState::Starting }));
                });
            }
            Write::RemovePod { pod, at_once, .. } => self.delete_pod(&pod, at_once),
            Write::EvictPod { pod, .. } => self.delete_pod(&pod, false),
            Write::TaintNode { node, present } => self.edit_node(&node, |it| {
                it.taints.retain(|taint| *taint != Taint::evicting());
                it.taints.extend(present.then(Taint::evicting));
            }),
            Write::StartPod(_)
            | Write::NudgeClaim { .. }
            | Write::LabelClaim { .. }
            | Write::StartHold(_)
            | Write::RehearseReplacement(_) => {}
            Write::NameNode { node, value } => {
                self.edit_node(&node, |it| annotate(&mut it.labels, [(NODE_NAME, value)].into()))
            }
            Write::StartPlaceholder(placeholder, spec) => {
                let key = placeholder_key(&placeholder);
                self.create_pod(&key, Vec::new(), false);
                self.needs.insert(key.clone(), SchedulingConstraints::of(&spec, None));
                self.edit_pod(&key, |pod| pod.role = Some(Box::new(Role::Placeholder(placeholder))));
            }
            Write::CreateMove(name, spec) => self.create_move(Some(name), spec),
            Write::HoldClaim { claim, hold, present, .. } => self.hold_claim(&claim, hold, present),
            Write::ClassifySnapshot(..)
            | Write::CreateContent(_)
            | Write::AnnotateContent(..)
            | Write::MarkContent(..)
            | Write::HoldContent(..)
            | Write::RemoveContent(..) => self.perform_on_snapshots(write, now),
            Write::StampMove(name, ..) => self.edit_move(&name, |it| it.stamp = Stamp::Original),
            Write::StampRequest(name, ..) => self.edit_request(&name, |it| it.stamp = Stamp::Original),
            Write::AnswerRequest { name, answer, .. } => {
                self.edit_request(&name, |it| it.answer = Some(*answer));
                self.finish_restoring(&name);
            }
            Write::RemoveRequest { name, .. } => {
                self.requests.remove(&name);
                self.changes.push(Change::Request(name, None));
            }
            Write::Survey(place, survey) => self.changes.push(Change::Survey(place, survey.map(|it| *it))),
            Write::DiskStatus(place, inventory) => {
                let inventory = inventory.map(|it| *it);
                self.disks.remove(&place);
                self.disks.extend(inventory.clone().map(|inventory| (place.clone(), inventory)));
                self.changes.push(Change::DiskStatus(place, inventory));
            }
        }
    }
}

fn helper_key(place: &Place) -> ObjectKey {
    ObjectKey::new("holdfast-system", &Helper::pod_name(place)).unwrap()
}

fn placeholder_key(placeholder: &Placeholder) -> ObjectKey {
    ObjectKey::new("holdfast-system", &format!("placeholder-{}", short_hash(&format!("{:?}", placeholder.holder))))
        .unwrap()
}
