//! Names that the controller and the agents must agree on.

/// The audience of an agent's token. The API server accepts no such token, so it is useless anywhere else.
pub const TOKEN_AUDIENCE: &str = "holdfast.storage";

/// The folder in each pool path that holds Holdfast's own state.
pub const STATE_FOLDER: &str = ".holdfast";

/// The folder in [`STATE_FOLDER`] that holds condemned data, and all that a helper pod sees.
pub const ERASING_FOLDER: &str = "erasing";

/// The most snapshots in one pool path. Its Disk object lists them all.
pub const MAX_SNAPSHOTS: usize = 500;

/// The most standbys in one pool path. Its Disk object lists them all.
pub const MAX_STANDBYS: usize = 1000;
