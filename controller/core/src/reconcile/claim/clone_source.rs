//! Whether a claim's `dataSource` can be copied.

use holdfast_types::{Backend, text::size};

use super::consistency;
use crate::{
    model::{Cache, Claim, Hold, Phase, Request, Stage, Volume, VolumeAttributes},
    reconcile::snapshot,
    settings::Parameters,
};

/// Checks, as far as the cache knows, that the clone can be made. The error completes "because".
pub fn validate(
    cache: &Cache,
    claim: &Claim,
    request: &Request,
    parameters: &Parameters,
    bytes: u64,
) -> Result<(), String> {
    let key = claim.original().ok_or("it is in another namespace; copy the data by other means")?;
    let original =
        cache.claims.get(&key).ok_or("it does not exist; create it, or create this claim without a dataSource")?;
    let (volume, attrs) = source(original, cache.volume_of(original))?;
    if (attrs.limit == Some(Backend::Block)) != request.block {
        return Err("it has another volumeMode; create this claim with the same".to_owned());
    }
    if bytes < volume.bytes {
        return Err(format!("it is larger; create this claim with at least {}", size(volume.bytes)));
    }
    consistency::is_required(request)?;
    check_class(cache, parameters)
}

/// As [`validate`], for a claim that is restored from a snapshot.
pub fn validate_restore(
    cache: &Cache,
    claim: &Claim,
    request: &Request,
    parameters: &Parameters,
    bytes: u64,
) -> Result<(), String> {
    let key = claim.snapshot().ok_or("it is in another namespace; restore it there")?;
    snapshot::cached_source(cache, &key, request.block, bytes)?;
    check_class(cache, parameters)
}

fn check_class(cache: &Cache, parameters: &Parameters) -> Result<(), String> {
    if parameters.local_path.is_some() && cache.scripts().is_some_and(|it| it.has(Stage::Setup)) {
        return Err("this claim's class has a setup script; use a class of Holdfast's own".to_owned());
    }
    Ok(())
}

/// The PV must be Bound to this very claim, since a tenant can name any.
pub fn source<'a>(
    original: &Claim,
    volume: Option<&'a Volume>,
) -> Result<(&'a Volume, &'a VolumeAttributes), &'static str> {
    if original.terminating && !original.holds.contains(&Hold::Cloning) {
        return Err("it is being deleted");
    }
    let is_bound = |it: &&Volume| {
        it.phase == Phase::Bound
            && it.claim_uid.as_ref() == Some(&original.version.uid)
            && original.volume.as_deref() == Some(it.name.as_str())
    };
    let volume = volume.filter(is_bound).ok_or("it is not bound to a volume; the clone waits for that")?;
    Ok((volume, volume.attrs().ok_or("its volume is not Holdfast's")?))
}
