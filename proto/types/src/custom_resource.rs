//! The kinds of Holdfast's API group.

/// Makes a struct with a `metadata` field a kind of Holdfast's API group.
#[macro_export]
macro_rules! custom_resource {
    ($type:ty, $kind:literal, $plural:literal, $scope:ty) => {
        impl k8s_openapi::Resource for $type {
            const API_VERSION: &str = "holdfast.storage/v1alpha1";
            const GROUP: &str = "holdfast.storage";
            const KIND: &str = $kind;
            const VERSION: &str = "v1alpha1";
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
