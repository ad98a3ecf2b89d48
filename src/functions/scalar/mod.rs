//! Scalar functions and operators, a module per family.

mod arithmetic;
pub mod collection;
mod comparison;
mod conditional;
pub mod conversion;
mod date;
pub mod digest;
mod format;
pub mod json;
mod like;
mod mask;
mod math;
mod pattern;
mod postgres_array;
mod postgres_json;
pub mod postgres_names;
mod postgres_template;
mod postgres_text;
pub mod postgres_time;
pub mod refused;
mod rounding;
mod session;
mod split;
mod string;
pub mod url;
mod xpath;

use super::registry::Family;

/// In the order of the manual.
pub(super) const FAMILIES: &[Family] = &[
    arithmetic::FAMILY,
    comparison::FAMILY,
    conditional::FAMILY,
    conversion::FAMILY,
    math::FAMILY,
    rounding::FAMILY,
    string::FAMILY,
    pattern::FAMILY,
    format::FAMILY,
    date::FAMILY,
    collection::FAMILY,
    json::FAMILY,
    url::FAMILY,
    xpath::FAMILY,
    mask::FAMILY,
    digest::FAMILY,
    session::FAMILY,
    postgres_time::FAMILY,
    postgres_text::FAMILY,
    postgres_names::FAMILY,
    postgres_array::FAMILY,
    postgres_json::FAMILY,
];
