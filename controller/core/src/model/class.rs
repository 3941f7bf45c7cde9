//! A StorageClass that Holdfast serves.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{NodeSelectorRequirement, NodeSelectorTerm, TopologySelectorTerm},
    storage::v1::StorageClass,
};

use crate::{
    keys,
    settings::{ParameterError, Parameters},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub provisioner: String,
    pub waits_for_consumer: bool,
    pub deletes: bool,
    pub mount_options: Vec<String>,
    pub written_parameters: BTreeMap<String, String>,
    pub parameters: Result<Parameters, ParameterError>,
    allowed_topologies: Vec<TopologySelectorTerm>,
}

impl Class {
    /// Gives nothing for another provisioner's class.
    pub fn digest(class: StorageClass) -> Option<Self> {
        let written = class.parameters.clone().unwrap_or_default();
        (class.provisioner == keys::PROVISIONER).then(|| Self::new(class, written.clone(), Parameters::parse(&written)))
    }

    pub fn new(
        class: StorageClass,
        written_parameters: BTreeMap<String, String>,
        parameters: Result<Parameters, ParameterError>,
    ) -> Self {
        Self {
            provisioner: class.provisioner,
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            deletes: class.reclaim_policy.as_deref().is_none_or(|policy| policy == "Delete"),
            mount_options: class.mount_options.unwrap_or_default(),
            parameters,
            written_parameters,
            allowed_topologies: class.allowed_topologies.unwrap_or_default(),
        }
    }

    pub fn is_own(&self) -> bool {
        self.provisioner == keys::PROVISIONER
    }

    /// `allowedTopologies` as a pod would say it, if the class has any.
    pub fn topologies(&self) -> Option<Vec<NodeSelectorTerm>> {
        let term = |term: &TopologySelectorTerm| {
            let needs = term.match_label_expressions.iter().flatten().cloned();
            let needs =
                needs.map(|it| NodeSelectorRequirement { key: it.key, operator: "In".into(), values: Some(it.values) });
            NodeSelectorTerm { match_expressions: Some(needs.collect()), match_fields: None }
        };
        (!self.allowed_topologies.is_empty()).then(|| self.allowed_topologies.iter().map(term).collect())
    }

    /// Whether `allowedTopologies` admits a node with these labels. An empty term admits none.
    pub fn allows(&self, labels: &BTreeMap<String, String>) -> bool {
        let admits = |term: &TopologySelectorTerm| {
            let needs = term.match_label_expressions.as_deref().unwrap_or_default();
            !needs.is_empty()
                && needs.iter().all(|need| labels.get(&need.key).is_some_and(|it| need.values.contains(it)))
        };
        self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(admits)
    }
}
