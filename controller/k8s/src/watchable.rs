//! The kinds that can be listed and watched.

/// What a watch needs of a kind.
pub trait Watchable:
    kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static
{
}

impl<K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static>
    Watchable for K
{
}
