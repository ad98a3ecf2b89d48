//! Syntax tree to `LogicalPlan`: names, and Hive's types and coercions.
