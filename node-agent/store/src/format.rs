//! Reads and writes the JSON files that Holdfast stores on a disk. Every later release must read them.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::error::{StoreError, Unreadable};

/// Raised only for a change that an older agent must not act on. Unknown fields are ignored.
const VERSION: u32 = 3;

/// What is stored. It has the lowest version that can hold it, so that a rollback loses as little as can be.
pub trait Stored: Serialize {
    fn version(&self) -> u32 {
        1
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Stored) -> Result<Vec<u8>, StoreError> {
    let json = serde_json::to_string_pretty(&Versioned { version: content.version(), content });
    Ok((json.map_err(|_| StoreError::System("write JSON"))? + "\n").into_bytes())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], path: String) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let damaged = |error: serde_json::Error| Unreadable::Damaged { path: path.clone(), cause: error.to_string() };
    let Header { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version > VERSION {
        return Err(Unreadable::Newer { path, version });
    }
    serde_json::from_slice(bytes).map_err(damaged)
}
