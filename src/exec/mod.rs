//! Operators that DataFusion lacks.
