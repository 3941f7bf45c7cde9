//! The PV for a record on a disk. A record is a node's word, so it is checked against the config and the other PVs.

use holdfast_types::text::quoted;

use super::{
    Cache, DiskStatus, LocalPathVolume, NewVolume, Node, ObjectKey, Orphan, Pin, Place, ProvisionerStatus, PvFields,
    VolumeAttributes,
};
use crate::{
    keys::ACCESS_MODES,
    settings::{Parameters, Policy, quantity},
};

/// A record on a disk that is present.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub node: &'a Node,
    pub place: &'a Place,
    pub disk_status: &'a DiskStatus,
    pub record: &'a Orphan,
}

impl Sighting<'_> {
    /// The PV, with the policy Retain, that would give a record's data to a claim.
    pub fn new_volume(self, cache: &Cache, claim: ObjectKey) -> Result<NewVolume, String> {
        let record = self.record;
        let parameters = Parameters::parse(&record.parameters).map_err(|error| format!("its record {error}"))?;
        let (attrs, pin) = self.attrs(cache, &parameters.node_affinity_key, parameters.policy)?;
        let is_possible = |mode: &String| attrs.is_shared() || ACCESS_MODES.contains(&mode.as_str());
        if record.access_modes.is_empty() || !record.access_modes.iter().all(is_possible) {
            return Err("its record has access modes that Holdfast never gives".to_owned());
        }
        let terms = PvFields {
            name: record.name.clone(),
            claim,
            claim_uid: None,
            class: record.class.to_string(),
            size: quantity::text(record.bytes),
            access_modes: record.access_modes.clone(),
            mount_options: record.mount_options.clone(),
            deletes: false,
            parameters,
            pin,
        };
        Ok(NewVolume { terms, attrs })
    }

    pub fn attrs(self, cache: &Cache, key: &str, policy: Policy) -> Result<(VolumeAttributes, Option<Pin>), String> {
        let Self { node, place, disk_status, record } = self;
        let pool = cache
            .pool_at(place)
            .ok_or_else(|| format!("{place} is in none of that node's pools; add it to the config"))?;
        let pin = (!pool.is_shared()).then(|| cache.pin_to(node, key)).transpose();
        let pin = pin.map_err(|flaw| format!("node {} {flaw}", node.name))?;
        if let Some(name) =
            record.provisioner.as_ref().filter(|name| cache.provisioner_status(name) == ProvisionerStatus::NotServed)
        {
            return Err(format!("its record names provisioner {}, which Holdfast does not serve", quoted(name)));
        }
        let local_path = record.provisioner.clone().map(|provisioner| LocalPathVolume {
            provisioner,
            is_shared: pool.is_shared(),
            is_scripted: false,
        });
        if let Some(rival) =
            cache.rival(place, pin.as_ref(), &record.directory).filter(|rival| rival.name != record.name)
        {
            return Err(format!("its directory collides with that of PV {}", rival.name));
        }
        let (disk, mount_point) = (disk_status.disk_id.clone(), disk_status.mount_point.clone());
        // It is taken to hold data, since no pod may have come since the PV was made.
        let attrs = VolumeAttributes {
            used: true,
            hidden_from_kubelet: cache.is_hidden_from_kubelet(place),
            takes_old_copy: record.old_copy,
            limit: record.limit,
            local_path: local_path.map(Box::new),
            ..VolumeAttributes::new(node, place.path.clone(), record.directory.clone(), disk, mount_point, policy)
        };
        Ok((attrs, pin))
    }
}
