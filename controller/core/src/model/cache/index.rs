//! Many values for each key.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug)]
pub struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord + Clone> Index<K, V> {
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    /// Moves `value` from the keys that it had to those that it has now.
    pub fn update(&mut self, value: &V, old_keys: impl IntoIterator<Item = K>, new_keys: impl IntoIterator<Item = K>) {
        for key in old_keys {
            if self.0.get_mut(&key).is_some_and(|values| values.remove(value) && values.is_empty()) {
                self.0.remove(&key);
            }
        }
        for key in new_keys {
            self.0.entry(key).or_default().insert(value.clone());
        }
    }
}
