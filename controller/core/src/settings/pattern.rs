//! `pathPattern`: a Go template that names a volume's directory.

use holdfast_types::RelativePath;

use super::template::{Absent, PatternError, PatternInput, compile, render};

const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathPattern {
    Default,
    Template(String),
    /// As local-path-provisioner reads one. Unless it may lead `anywhere`, it must stay in `<namespace>/<claim>`.
    LocalPathVolume {
        text: String,
        anywhere: bool,
    },
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        compile(text).map(|_| Self::Template(text.to_owned()))
    }

    pub fn render(&self, input: &PatternInput<'_>) -> Result<RelativePath, PatternError> {
        match self {
            Self::Default => {
                // The PV's name comes first, so a shortened name is still unique.
                let name = format!("{}_{}_{}", input.pv_name, input.namespace, input.name);
                Ok(name[..name.floor_char_boundary(MAX_NAME_BYTES)].parse()?)
            }
            // A YAML block scalar ends in a newline.
            Self::Template(text) => Ok(render(text, input, Absent::Fails)?.trim().parse()?),
            Self::LocalPathVolume { text, anywhere } => {
                let path = clean(render(text, input, Absent::IsNil)?.trim_end_matches('\n'));
                let directory = path.parse()?;
                if *anywhere || format!("{path}/").starts_with(&format!("{}/{}/", input.namespace, input.name)) {
                    Ok(directory)
                } else {
                    Err(PatternError::OutsideClaimFolder(path))
                }
            }
        }
    }

    /// Whether no claim of another namespace can be made to get the same directory.
    pub fn keeps_to_namespace(&self, input: &PatternInput<'_>) -> bool {
        let Self::LocalPathVolume { anywhere, text } = self else { return false };
        // Neither a namespace nor a claim has a slash or an underscore in its name, so these cannot blur the two.
        let names = |namespace| {
            let directory = self.render(&PatternInput { namespace, ..*input });
            directory.is_ok_and(|it| it.as_str().split(['/', '_']).any(|part| part == namespace))
        };
        !anywhere
            || (!text.contains("Labels") && !text.contains("Annotations") && names(input.namespace) && names("Any"))
    }
}

/// Resolves `.`, `..` and extra slashes by the text alone. A `..` that leads out of the path stays.
pub fn clean(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name != ".." || names.pop_if(|last| *last != "..").is_none() {
            names.push(name);
        }
    }
    names.join("/")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::settings::template_budget::Excess;

    fn render(pattern: &PathPattern, name: &str, annotation: &str) -> Result<String, PatternError> {
        let labels = &BTreeMap::from([("team".to_owned(), "red".to_owned())]);
        let annotations = &BTreeMap::from([("dir".to_owned(), annotation.to_owned())]);
        let input = PatternInput { pv_name: "pvc-1", namespace: "shop", name, uid: "1", labels, annotations };
        pattern.render(&input).map(|path| path.to_string())
    }

    fn template(text: &str, annotation: &str) -> Result<String, PatternError> {
        render(&PathPattern::parse(text)?, "db", annotation)
    }

    #[test]
    fn the_default_is_shortened_to_fit() {
        assert_eq!(render(&PathPattern::Default, "db", "").unwrap(), "pvc-1_shop_db");
        assert_eq!(
            render(&PathPattern::Default, &"a".repeat(253), "").unwrap(),
            format!("pvc-1_shop_{}", "a".repeat(244))
        );
    }

    #[test]
    fn templates_see_the_claim() {
        assert_eq!(template("{{ .PVC.Namespace }}/{{ .PVC.Name }}/\n", "").unwrap(), "shop/db");
        assert_eq!(template("{{ .PVC.Labels.team }}-{{ .PVC.UID }}-{{ .PVName }}", "").unwrap(), "red-1-pvc-1");
        assert_eq!(template(r#"a{{ index .PVC.Labels "x" }}{{ or (index .PVC.Labels "x") "b" }}"#, "").unwrap(), "ab");
    }

    #[test]
    fn a_mistyped_field_is_an_error_and_not_a_shared_directory() {
        assert!(matches!(template("{{ .PVC.Nmae }}", ""), Err(PatternError::Failed(_))));
    }

    #[test]
    fn a_tenant_cannot_steer_the_path_out_of_the_pool() {
        for annotation in ["../../etc", "/etc", "a/../..", ".holdfast/erasing/x", "", "a\0b"] {
            let result = template(r#"{{ index .PVC.Annotations "dir" }}"#, annotation);
            assert!(matches!(result, Err(PatternError::Unsafe(_))), "{annotation:?}");
        }
    }

    #[test]
    fn a_local_path_pattern_is_cleaned_and_never_leaves_the_base_path() {
        let local_path = |anywhere, annotation| {
            render(
                &PathPattern::LocalPathVolume { text: "{{ .PVC.Annotations.dir }}".to_owned(), anywhere },
                "db",
                annotation,
            )
            .ok()
        };
        for (annotation, confined, anywhere) in [
            ("shop/db/", Some("shop/db"), Some("shop/db")),
            ("shop/db//a/./b/../c", Some("shop/db/a/c"), Some("shop/db/a/c")),
            ("shop/db/../../bank/db", None, Some("bank/db")),
            ("shop/db2", None, Some("shop/db2")),
            ("/etc", None, Some("etc")),
            ("shop/db/../..", None, None),
            ("shop/db/../../../etc", None, None),
            (".holdfast/erasing", None, None),
        ] {
            assert_eq!(
                (local_path(false, annotation).as_deref(), local_path(true, annotation).as_deref()),
                (confined, anywhere)
            );
        }
    }

    #[test]
    fn only_a_pattern_that_no_other_namespace_can_steer_keeps_to_its_own() {
        let annotations = &BTreeMap::from([("dir".to_owned(), "shop/db".to_owned())]);
        let labels = &BTreeMap::new();
        let input = PatternInput { pv_name: "pvc-1", namespace: "shop", name: "shop", uid: "1", labels, annotations };
        for (text, anywhere, expected) in [
            ("{{ .PVC.Namespace }}/{{ .PVC.Name }}/{{ .PVC.Annotations.dir }}", false, true),
            ("{{ .PVC.Namespace }}/{{ .PVC.Name }}", true, true),
            ("k8s/{{ .PVC.Namespace }}_{{ .PVC.Name }}", true, true),
            ("{{ .PVC.Namespace }}-{{ .PVC.Name }}", true, false),
            ("{{ .PVC.Name }}", true, false),
            (r#"{{ .PVC.Namespace }}/{{ index .PVC.Labels "absent" }}"#, true, false),
            ("{{ .PVC.Namespace }}/{{ .PVC.Annotations.dir }}", true, false),
        ] {
            let pattern = PathPattern::LocalPathVolume { text: text.to_owned(), anywhere };
            assert_eq!(pattern.keeps_to_namespace(&input), expected, "{text}");
        }
    }

    #[test]
    fn a_runaway_template_is_stopped() {
        assert_eq!(template("{{ range 9000 }}x{{ end }}", ""), Err(PatternError::TooLong));
        assert_eq!(PathPattern::parse(&"x".repeat(4097)), Err(PatternError::SourceTooLong));
        let level =
            |n: u32| format!(r#"{{{{define "{n}"}}}}{{{{template "{0}"}}}}{{{{template "{0}"}}}}{{{{end}}}}"#, n + 1);
        let doubling_calls = String::from_iter((0..60).map(level)) + r#"{{define "60"}}{{end}}{{template "0"}}"#;
        for (text, excess) in [
            ("{{ range 999999999 }}{{ end }}", Excess::Steps),
            ("{{ range 999 }}{{ range 999 }}{{ range 999 }}{{ end }}{{ end }}{{ end }}", Excess::Steps),
            (&doubling_calls, Excess::Steps),
            (r#"{{ $a := "x" }}{{ range 64 }}{{ $a = print $a $a }}{{ end }}"#, Excess::Text),
            (r#"{{ $a := "'" }}{{ range 64 }}{{ $a = js $a }}{{ end }}"#, Excess::Text),
            (r#"{{ range 9000 }}{{ $a := printf "%4096d" 1 }}{{ end }}"#, Excess::Text),
            (r#"{{ printf "%999999999999999999999d" 1 }}"#, Excess::Width),
            (r#"{{ printf "%.65535e" 1.5 }}"#, Excess::Width),
            (r#"{{ printf "%.*e" 65535 1.5 }}"#, Excess::Width),
            ("{{ printf .PVC.Annotations.dir 1 }}", Excess::Verbs),
        ] {
            assert_eq!(template(text, &"%65535[1]d".repeat(25_000)), Err(excess.into()), "{text}");
        }
    }

    #[test]
    fn the_largest_annotation_and_the_deepest_nesting_do_no_harm() {
        assert_eq!(template(r#"{{ printf "%.3s" .PVC.Annotations.dir }}"#, &"a".repeat(256 << 10)).unwrap(), "aaa");
        for text in [
            format!("{{{{{}1{}}}}}", "(".repeat(2000), ")".repeat(2000)),
            format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(310)),
            r#"{{define "a"}}{{template "a"}}{{end}}{{template "a"}}"#.to_owned(),
        ] {
            assert!(template(&text, "").is_err(), "{text}");
        }
    }
}
