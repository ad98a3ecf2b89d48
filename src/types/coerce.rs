//! Which type two types meet in, by the rules of Hive's `FunctionRegistry`.

use super::decimal::MAX_PRECISION;
use super::{Column, Type};

impl Type {
    /// Precision and scale of an exact number.
    pub fn exact_digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((*precision, *scale)),
            _ => None,
        }
    }

    /// A number converts implicitly to any number of higher rank.
    fn numeric_rank(&self) -> Option<u8> {
        match self {
            Self::TinyInt => Some(0),
            Self::SmallInt => Some(1),
            Self::Int => Some(2),
            Self::BigInt => Some(3),
            Self::Decimal(..) => Some(4),
            Self::Float => Some(5),
            Self::Double => Some(6),
            _ => None,
        }
    }

    fn time_rank(&self) -> Option<u8> {
        [Self::Date, Self::Timestamp, Self::TimestampLocalTz]
            .iter()
            .position(|ty| ty == self)
            .map(|rank| rank as u8)
    }
}

/// The type of a value that may come from either side: of UNION, IF, CASE, COALESCE and the
/// elements of a collection.
pub fn common_type(a: &Type, b: &Type) -> Option<Type> {
    use Type::{Array, Char, Decimal, Map, Struct, Union, Varchar, Void};
    let higher = |rank: fn(&Type) -> Option<u8>| Some(if rank(a)? >= rank(b)? { a } else { b });
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Void, other) | (other, Void) => other.clone(),
        (Type::System(system), other) | (other, Type::System(system)) => {
            common_type(&system.base(), other)?
        }
        (Char(a), Char(b)) => Char(*a.max(b)),
        (Varchar(a), Varchar(b)) => Varchar(*a.max(b)),
        (Array(a), Array(b)) => Type::array(common_type(a, b)?),
        (Map(a_key, a), Map(b_key, b)) => Type::map(common_type(a_key, b_key)?, common_type(a, b)?),
        (Struct(a), Struct(b)) if a.len() == b.len() => Struct(
            std::iter::zip(a, b)
                .map(|(a, b)| Some(Column::new(&a.name, common_type(&a.ty, &b.ty)?)))
                .collect::<Option<_>>()?,
        ),
        (Union(a), Union(b)) if a.len() == b.len() => {
            Union(std::iter::zip(a, b).map(|(a, b)| common_type(a, b)).collect::<Option<_>>()?)
        }
        (text, other) | (other, text) if text.is_text() && is_implicit(other, text) => Type::String,
        _ => match higher(Type::numeric_rank).or_else(|| higher(Type::time_rank))? {
            Decimal(..) => {
                let ((p1, s1), (p2, s2)) = (a.exact_digits()?, b.exact_digits()?);
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(MAX_PRECISION - whole);
                Decimal(whole + scale, scale)
            }
            ty => ty.clone(),
        },
    })
}

/// The type in which `=` and `<` compare. Text meets a date as a date, and a number or a boolean
/// as DOUBLE, the fallback of `GenericUDFBaseCompare`: `true = '1'` holds, and `true = 'true'` is NULL.
pub fn comparison_type(a: &Type, b: &Type) -> Option<Type> {
    let counts = |ty: &Type| {
        ty.is_numeric() || ty.is_text() || matches!(ty, Type::Boolean | Type::Timestamp)
    };
    match (a, b) {
        (Type::System(system), other) | (other, Type::System(system)) => {
            comparison_type(&system.base(), other)
        }
        (Type::Struct(a), Type::Struct(b)) if a.len() == b.len() => std::iter::zip(a, b)
            .map(|(a, b)| Some(Column::new(&a.name, comparison_type(&a.ty, &b.ty)?)))
            .collect::<Option<_>>()
            .map(Type::Struct),
        (text, other) | (other, text)
            if text.is_text() && (other.is_numeric() || *other == Type::Boolean) =>
        {
            Some(Type::Double)
        }
        (text, other) | (other, text)
            if text.is_text() && !other.is_text() && !other.is_nested() && *other != Type::Void =>
        {
            Some(other.clone())
        }
        _ => common_type(a, b).or_else(|| (counts(a) && counts(b)).then_some(Type::Double)),
    }
}

/// Whether Hive converts without being asked (`TypeInfoUtils.implicitConvertible`).
pub fn is_implicit(from: &Type, to: &Type) -> bool {
    let rises =
        |rank: fn(&Type) -> Option<u8>| rank(from).zip(rank(to)).is_some_and(|(a, b)| a <= b);
    match (from, to) {
        _ if from == to => true,
        (Type::Void, _) => true,
        (_, Type::Double) if from.is_text() => true,
        _ if to.is_text() => {
            from.is_text() || from.is_numeric() || from.is_time() || from.is_interval()
        }
        _ => rises(Type::numeric_rank) || rises(Type::time_rank),
    }
}

/// Whether [`cast`](super::cast()) takes this pair. Nested types must have the same shape.
pub fn is_castable(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Void, _) => true,
        (Type::Array(from), Type::Array(to)) => is_castable(from, to),
        (Type::Map(from_key, from), Type::Map(to_key, to)) => {
            is_castable(from_key, to_key) && is_castable(from, to)
        }
        (Type::Struct(from), Type::Struct(to)) => {
            std::iter::zip(from, to).all(|(from, to)| is_castable(&from.ty, &to.ty))
        }
        (Type::Union(from), Type::Union(to)) => {
            from.len() <= to.len()
                && std::iter::zip(from, to).all(|(from, to)| is_castable(from, to))
        }
        _ if from.is_nested() || to.is_nested() => false,
        _ if from == to || from.is_text() || to.is_text() => true,
        (Type::Binary, _) | (_, Type::Binary) => false,
        _ => !from.is_interval() && !to.is_interval(),
    }
}
