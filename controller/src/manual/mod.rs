//! Tests that keep the reference pages, the picture of the crates and the examples in step with the code, and the links whole.

mod crates;
mod examples;
mod links;
mod reference;
mod tables;
