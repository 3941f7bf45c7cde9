//! Bounds the work of a template, which can take any time and memory while it prints nothing.

use std::sync::{Arc, Mutex};

use gotmpl::{Template, TemplateError, ToValue, Value, parse::Parser};
use holdfast_types::{text::size, util::lock};

/// Of loop rounds, and again of calls to templates and to the functions that make text.
pub const MAX_STEPS: u64 = 10_000;
/// Of all that those functions take and give. A claim's annotations have 256 KiB at most.
const MAX_TEXT_BYTES: usize = 2 << 20;
const MAX_VERBS: usize = 100;
/// Also of a precision. The library panics on `%.65535e`, which ends a release build.
const MAX_WIDTH: u64 = 4096;

const TEXT_MAKERS: [&str; 7] = ["print", "println", "printf", "html", "js", "urlquery", "slice"];
const COUNT_STEP: &str = "holdfastCountStep";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("takes more than the limit of {MAX_STEPS} loop rounds or calls; simplify it")]
    Steps,
    #[error("handles more than the limit of {} of text; simplify it", size(MAX_TEXT_BYTES as u64))]
    Text,
    #[error("gives printf more than the limit of {MAX_VERBS} verbs; shorten the format")]
    Verbs,
    #[error("gives printf a width or precision above the limit of {MAX_WIDTH}; lower it")]
    Width,
}

/// For one rendering.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Spent>>);

#[derive(Default)]
struct Spent {
    steps: u64,
    bytes: usize,
    most_verbs: usize,
    widest: u64,
}

impl Budget {
    /// The template, changed so that it fails once it has used this up.
    pub fn impose(&self, mut template: Template) -> Result<Template, TemplateError> {
        for name in TEXT_MAKERS {
            let budget = self.clone();
            template = template.func(name, move |arguments| budget.make_text(name, arguments));
        }
        // The library bounds the depth of calls between templates, and not their number.
        let (count_step, _) = Parser::new(&format!("{{{{{COUNT_STEP}}}}}"), "{{", "}}")?.parse()?;
        let bodies =
            template.templates().into_iter().filter_map(|name| Some((name.to_owned(), template.lookup(name)?.clone())));
        for (name, mut body) in Vec::from_iter(bodies) {
            body.nodes.splice(..0, count_step.nodes.iter().cloned());
            template = template.add_parse_tree(&name, body);
        }
        let budget = self.clone();
        Ok(template.func(COUNT_STEP, move |_| budget.spend(|spent| spent.steps += 1).map(|()| "".to_value())))
    }

    pub fn check(&self) -> Result<(), Excess> {
        match *lock(&self.0) {
            Spent { most_verbs, .. } if most_verbs > MAX_VERBS => Err(Excess::Verbs),
            Spent { widest, .. } if widest > MAX_WIDTH => Err(Excess::Width),
            Spent { bytes, .. } if bytes > MAX_TEXT_BYTES => Err(Excess::Text),
            Spent { steps, .. } if steps > MAX_STEPS => Err(Excess::Steps),
            _ => Ok(()),
        }
    }

    fn spend(&self, add: impl FnOnce(&mut Spent)) -> Result<(), TemplateError> {
        add(&mut lock(&self.0));
        self.check().map_err(|excess| TemplateError::Exec(excess.to_string()))
    }

    fn make_text(&self, function: &str, arguments: &[Value]) -> Result<Value, TemplateError> {
        let (verbs, width) = match (function, arguments) {
            ("printf", [Value::String(format), rest @ ..]) => (format.matches('%').count(), widest(format, rest)),
            _ => (0, 0),
        };
        self.spend(|spent| {
            spent.steps += 1;
            (spent.most_verbs, spent.widest) = (spent.most_verbs.max(verbs), spent.widest.max(width));
        })?;
        for argument in arguments {
            // Every verb can name the same argument.
            self.spend(|spent| spent.bytes += argument.to_string().len() * verbs.max(1))?;
        }
        // Only a template can reach the library's own functions.
        let operands = String::from_iter((0..arguments.len()).map(|position| format!(" (index . {position})")));
        let text = gotmpl::execute(&format!("{{{{{function}{operands}}}}}"), &Value::List(arguments.into()))?;
        self.spend(|spent| spent.bytes += text.len())?;
        Ok(text.to_value())
    }
}

/// The largest number between a `%` and its verb. A `*` there may stand for any of the arguments.
fn widest(format: &str, arguments: &[Value]) -> u64 {
    let largest = arguments.iter().map(|it| if let Value::Int(number) = it { number.unsigned_abs() } else { 0 }).max();
    let options = format.split('%').skip(1).filter_map(|rest| rest.split(|c| !"+-# .*[]0123456789".contains(c)).next());
    let widths = options.flat_map(|options| {
        let written = options.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
        written.map(|digits| digits.parse().unwrap_or(u64::MAX)).chain(largest.filter(|_| options.contains('*')))
    });
    widths.max().unwrap_or(0)
}
