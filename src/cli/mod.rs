//! Commands, flags and progress bars.
