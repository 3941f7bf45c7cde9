//! One reason for a wait, with the commands that end it.

use holdfast_core::model::ObjectKey;

use super::Facts;
use crate::words::look_at;

/// One reason for a wait.
#[derive(Debug)]
pub struct Finding {
    pub cause: String,
    /// They hold only names that Kubernetes has validated, so they are safe to paste.
    pub commands: Vec<String>,
}

impl Finding {
    pub fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), commands: Vec::new() }
    }

    pub fn run(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        self.commands.extend(commands);
        self
    }
}

pub fn no_controller(facts: &Facts<'_>) -> Option<Finding> {
    let (namespace, cause) =
        (&facts.context.own_namespace, "Holdfast's controller is not running, so no volume is made, moved or erased");
    (!facts.context.has_leader).then(|| {
        Finding::new(cause).run([look_at(namespace, "controller", None), "kubectl holdfast doctor".to_owned()])
    })
}

pub fn kubectl(verb: &str, object: &ObjectKey) -> String {
    format!("kubectl {verb} {} -n {}", object.name, object.namespace)
}
