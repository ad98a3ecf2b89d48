//! One connection's settings, variables, transaction and cursors. Runs statements.
