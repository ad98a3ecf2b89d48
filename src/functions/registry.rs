//! Finds functions by name, and lists them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use itertools::Itertools;

use super::call::Call;
use super::{Aggregate, Window, aggregate, scalar, table, window};
use crate::error;
use crate::error::{Error, Result};
use crate::types::Typed;

/// A built-in function.
#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub usage: &'static str,
    pub description: &'static str,
    pub(super) builder: Builder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    Aggregate,
    Window,
    Table,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Builder {
    Scalar(fn(Call) -> Result<Typed>),
    Aggregate(fn(Call) -> Result<Aggregate>),
    Window(fn(Call) -> Result<Window>),
    Table(fn(Call) -> Result<Typed>),
}

/// A heading of the manual and the functions under it.
pub(super) struct Family {
    pub title: &'static str,
    pub functions: &'static [Function],
}

/// Writes a [`Family`]. Each row is `"name" | "alias", "usage", "description" => builder;`.
macro_rules! family {
    ($title:literal, $kind:ident {
        $($name:literal $(| $alias:literal)*, $usage:literal, $description:literal => $build:expr;)*
    }) => {
        pub(in crate::functions) const FAMILY: $crate::functions::registry::Family =
            $crate::functions::registry::Family {
                title: $title,
                functions: &[$($crate::functions::Function {
                    name: $name,
                    aliases: &[$($alias),*],
                    usage: $usage,
                    description: $description,
                    builder: $crate::functions::registry::Builder::$kind($build),
                }),*],
            };
    };
}
pub(super) use family;

impl Function {
    /// A scalar function that another module builds, with a [`Call`] of its own.
    pub const fn described(
        name: &'static str,
        usage: &'static str,
        description: &'static str,
    ) -> Self {
        let builder = Builder::Scalar(|call| Err(call.mismatch()));
        Self { name, aliases: &[], usage, description, builder }
    }

    pub fn kind(&self) -> Kind {
        match self.builder {
            Builder::Scalar(_) => Kind::Scalar,
            Builder::Aggregate(_) => Kind::Aggregate,
            Builder::Window(_) => Kind::Window,
            Builder::Table(_) => Kind::Table,
        }
    }

    pub(super) fn misplaced(&self, expected: Kind) -> Error {
        error!(WrongObjectType, "{} is {}, not {expected}", self.name, self.kind())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scalar => "a scalar function",
            Self::Aggregate => "an aggregate function",
            Self::Window => "a window function",
            Self::Table => "a table function",
        })
    }
}

fn families() -> impl Iterator<Item = &'static Family> {
    const OTHERS: &[Family] =
        &[aggregate::FAMILY, window::FAMILY, table::FAMILY, scalar::refused::FAMILY];
    scalar::FAMILIES.iter().chain(OTHERS)
}

static BY_NAME: LazyLock<BTreeMap<&str, &Function>> = LazyLock::new(|| {
    let entries = |function: &'static Function| {
        function.aliases.iter().chain([&function.name]).map(move |name| (*name, function))
    };
    all().flat_map(entries).collect()
});

/// Every function, once.
pub fn all() -> impl Iterator<Item = &'static Function> {
    families().flat_map(|family| family.functions)
}

/// Every name and alias, in order.
pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

/// The function with this name or alias, in any case.
pub fn lookup(name: &str) -> Option<&'static Function> {
    BY_NAME.get(name).or_else(|| BY_NAME.get(name.to_lowercase().as_str())).copied()
}

pub(super) fn find(name: &str) -> Result<&'static Function> {
    lookup(name).ok_or_else(|| {
        error!(UndefinedFunction, "function {name} does not exist").suggest(name, names())
    })
}

/// Class names, without their prefix, that are not the function's name.
const CLASS_NAMES: &[(&str, &str)] = &[
    ("average", "avg"),
    ("correlation", "corr"),
    ("covariance", "covar_pop"),
    ("covariancesample", "covar_samp"),
    ("currentdb", "current_database"),
    ("date", "to_date"),
    ("epochmilli", "to_epoch_milli"),
    ("json", "get_json_object"),
    ("opnegative", "negative"),
    ("opnotnull", "isnotnull"),
    ("opnull", "isnull"),
    ("oppositive", "positive"),
    ("posmod", "pmod"),
    ("sortarraybyfield", "sort_array_by"),
    ("stdsample", "stddev_samp"),
    ("stringtomap", "str_to_map"),
    ("todate", "date"),
    ("tointeger", "int"),
    ("tolong", "bigint"),
    ("union", "create_union"),
    ("variancesample", "var_samp"),
    ("xpathinteger", "xpath_int"),
];

/// The function that stands in for a Java class in CREATE TEMPORARY FUNCTION: one of Hive's own,
/// or anyone's `GroupFirst` or `RowNumber`.
pub fn for_class(class: &str) -> Option<&'static Function> {
    let lowered = class.rsplit('.').next()?.to_lowercase();
    let stem = lowered.trim_start_matches("generic");
    let stem =
        ["udaf", "udtf", "udf"].iter().find_map(|prefix| stem.strip_prefix(prefix)).unwrap_or(stem);
    if !class.starts_with("org.apache.hadoop.hive.ql.udf.") {
        let known = [("groupfirst", "group_first"), ("rownumber", "row_number")];
        return lookup(known.iter().find(|(part, _)| stem.replace('_', "").contains(part))?.1);
    }
    let special = CLASS_NAMES.iter().find(|(class, _)| *class == stem).map(|(_, name)| *name);
    lookup(special.or_else(|| names().find(|name| name.replace('_', "") == stem))?)
}

/// The text of `docs/functions.md`.
pub fn reference() -> String {
    let mut page = String::from(include_str!("reference_head.md"));
    for family in families() {
        page += &format!("\n## {}\n\n| Usage | Result |\n|---|---|\n", family.title);
        for Function { aliases, usage, description, .. } in family.functions {
            let also = match aliases.iter().map(|alias| format!("`{alias}`")).join(", ") {
                none if none.is_empty() => none,
                aliases => format!(" Also named {aliases}."),
            };
            let cells = [format!("`{usage}`"), format!("{description}{also}")];
            page += &format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
        }
    }
    page
}
