//! The kinds of Holdfast's API group.

/// Makes a struct with a `metadata` field a kind of Holdfast's API group, or of the group and version that come last.
#[macro_export]
macro_rules! custom_resource {
    ($type:ty, $kind:literal, $plural:literal, $scope:ty) => {
        $crate::custom_resource!($type, $kind, $plural, $scope, "holdfast.storage", "v1alpha1");
    };
    ($type:ty, $kind:literal, $plural:literal, $scope:ty, $group:literal, $version:literal) => {
        impl k8s_openapi::Resource for $type {
            const API_VERSION: &str = concat!($group, "/", $version);
            const GROUP: &str = $group;
            const KIND: &str = $kind;
            const VERSION: &str = $version;
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $type {
            type Ty = k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}
