//! A label selector, as `kubectl --selector` takes it.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_types::text::quoted;
use kube_core::{Expression, SelectorExt};
use serde::Deserialize;

use super::text::{is_label_key, is_label_name};

/// It is never empty, which would select every pod.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Selector(Vec<Expression>);

#[derive(Debug, thiserror::Error)]
#[error("{} is not a label selector; write one as for kubectl, such as app=web,tier in (a,b)", quoted(.0))]
pub struct InvalidSelector(String);

impl Selector {
    pub fn label(key: &str, value: &str) -> Self {
        Self(vec![Expression::Equal(key.to_owned(), value.to_owned())])
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|expression| expression.matches(labels))
    }
}

impl TryFrom<String> for Selector {
    type Error = InvalidSelector;

    fn try_from(text: String) -> Result<Self, InvalidSelector> {
        let mut is_in_list = false;
        let ends_expression = |c| {
            is_in_list = c == '(' || (is_in_list && c != ')');
            c == ',' && !is_in_list
        };
        let expressions: Option<Vec<_>> = text.split(ends_expression).map(expression).collect();
        expressions.map(Self).ok_or(InvalidSelector(text))
    }
}

fn expression(text: &str) -> Option<Expression> {
    let key = |text: &str| is_label_key(text.trim()).then(|| text.trim().to_owned());
    let value = |text: &str| (text.trim().is_empty() || is_label_name(text.trim())).then(|| text.trim().to_owned());
    let text = text.trim();
    if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let values = list.split(',').map(value).collect::<Option<BTreeSet<_>>>()?;
        match head.trim_end().rsplit_once(' ')? {
            (left, "in") => Some(Expression::In(key(left)?, values)),
            (left, "notin") => Some(Expression::NotIn(key(left)?, values)),
            _ => None,
        }
    } else if let Some((left, right)) = text.split_once("!=") {
        Some(Expression::NotEqual(key(left)?, value(right)?))
    } else if let Some((left, right)) = text.split_once("==").or_else(|| text.split_once('=')) {
        Some(Expression::Equal(key(left)?, value(right)?))
    } else if let Some(absent) = text.strip_prefix('!') {
        key(absent).map(Expression::DoesNotExist)
    } else {
        key(text).map(Expression::Exists)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(text: &str) -> Option<bool> {
        let labels = [("a.io/app", "web"), ("tier", "b")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        Some(Selector::try_from(text.to_owned()).ok()?.matches(&labels.into()))
    }

    #[test]
    fn every_expression_must_hold() {
        for text in ["a.io/app=web", "tier in (a, b), a.io/app == web", "tier,!other", "tier!=a,other notin (b)"] {
            assert_eq!(selects(text), Some(true), "{text}");
        }
        for text in ["a.io/app=web,tier=a", "tier notin (a,b)", "!tier", "other", "tier="] {
            assert_eq!(selects(text), Some(false), "{text}");
        }
    }

    #[test]
    fn what_is_empty_or_misspelt_is_refused() {
        for text in ["", " ", "tier,", "=b", "tier: b", "tier=a=b", "tier in (a", "tier on (a)", "tier=*"] {
            assert_eq!(selects(text), None, "{text}");
        }
    }
}
