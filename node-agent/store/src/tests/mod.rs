//! The store on a real file system, without the calls and queues around it.

mod fuzz;
mod lifecycle;
