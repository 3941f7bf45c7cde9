//! Tests that keep the reference pages and the examples in step with the code, and the links whole.

mod examples;
mod links;
mod reference;
mod tables;
