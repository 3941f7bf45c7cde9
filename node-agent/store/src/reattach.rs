//! Takes into use a disk to which someone has copied the volumes' directories, and not `.holdfast`.

use holdfast_fs::{Dir, ResolvedPath};
use holdfast_types::{Backend, DiskId, PoolPath, STATE_FOLDER, eligibility::Misfit};

use crate::{
    adopt::has_directory,
    disk::{Disk, MARKER, PRIVATE, RECORDS},
    eligibility::check_place,
    error::StoreError,
    format,
    host::Host,
    limit::{Limit, loop_file_name},
    record::Record,
    record_dir::RecordState,
};

/// The marker comes last, so the path shows no disk until every record is there. The disk gets an ID of its own, since
/// the old one may show here again, with data that is out of date.
pub fn reattach(
    host: &Host,
    path: &PoolPath,
    (replaces, mount_point): (DiskId, String),
    volumes: Vec<(Record, Option<Backend>)>,
) -> Result<(), StoreError> {
    let resolved = ResolvedPath::new(&host.root, path)?;
    check_place(&resolved, path)?;
    let Some(root) = resolved.existing()?.filter(|_| resolved.mount_point == mount_point) else {
        return Err(Misfit::NotMounted { path: path.clone(), mount_point }.into());
    };
    let mut records = Vec::new();
    for (record, backend) in volumes {
        if !has_directory(&resolved, &record)? {
            return Err(StoreError::NotFound(path.join(&record.directory)));
        }
        records.push(Record { limit: surviving_limit(&root, &record, backend)?, ..record });
    }
    let state = root.ensure(STATE_FOLDER, PRIVATE)?;
    let _lock = state.lock()?;
    if state.has(MARKER)? {
        return Ok(());
    }
    let dir = state.ensure(RECORDS, PRIVATE)?;
    for record in records {
        let (name, pending) =
            (RecordState::HandedOut.file_name(&record.name), RecordState::Pending.file_name(&record.name));
        if !dir.has(&name)? && !dir.has(&pending)? {
            dir.write_new(&name, &format::encode(&record)?)?;
        }
    }
    Disk::mark(&resolved, &state, Some(replaces))
}

/// A quota stays behind on the old file system. A loop file is copied like any other.
fn surviving_limit(root: &Dir, record: &Record, backend: Option<Backend>) -> Result<Option<Limit>, StoreError> {
    let limit = match backend {
        Some(Backend::Image) => Limit::Image,
        Some(Backend::Block) => Limit::Block,
        None | Some(Backend::Project | Backend::Btrfs) => return Ok(None),
    };
    let (file, missing) = (loop_file_name(&record.name), || StoreError::DirectoryMissing(record.name.clone()));
    let dir = root.duplicate()?.descend(record.directory.as_str())?.ok_or_else(missing)?;
    if !dir.has(&file)? {
        return Err(StoreError::NotFound(dir.path_of(&file)));
    }
    // The image was mounted while it was copied. To mount it would hide these files, which a pod may have changed.
    let loose = (limit == Limit::Image).then(|| dir.open(Backend::MOUNT_FOLDER)).transpose()?.flatten();
    match loose {
        Some(loose) if !loose.is_empty()? => Err(StoreError::Obstructed(loose.path_of(Backend::PAYLOAD))),
        _ => Ok(Some(limit)),
    }
}
