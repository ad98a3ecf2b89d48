//! ORC's types, which a file lists in pre-order. A type's place in the list numbers its column.

use orc_rust::proto::{self, r#type::Kind};

use crate::error::Result;
use crate::formats::damage::damaged;
use crate::types::decimal::MAX_PRECISION;
use crate::types::{Column, Type};

const MAX_DEPTH: usize = 200;

/// A column of a file.
#[derive(Clone)]
pub struct Node {
    pub id: usize,
    pub ty: Type,
    pub children: Vec<Node>,
}

impl Node {
    /// Numbers the columns of `ty` from `next` on.
    pub fn new(ty: &Type, next: &mut usize) -> Self {
        let id = std::mem::replace(next, *next + 1);
        let children: Vec<&Type> = match ty {
            Type::Array(element) => vec![element],
            Type::Map(key, value) => vec![key, value],
            Type::Struct(fields) => fields.iter().map(|field| &field.ty).collect(),
            Type::Union(members) => members.iter().collect(),
            _ => Vec::new(),
        };
        Self {
            id,
            ty: ty.clone(),
            children: children.into_iter().map(|child| Self::new(child, next)).collect(),
        }
    }

    pub fn read(types: &[proto::Type]) -> Result<Self> {
        let ty = read_type(&mut types.iter(), 0).ok_or_else(|| damaged("its types are invalid"))?;
        Ok(Self::new(&ty, &mut 0))
    }

    /// Appends this column's type and those inside it.
    pub fn write(&self, types: &mut Vec<proto::Type>) {
        let mut ty = proto::Type::default();
        ty.subtypes.extend(self.children.iter().map(|child| child.id as u32));
        let kind = match &self.ty {
            Type::Void | Type::System(_) | Type::Boolean => Kind::Boolean,
            Type::TinyInt => Kind::Byte,
            Type::SmallInt => Kind::Short,
            Type::Int | Type::IntervalYearMonth => Kind::Int,
            Type::BigInt => Kind::Long,
            Type::Float => Kind::Float,
            Type::Double => Kind::Double,
            Type::Decimal(..) | Type::IntervalDayTime => {
                let (precision, scale) = digits(&self.ty);
                (ty.precision, ty.scale) = (Some(precision.into()), Some(scale.into()));
                Kind::Decimal
            }
            Type::String => Kind::String,
            Type::Varchar(length) | Type::Char(length) => {
                ty.maximum_length = Some(*length);
                if let Type::Char(_) = self.ty { Kind::Char } else { Kind::Varchar }
            }
            Type::Binary => Kind::Binary,
            Type::Date => Kind::Date,
            Type::Timestamp => Kind::Timestamp,
            Type::TimestampLocalTz => Kind::TimestampInstant,
            Type::Array(_) => Kind::List,
            Type::Map(..) => Kind::Map,
            Type::Struct(fields) => {
                ty.field_names.extend(fields.iter().map(|field| field.name.clone()));
                Kind::Struct
            }
            Type::Union(_) => Kind::Union,
        };
        ty.set_kind(kind);
        types.push(ty);
        self.children.iter().for_each(|child| child.write(types));
    }
}

/// The precision and scale of a decimal, or of the one that holds a day-time interval.
pub fn digits(ty: &Type) -> (u8, u8) {
    ty.exact_digits().unwrap_or((MAX_PRECISION, 9))
}

fn read_type(types: &mut std::slice::Iter<proto::Type>, depth: usize) -> Option<Type> {
    let ty = types.next().filter(|_| depth < MAX_DEPTH)?;
    let children: Vec<Type> =
        ty.subtypes.iter().map(|_| read_type(types, depth + 1)).collect::<Option<_>>()?;
    Some(match (Kind::try_from(ty.kind.unwrap_or(0)).ok()?, children.as_slice()) {
        (Kind::Boolean, []) => Type::Boolean,
        (Kind::Byte, []) => Type::TinyInt,
        (Kind::Short, []) => Type::SmallInt,
        (Kind::Int, []) => Type::Int,
        (Kind::Long, []) => Type::BigInt,
        (Kind::Float, []) => Type::Float,
        (Kind::Double, []) => Type::Double,
        // Hive 0.11 gave its decimals no precision.
        (Kind::Decimal, []) if ty.precision() == 0 => Type::Decimal(MAX_PRECISION, 18),
        (Kind::Decimal, []) => Type::decimal(ty.precision(), ty.scale()).ok()?,
        (Kind::String, []) => Type::String,
        (Kind::Varchar, []) => Type::varchar(ty.maximum_length()).unwrap_or(Type::String),
        (Kind::Char, []) => Type::char(ty.maximum_length()).unwrap_or(Type::String),
        (Kind::Binary, []) => Type::Binary,
        (Kind::Date, []) => Type::Date,
        (Kind::Timestamp, []) => Type::Timestamp,
        (Kind::TimestampInstant, []) => Type::TimestampLocalTz,
        (Kind::List, [element]) => Type::array(element.clone()),
        (Kind::Map, [key, value]) => Type::map(key.clone(), value.clone()),
        (Kind::Struct, fields) if fields.len() == ty.field_names.len() => Type::Struct(
            ty.field_names.iter().zip(children).map(|(name, ty)| Column::new(name, ty)).collect(),
        ),
        (Kind::Union, [_, ..]) => Type::Union(children),
        _ => return None,
    })
}
