//! Recognises the pods of local-path-provisioner, and reads their flags.

use k8s_openapi::api::core::v1::{Container, PodSpec};

const PROGRAM: &str = "local-path-provisioner";

/// The container that runs it.
#[derive(Clone, Copy)]
pub struct Install<'a>(pub &'a Container);

impl<'a> Install<'a> {
    pub fn within(spec: &'a PodSpec) -> Option<Self> {
        spec.containers.iter().map(Self).find(|it| {
            let is_named = it.words().take(1).chain(it.0.image.as_deref()).any(|text| text.contains(PROGRAM));
            is_named && it.words().any(|word| word == "start")
        })
    }

    /// The name that it serves.
    pub fn provisioner(self) -> &'a str {
        self.setting("provisioner-name", "PROVISIONER_NAME").unwrap_or(super::names::PROVISIONER)
    }

    /// A flag's value, or else that of its environment variable. A flag that has none gives `true`.
    pub fn setting(self, flag: &str, variable: &str) -> Option<&'a str> {
        let mut words = self.words();
        while let Some(word) = words.next() {
            match word.strip_prefix('-').and_then(|word| word.trim_start_matches('-').strip_prefix(flag)) {
                Some("") => return words.next().filter(|next| !next.starts_with('-')).or(Some("true")),
                Some(rest) if rest.starts_with('=') => return Some(&rest[1..]),
                _ => {}
            }
        }
        self.0.env.iter().flatten().find(|it| it.name == variable)?.value.as_deref()
    }

    fn words(self) -> impl Iterator<Item = &'a str> {
        self.0.command.iter().chain(&self.0.args).flatten().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_name_comes_from_the_flag_the_environment_or_the_default() {
        let name = |mut container: Value| {
            container["name"] = json!("any");
            let spec = serde_json::from_value(json!({"containers": [container]})).unwrap();
            Install::within(&spec).map(|it| it.provisioner().to_owned())
        };
        let env = json!([{"name": "PROVISIONER_NAME", "value": "env"}]);
        for (container, expected) in [
            (json!({"command": [PROGRAM, "--debug", "start"]}), Some("rancher.io/local-path")),
            (json!({"image": "mirror/local-path-provisioner:1", "args": ["start"], "env": env}), Some("env")),
            (json!({"command": [PROGRAM, "start", "--provisioner-name", "a"], "env": env}), Some("a")),
            (json!({"command": [PROGRAM, "start"], "args": ["-provisioner-name=b"]}), Some("b")),
            (json!({"command": ["other", "start"]}), None),
        ] {
            assert_eq!(name(container).as_deref(), expected);
        }
    }
}
