//! `pathPattern`: a Go template that names a volume's directory.

use std::collections::BTreeMap;

use gotmpl::{MissingKey, Template, ToValue, Value};
use holdfast_proto::{InvalidPath, RelativePath, text::printable};

const MAX_NAME_BYTES: usize = 255;
const MAX_OUTPUT_BYTES: usize = 4096;
const MAX_LOOP_STEPS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("is not a valid Go template ({})", printable(.0, 300))]
    Syntax(String),
    #[error("fails for this claim ({})", printable(.0, 300))]
    Failed(String),
    #[error("gives more than {MAX_OUTPUT_BYTES} bytes")]
    TooLong,
    #[error("is unsafe: its result {0}")]
    Unsafe(#[from] InvalidPath),
}

/// What a template can see. All but the PV's name is the tenant's to choose.
pub struct PatternInput<'a> {
    pub pv_name: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub annotations: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathPattern {
    Default,
    Template(String),
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        compile(text).map(|_| Self::Template(text.to_owned()))
    }

    pub fn render(&self, input: &PatternInput<'_>) -> Result<RelativePath, PatternError> {
        let Self::Template(text) = self else {
            // The PV's name comes first, so a shortened name is still unique.
            let name = format!("{}_{}_{}", input.pv_name, input.namespace, input.name);
            return Ok(name[..name.floor_char_boundary(MAX_NAME_BYTES)].parse()?);
        };
        let claim = Value::from_entries([
            ("Name".into(), input.name.to_value()),
            ("Namespace".into(), input.namespace.to_value()),
            ("UID".into(), input.uid.to_value()),
            ("Labels".into(), input.labels.to_value()),
            ("Annotations".into(), input.annotations.to_value()),
        ]);
        let data = Value::from_entries([("PVName".into(), input.pv_name.to_value()), ("PVC".into(), claim)]);
        let mut output = Bounded::default();
        match compile(text)?.execute_fmt(&mut output, &data) {
            Err(_) if output.overflowed => Err(PatternError::TooLong),
            Err(error) => Err(PatternError::Failed(error.to_string())),
            // A YAML block scalar ends in a newline.
            Ok(()) => Ok(output.text.trim().parse()?),
        }
    }
}

fn compile(text: &str) -> Result<Template, PatternError> {
    // As in Go, `index` gives the empty string for an absent label, so that `or` can supply a default.
    let index = |arguments: &[Value]| {
        let mut arguments = arguments.iter();
        let first = arguments.next().cloned().unwrap_or(Value::Nil);
        let found = arguments.try_fold(first, |value, key| value.index(key))?;
        Ok(if matches!(found, Value::Nil) { "".to_value() } else { found })
    };
    let template = Template::new("pathPattern").missing_key(MissingKey::Error).max_range_iters(MAX_LOOP_STEPS);
    template.func("index", index).parse(text).map_err(|error| PatternError::Syntax(error.to_string()))
}

#[derive(Default)]
struct Bounded {
    text: String,
    overflowed: bool,
}

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> std::fmt::Result {
        self.overflowed |= self.text.len() + more.len() > MAX_OUTPUT_BYTES;
        if self.overflowed { Err(std::fmt::Error) } else { self.text.write_str(more) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn a_runaway_template_is_stopped() {
        assert_eq!(template("{{ range 9000 }}x{{ end }}", ""), Err(PatternError::TooLong));
        assert!(matches!(template("{{ range 999999999 }}{{ end }}", ""), Err(PatternError::Failed(_))));
    }
}
