//! One thing that `repair` would do.

use std::fmt;

use holdfast_core::model::{NewVolume, Volume, pv::PvChange};
use holdfast_proto::text::quoted;

#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a plan is short and does not last")]
pub enum Fix {
    /// Replaces a PV, with the words for what that does.
    Replace(Volume, PvChange, String),
    Rebuild(NewVolume),
    /// Points a PV at the claim with this UID or, with none, at the next claim of its name.
    Bind(Volume, Option<String>),
    /// The data is kept, and is meant to have no PV.
    Skip(String),
    /// A person must decide.
    Leave(String),
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replace(_, _, what) => f.write_str(what),
            Self::Rebuild(NewVolume { terms, attrs }) => {
                let directory = quoted(attrs.directory.as_str());
                write!(
                    f,
                    "rebuild for claim {} ({}, Retain) from {directory} in {}",
                    terms.claim, terms.size, attrs.place
                )
            }
            Self::Bind(volume, uid) => {
                let claim = volume.claim.as_ref().map(ToString::to_string).unwrap_or_default();
                write!(f, "{} claim {claim}", if uid.is_some() { "bind to" } else { "reserve for the next" })
            }
            Self::Skip(why) => write!(f, "stays an orphan, because {why}"),
            Self::Leave(why) => write!(f, "left to you, because {why}"),
        }
    }
}
