//! Recognises the pods of local-path-provisioner, and reads their flags as it does.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvVarSource, PodSpec};

use super::launch;

const PROGRAM: &str = "local-path-provisioner";
const VERB: &str = "start";
/// The flags that take no value.
const SWITCHES: [&str; 3] = ["allow-unsafe-helper-pod-template", "debug", "d"];
/// Any tenant can write a pod, and each is looked at. One with more words and variables, or more bytes in them, is read
/// as it stands.
const MAX_PARTS: usize = 200;
const MAX_BYTES: usize = 1 << 15;

/// The container that runs it.
#[derive(Clone, Copy)]
pub struct Install<'a>(pub &'a Container);

impl<'a> Install<'a> {
    pub fn within(spec: &'a PodSpec) -> Option<Self> {
        spec.containers.iter().map(Self).find(|it| {
            let is_named = |text: &str| text.contains("local-path") || text.contains("-helper-pod-file");
            let is_named = it.words().chain(it.0.image.as_deref()).chain([it.0.name.as_str()]).any(is_named);
            is_named && Install(&it.as_written()).is_started()
        })
    }

    /// The name that a pod serves, as far as its own spec tells.
    pub fn served_by(spec: &PodSpec) -> Option<String> {
        Some(Install(&Install::within(spec)?.as_written()).provisioner().to_owned())
    }

    /// One that has its image, and whose command line is hidden in that.
    pub fn suspected_within(spec: &'a PodSpec) -> Option<Self> {
        spec.containers.iter().find(|it| it.image.as_ref().is_some_and(|image| image.contains(PROGRAM))).map(Self)
    }

    /// The container as it is started, for [`Self::setting`] to read. `inherited` is what `envFrom` gives, and `read`
    /// looks up a `valueFrom`. A variable that it cannot look up has no value.
    pub fn resolved(
        self,
        inherited: BTreeMap<String, String>,
        read: impl Fn(&EnvVarSource) -> Option<String>,
    ) -> Container {
        launch::resolve(self.0, VERB, inherited, read)
    }

    pub fn is_in_shell(self) -> bool {
        launch::script(&Vec::from_iter(self.words().map(str::to_owned))).is_some()
    }

    /// The name that it serves.
    pub fn provisioner(self) -> &'a str {
        self.setting("provisioner-name", "PROVISIONER_NAME").unwrap_or(super::names::PROVISIONER)
    }

    /// A flag's last value, or else that of its environment variable. A flag that has none gives `true`.
    pub fn setting(self, flag: &str, variable: &str) -> Option<&'a str> {
        let start = self.words().position(|word| word == VERB).unwrap_or_default();
        let (mut words, mut found) = (self.words().skip(start).take_while(|word| *word != "--"), None);
        while let Some(word) = words.next() {
            let Some(text) = word.strip_prefix("--").or(word.strip_prefix('-')) else { continue };
            let (name, value) = text.split_once('=').unwrap_or_else(|| {
                (text, if SWITCHES.contains(&text) { "true" } else { words.next().unwrap_or("true") })
            });
            found = (name == flag).then_some(value).or(found);
        }
        let from_environment = || self.0.env.iter().flatten().rfind(|it| it.name == variable)?.value.as_deref();
        found.or_else(|| from_environment().filter(|value| !value.is_empty()))
    }

    fn as_written(self) -> Container {
        let parts = || self.words().chain(self.0.env.iter().flatten().filter_map(|it| it.value.as_deref()));
        let is_small = parts().count() <= MAX_PARTS && parts().map(str::len).sum::<usize>() <= MAX_BYTES;
        if is_small { self.resolved(BTreeMap::new(), |_| None) } else { self.0.clone() }
    }

    /// A name in a later word is only a value, such as another program's path.
    fn is_started(self) -> bool {
        let mut program = self.words().take_while(|word| *word != VERB).chain(self.0.image.as_deref());
        let is_named = program.any(|text| text.contains("local-path")) || self.0.name == PROGRAM;
        self.words().any(|word| word == VERB) && (is_named || self.setting("helper-pod-file", "").is_some())
    }

    fn words(self) -> impl Iterator<Item = &'a str> {
        self.0.command.iter().chain(&self.0.args).flatten().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn name(mut container: Value) -> Option<String> {
        container["name"] = json!("any");
        Install::served_by(&serde_json::from_value(json!({"containers": [container]})).unwrap())
    }

    #[test]
    fn the_name_comes_from_the_flag_the_environment_or_the_default() {
        let env = json!([{"name": "PROVISIONER_NAME", "value": "env"}]);
        for (container, expected) in [
            (json!({"command": [PROGRAM, "--debug", "start"]}), Some("rancher.io/local-path")),
            (json!({"image": "mirror/local-path-provisioner:1", "args": ["start"], "env": env}), Some("env")),
            (json!({"image": "mirror/local-path:1", "command": ["/app", "start"], "env": env}), Some("env")),
            (json!({"command": [PROGRAM, "start", "--provisioner-name", "a"], "env": env}), Some("a")),
            (json!({"command": [PROGRAM, "start"], "args": ["-provisioner-name=b"]}), Some("b")),
            (
                json!({"command": ["tini", "--", PROGRAM, "start", "--provisioner-name=a", "--provisioner-name=b"]}),
                Some("b"),
            ),
            (
                json!({"command": [PROGRAM, "start", "--allow-unsafe-helper-pod-template", "--provisioner-name=a"]}),
                Some("a"),
            ),
            (
                json!({"command": [PROGRAM, "start", "--provisioner-name=$(PROVISIONER_NAME)-$$(X)"], "env": env}),
                Some("env-$(X)"),
            ),
            (json!({"command": ["other", "start"]}), None),
            (json!({"command": ["backup", "start", "/opt/local-path-provisioner"]}), None),
        ] {
            assert_eq!(name(container.clone()).as_deref(), expected, "{container}");
        }
    }

    #[test]
    fn a_shell_script_is_followed_to_the_command() {
        for (script, expected) in [
            ("exec local-path-provisioner start --provisioner-name $NAME", Some("env")),
            (
                "set -e\n# we start\necho we start; /bin/local-path-provisioner -d start \\\n --provisioner-name 'a'\"${NAME}\"",
                Some("aenv"),
            ),
            ("export PROVISIONER_NAME=${UNSET:-b} && local-path-provisioner start | tee log", Some("b")),
            ("local-path-provisioner start \"$@\"", Some("late")),
            ("exec \"$@\"", None),
            ("ls /opt/local-path-provisioner; service start", None),
        ] {
            let command = json!(["/bin/sh", "-ec", script, "sh", "--provisioner-name=late"]);
            let found = name(json!({"command": command, "env": [{"name": "NAME", "value": "env"}]}));
            assert_eq!(found.as_deref(), expected, "{script}");
        }
    }

    #[test]
    fn fuzz_scripts() {
        let samples = ["A=\"b c\" local-path-provisioner start --provisioner-name ${A:-$(A)} \\\n -d 'x' # y"];
        holdfast_fuzz::text(1000, &samples, &["$", "\\", "\"", "${", "é", ";"], |script| {
            let found = name(json!({"command": ["sh", "-c", script]}));
            assert!(found.is_none() || script.contains("local-path"));
            found.is_some()
        });
    }
}
