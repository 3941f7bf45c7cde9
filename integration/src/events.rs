//! The Events of an object.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::{Resource, ResourceExt};

use crate::api::Objects;
use crate::components;
use crate::wait::wait_for;

/// The Events of one object, and not of an earlier one with the same name.
pub struct Events {
    subject: String,
    namespace: String,
    uid: String,
}

impl Events {
    /// Those of `object`, which need not exist any more when they are read.
    pub fn of<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self {
            subject: format!("{} {}", K::kind(&()), object.name_any()),
            namespace: object.namespace().unwrap_or_else(|| "default".to_owned()),
            uid: object.uid().unwrap_or_default(),
        }
    }

    /// Waits for a Normal Event whose message has all the `words`, and returns the message.
    pub fn normal(&self, reason: &str, words: &[&str]) -> Result<String> {
        self.wait("Normal", reason, words)
    }

    /// Waits for a Warning Event whose message has all the `words`, and returns the message.
    pub fn warning(&self, reason: &str, words: &[&str]) -> Result<String> {
        self.wait("Warning", reason, words)
    }

    /// The messages so far with this reason, of either type.
    pub fn messages(&self, reason: &str) -> Result<Vec<String>> {
        self.select(&format!("reason={reason}"))
    }

    fn wait(&self, kind: &str, reason: &str, words: &[&str]) -> Result<String> {
        wait_for(&format!("a {kind} Event {reason} with {words:?} on {}", self.subject), || {
            let messages = self.select(&format!("reason={reason},type={kind}"))?;
            Ok(messages.into_iter().find(|message| words.iter().all(|word| message.contains(word))))
        })
    }

    fn select(&self, fields: &str) -> Result<Vec<String>> {
        let fields = format!("involvedObject.uid={},{fields}", self.uid);
        let events = Objects::<Event>::within(&self.namespace).list("", &fields)?;
        Ok(events.into_iter().filter_map(|event| event.message).collect())
    }
}

/// Prints the Events of a test's namespaces and volumes, and the latest of the product's own namespace.
pub(crate) fn print_related(namespace: &str) {
    let mut events = match Objects::<Event>::all().list("", "") {
        Ok(events) => events,
        Err(error) => return eprintln!("cannot list Events: {error:#}"),
    };
    // The lab has no cluster DNS, so every pod gets this one.
    events.retain(|event| event.reason.as_deref() != Some("MissingClusterDNS"));
    events.sort_by_key(|event| event.resource_version().and_then(|version| version.parse::<u64>().ok()));
    let inside = |event: &Event, prefix: &str| event.namespace().is_some_and(|name| name.starts_with(prefix));
    let uids = events.iter().filter(|event| inside(event, namespace)).filter_map(|e| e.involved_object.uid.as_ref());
    let volumes: BTreeSet<_> = uids.map(|uid| format!("pvc-{uid}")).collect();
    let of_volume = |name: &String| volumes.contains(name) || name.starts_with(namespace);

    eprintln!("Events of {namespace} and its volumes:");
    let related =
        |event: &&Event| inside(event, namespace) || event.involved_object.name.as_ref().is_some_and(of_volume);
    events.iter().filter(related).for_each(print);
    eprintln!("Latest warnings and configuration Events of {}:", components::NAMESPACE);
    let notable = |event: &Event| {
        event.type_.as_deref() == Some("Warning") || event.involved_object.kind.as_deref() == Some("ConfigMap")
    };
    let own: Vec<_> = events.iter().filter(|event| inside(event, components::NAMESPACE) && notable(event)).collect();
    own[own.len().saturating_sub(8)..].iter().copied().for_each(print);
}

fn print(event: &Event) {
    let object = &event.involved_object;
    let [kind, reason, object, name, message] =
        [&event.type_, &event.reason, &object.kind, &object.name, &event.message]
            .map(|field| field.as_deref().unwrap_or_default());
    eprintln!("  {kind} {reason} {object}/{name}: {message}");
}
