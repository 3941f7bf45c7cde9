//! Classes and PVs under the name of local-path-provisioner. Those tests that need an install of their own are in
//! `whole_cluster`.

mod adoption;
mod base_paths;
mod classes;
mod patterns;
