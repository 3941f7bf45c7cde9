//! A claim with a key that seems to ask for its data to be kept. The claim is gone by the time that this matters, so
//! it is noted on the PV, before anything else is done about that.

use holdfast_types::{VolumeName, text::quoted, util::lock};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use crate::{
    keys::KEEP_IN_DOUBT,
    model::{Cache, ObjectKey},
    runtime::{Error, Event, Next, Ports, Reason, State, Write, memory::Doubt},
    settings::known_keys,
};

impl Doubt {
    fn matters(&self, cache: &Cache, uid: &str) -> bool {
        cache.claims.get(&self.claim).is_some_and(|claim| claim.version.uid == uid)
            || self.volume.as_ref().is_some_and(|name| cache.volumes.contains_key(name))
    }
}

impl State {
    /// Must see each state of a claim before the cache does.
    pub fn heed(&self, object: PersistentVolumeClaim) -> PersistentVolumeClaim {
        let (meta, mut doubts) = (&object.metadata, lock(&self.doubts));
        let uid = meta.uid.as_deref().unwrap_or_default();
        doubts.remove(uid);
        if let Some(key) = known_keys::wish_to_keep(known_keys::CLAIM, meta)
            && let Some(claim) = ObjectKey::of(meta)
        {
            if doubts.len().is_power_of_two() {
                let cache = self.cache();
                doubts.retain(|uid, doubt| doubt.matters(&cache, uid));
            }
            let volume = object.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()?.parse().ok());
            doubts.insert(uid.to_owned(), Doubt { key: key.to_owned(), claim, volume });
        }
        object
    }
}

pub type Note = Box<(Write, Option<Event>)>;

/// What makes a PV agree with its claim. Only a claim that stands can take the doubt back.
pub fn due(state: &State, name: &VolumeName) -> Option<Note> {
    let (doubts, cache) = (lock(&state.doubts), state.cache());
    let volume = cache.volumes.get(name)?;
    let doubt = doubts.get(volume.claim_uid.as_ref()?);
    let is_noted = volume.attrs()?.policy.claim_is_in_doubt;
    if doubt.is_some() == is_noted || (is_noted && cache.claim_of(volume).is_none_or(|claim| claim.terminating)) {
        return None;
    }
    let event = doubt.map(|Doubt { key, claim, .. }| {
        let message = format!(
            "Claim {claim} has the key {}, which seems to ask for the data to be kept. So a deleted volume is not \
             erased, and stays in the trash until it is purged. To end that, remove the key from the claim",
            quoted(key)
        );
        Event::warning(volume, Reason::KeptInDoubt, message)
    });
    let annotations = [(KEEP_IN_DOUBT, doubt.map(|it| it.key.clone()))].into();
    let version = volume.version.clone();
    Some(Box::new((Write::AnnotateVolume { volume: name.clone(), version, annotations, retain: false }, event)))
}

/// The write wakes the volume's task again.
pub async fn write(ports: &impl Ports, note: Note) -> Result<Next, Error> {
    let (write, event) = *note;
    ports.write(write).await?;
    event.into_iter().for_each(|event| ports.notify(event));
    Ok(Next::Never)
}
