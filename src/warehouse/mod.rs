//! The catalog, the directory layout, snapshots, commit and recovery.
