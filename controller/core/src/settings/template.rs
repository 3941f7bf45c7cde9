//! Go templates over a claim.

use std::collections::BTreeMap;

use gotmpl::{MissingKey, Template, TemplateError, ToValue, Value};
use holdfast_types::{
    InvalidPath,
    text::{printable, quoted},
};

use super::template_budget::{Budget, Excess, MAX_STEPS};

const MAX_SOURCE_BYTES: usize = 4096;
const MAX_OUTPUT_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("is not a valid Go template ({})", printable(.0, 300))]
    Syntax(String),
    #[error("fails for this claim ({})", printable(.0, 300))]
    Failed(String),
    #[error("is longer than the limit of {MAX_SOURCE_BYTES} bytes; shorten it")]
    SourceTooLong,
    #[error("gives more than the limit of {MAX_OUTPUT_BYTES} bytes; have it print less")]
    TooLong,
    #[error(transparent)]
    TooCostly(#[from] Excess),
    #[error("is unsafe: its result {0}")]
    Unsafe(#[from] InvalidPath),
    #[error("gives {}, which is outside <namespace>/<claim>/; start it so, or annotate the class with allowUnsafePathPattern=true", quoted(.0))]
    OutsideClaimFolder(String),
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

/// What `.PVC.Labels.key` gives when the claim has no such label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    Fails,
    /// Go's default, which prints `<no value>`.
    IsNil,
}

pub fn render(text: &str, input: &PatternInput<'_>, absent: Absent) -> Result<String, PatternError> {
    let budget = Budget::default();
    let template = budget.impose(compile(text)?).map_err(|error| PatternError::Syntax(error.to_string()))?;
    let entries = |map: &BTreeMap<String, String>| -> BTreeMap<_, _> {
        map.iter().map(|(key, value)| (key.as_str().into(), value.to_value())).collect()
    };
    let mut maps = [("Labels", entries(input.labels)), ("Annotations", entries(input.annotations))];
    loop {
        let scalars = [("Name", input.name), ("Namespace", input.namespace), ("UID", input.uid)];
        let fields = scalars.into_iter().map(|(name, text)| (name.into(), text.to_value()));
        let fields = fields.chain(maps.iter().map(|(name, map)| ((*name).into(), Value::Map(map.clone().into()))));
        let claim = Value::Map(BTreeMap::from_iter(fields).into());
        let data = Value::from_entries([("PVName".into(), input.pv_name.to_value()), ("PVC".into(), claim)]);
        let mut output = Bounded::default();
        let error = match template.execute_fmt(&mut output, &data) {
            Ok(()) => return Ok(output.text),
            Err(_) if output.overflowed => return Err(PatternError::TooLong),
            Err(TemplateError::RangeIterLimit) => return Err(Excess::Steps.into()),
            Err(error) => error,
        };
        budget.check()?;
        // The library knows no structs, so only the text tells an absent label from a mistyped field.
        if let (TemplateError::MissingKey { key }, Absent::IsNil) = (&error, absent)
            && let Some((_, map)) = maps
                .iter_mut()
                .find(|(name, map)| text.contains(&format!(".{name}.{key}")) && !map.contains_key(key.as_str()))
        {
            map.insert(key.as_str().into(), Value::Nil);
        } else {
            return Err(PatternError::Failed(error.to_string()));
        }
    }
}

pub(super) fn compile(text: &str) -> Result<Template, PatternError> {
    if text.len() > MAX_SOURCE_BYTES {
        return Err(PatternError::SourceTooLong);
    }
    // As in Go, `index` gives the empty string for an absent label, so that `or` can supply a default.
    let index = |arguments: &[Value]| {
        let mut arguments = arguments.iter();
        let first = arguments.next().cloned().unwrap_or(Value::Nil);
        let found = arguments.try_fold(first, |value, key| value.index(key))?;
        Ok(if matches!(found, Value::Nil) { "".to_value() } else { found })
    };
    let template = Template::new("pattern").missing_key(MissingKey::Error).max_range_iters(MAX_STEPS);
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

    /// Each row has a template, and what Go 1.26's text/template makes of it by default and with `missingkey=error`.
    /// Null is an error.
    const GO: &str = include_str!("template_cases.json");

    #[test]
    fn templates_render_as_in_go() {
        let map =
            |pairs: &[(&str, &str)]| pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let (labels, annotations) =
            (&map(&[("team", "red"), ("tier", "db")]), &map(&[("a.io/dir", "x y/<z>"), ("uid", "7")]));
        let input = PatternInput {
            pv_name: "pvc-0a1b2c3d",
            namespace: "shop",
            name: "db-0",
            uid: "0a1b2c3d",
            labels,
            annotations,
        };
        let cases: Vec<(String, Option<String>, Option<String>)> = serde_json::from_str(GO).unwrap();
        let ours = |text: &String| {
            (text.clone(), render(text, &input, Absent::IsNil).ok(), render(text, &input, Absent::Fails).ok())
        };
        let differences: Vec<_> =
            cases.iter().map(|case| (case, ours(&case.0))).filter(|(go, ours)| *go != ours).collect();
        assert!(cases.len() > 30 && differences.is_empty(), "{differences:#?}");
    }
}
