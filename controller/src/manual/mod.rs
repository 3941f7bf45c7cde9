//! Tests that keep the reference pages and the examples in step with the code.

mod examples;
mod reference;
mod tables;
