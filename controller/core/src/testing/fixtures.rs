//! Reads the objects in `controller/fixtures`, for the tests of a crate in `controller`.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub fn read<K: DeserializeOwned>(name: &str) -> K {
    serde_json::from_slice(&std::fs::read(format!("../fixtures/d24b753/{name}.json")).unwrap()).unwrap()
}

/// What was read has all that was stored. It may have fields that were added since.
#[track_caller]
pub fn assert_whole(stored: &Value, read: &impl Serialize) {
    fn covers(read: &Value, stored: &Value) -> bool {
        match (read, stored) {
            (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(key, value)| covers(&read[key], value)),
            (Value::Array(read), Value::Array(stored)) => {
                read.len() == stored.len() && read.iter().zip(stored).all(|(read, stored)| covers(read, stored))
            }
            _ => read == stored,
        }
    }
    assert!(!stored.is_null() && covers(&json!(read), stored), "stored: {stored}\nread: {}", json!(read));
}
