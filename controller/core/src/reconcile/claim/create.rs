//! From a claim to the agent's call, and from its answer to the PV.

use holdfast_types::{Backend, PoolPath, rpc, text::printable};
use tokio::time::Instant;

use super::validate::ValidClaim;
use crate::{
    model::{
        Cache, ClaimNote, LocalPathVolume, NewVolume, Node, Pin, Place, PvFields, ScriptRun, Stage, VolumeAttributes,
        takeover::Invocation,
    },
    reconcile::{
        node_capacity::{Demand, shortage},
        node_loss,
    },
    settings::{LocalPathParameters, Parameters, Pool},
};

/// A volume to have made.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateRequest {
    pub node: Node,
    pub call: rpc::Create,
    pub terms: PvFields,
    local_path: Option<Box<LocalPathVolume>>,
    access: [String; 3],
    claim_note: Option<Box<str>>,
}

impl CreateRequest {
    pub fn new(cache: &Cache, valid: ValidClaim<'_>, node: &Node, pool: &Pool, pin: Option<Pin>, now: Instant) -> Self {
        let limit = valid.limit().into();
        let ValidClaim {
            claim,
            request,
            class,
            parameters,
            name,
            directory,
            bytes,
            volume_type,
            takes_existing,
            access,
        } = valid;
        let has_script = |stage| parameters.local_path.is_some() && cache.scripts().is_some_and(|it| it.has(stage));
        let local_path =
            parameters.local_path.as_ref().map(|LocalPathParameters { provisioner, is_shared, .. }| {
                Box::new(LocalPathVolume {
                    provisioner: provisioner.clone(),
                    is_shared: *is_shared,
                    is_scripted: has_script(Stage::Teardown),
                })
            });
        let mut written = class.written_parameters.clone();
        written.extend((volume_type != parameters.volume_type).then(|| ("volumeType".into(), volume_type.to_string())));
        let candidate = |path: &PoolPath| {
            let place = Place { node: node.name.clone(), path: path.clone() };
            node_loss::candidate(cache, &place, &pool.rules, now)
        };
        let volume = rpc::Volume {
            name: name.to_string(),
            directory: directory.to_string(),
            bytes,
            claim_namespace: claim.key.namespace.to_string(),
            claim_name: claim.key.name.to_string(),
            claim_uid: claim.version.uid.clone(),
            class: request.class.clone(),
            parameters: written,
            provisioner: local_path.as_ref().map(|local_path| local_path.provisioner.clone()).unwrap_or_default(),
            access_modes: request.access_modes.clone(),
            mount_options: class.mount_options.clone(),
            limit,
        };
        Self {
            node: node.clone(),
            call: rpc::Create {
                volume: Some(volume),
                candidates: pool.paths.iter().map(candidate).collect(),
                rules: Some(pool.rules),
                owner: parameters.owner,
                group: parameters.group,
                mode: parameters.mode,
                parent_mode: parameters.local_path.as_ref().and_then(|local_path| local_path.parent_mode),
                by_script: has_script(Stage::Setup),
                takes_existing,
                ..rpc::Create::default()
            },
            terms: PvFields {
                name,
                claim: claim.key.clone(),
                claim_uid: Some(claim.version.uid.clone()),
                class: request.class.clone(),
                size: request.size.clone(),
                access_modes: request.access_modes.clone(),
                mount_options: class.mount_options.clone(),
                deletes: class.deletes,
                parameters: Parameters { volume_type, ..parameters.clone() },
                pin,
            },
            local_path,
            access,
            claim_note: (!parameters.policy.keep_deleted_for.is_zero()).then(|| ClaimNote::of(claim).text().into()),
        }
    }

    /// The same for another node that shows the same shared path.
    pub fn through(&self, cache: &Cache, node: &Node) -> Self {
        let paths = self.places().map(|place| Place { node: node.name.clone(), ..place });
        let candidates =
            paths.map(|place| node_loss::candidate(cache, &place, &Pool::LOCAL_PATH_RULES, Instant::now()));
        let call = rpc::Create { candidates: candidates.collect(), ..self.call.clone() };
        Self { node: node.clone(), call, ..self.clone() }
    }

    /// Where the volume may go.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        let paths = self.call.candidates.iter().filter_map(|it| it.pool_path.parse().ok());
        paths.map(|path| Place { node: self.node.name.clone(), path })
    }

    /// The run of the user's setup script that the volume needs, if any.
    pub fn setup(&self, attrs: &VolumeAttributes) -> Option<Invocation> {
        let (volume, claim) = (self.terms.name.clone(), Some(self.terms.claim.clone()));
        let run = ScriptRun { stage: Stage::Setup, volume, claim, node: self.node.name.clone(), path: attrs.path() };
        let bytes = self.call.volume.as_ref().filter(|_| self.call.by_script)?.bytes;
        Some(Invocation { run, bytes, access: self.access.clone() })
    }

    /// The class and size to keep the scheduler off this node with, if it had no room for several claims: those of the
    /// largest on the file system that is short, so that claims of other pools are not kept away.
    pub fn crowding(&self, cache: &Cache, now: Instant) -> Option<(String, u64)> {
        let demand = |call: &rpc::Create| {
            let place = Place { node: self.node.name.clone(), path: call.candidates.first()?.pool_path.parse().ok()? };
            let volume = call.volume.as_ref()?;
            let demand = Demand { pool: cache.pool_at(&place)?, limit: volume.limit(), bytes: volume.bytes };
            Some((volume.class.clone(), demand))
        };
        let calls = [&self.call].into_iter().chain(&self.call.companions);
        let (classes, demands): (Vec<_>, Vec<_>) = calls.filter_map(demand).unzip();
        // The report may be older than the refusal.
        let overall = || demands.iter().enumerate().max_by_key(|(_, it)| it.bytes).map(|(index, _)| index);
        let largest = shortage(cache, &self.node.name, &demands, now).map(|it| it.largest).or_else(overall)?;
        (demands.len() > 1).then_some((classes.get(largest)?.clone(), demands.get(largest)?.bytes))
    }

    /// Returns `None` if the reply does not match the request.
    pub fn fulfilled(&self, created: rpc::Created) -> Option<NewVolume> {
        let offered = self.call.candidates.iter().find(|candidate| candidate.pool_path == created.pool_path)?;
        let (limit, wanted) = (Backend::named(created.limit()), Backend::serving(self.call.volume.as_ref()?.limit()));
        // An agent of an earlier release would drop the limit.
        if !limit.map_or(wanted.is_empty(), |limit| wanted.contains(&limit)) {
            return None;
        }
        let attrs = VolumeAttributes::new(
            &self.node,
            offered.pool_path.parse().ok()?,
            created.directory.parse().ok()?,
            created.disk_id.parse().ok()?,
            printable(&created.mount_point, 1024),
            self.terms.parameters.policy,
        );
        Some(NewVolume {
            terms: self.terms.clone(),
            attrs: VolumeAttributes {
                limit,
                local_path: self.local_path.clone(),
                claim_note: self.claim_note.clone(),
                ..attrs
            },
        })
    }
}
