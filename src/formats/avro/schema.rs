//! Avro's schemas, and Hive's types for them (`SchemaToTypeInfo` and `TypeInfoToSchema`).

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::types::{Column, Type};
use crate::{bail, error};

/// A schema may use a named type many times, so its size is counted as it is expanded.
const MAX_NODES: usize = 100_000;

#[derive(Debug)]
pub struct Schema {
    pub encoding: Encoding,
    pub ty: Type,
    /// How many nanoseconds a timestamp counts as one.
    pub tick: i128,
    nodes: usize,
}

#[derive(Debug)]
pub enum Encoding {
    Null,
    Boolean,
    /// An int or a long, which are written alike.
    Integer,
    Float,
    Double,
    /// Bytes or a string.
    Bytes,
    Fixed(usize),
    Enum(Vec<String>),
    Array(Arc<Schema>),
    Map(Arc<Schema>),
    Record(Vec<Field>),
    /// Hive drops the null branch, and sees a union only if more than one other is left.
    Union(Vec<Arc<Schema>>),
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    /// As JSON.
    pub default: Option<String>,
    pub schema: Arc<Schema>,
}

impl Schema {
    pub fn is_null(&self) -> bool {
        matches!(self.encoding, Encoding::Null)
    }

    /// The columns of a table with this schema. One that is not a record is a single column.
    pub fn parse_table(text: &[u8]) -> Result<Vec<Field>> {
        let json: Value = serde_json::from_slice(text).map_err(|error| invalid(&error))?;
        let mut parser = Parser::default();
        if json["type"] != "record" {
            let schema = parser.schema(&json)?;
            return Ok(vec![Field {
                name: "unnamed".to_owned(),
                aliases: Vec::new(),
                default: None,
                schema,
            }]);
        }
        parser.fields(&json)
    }
}

fn invalid(cause: &dyn std::fmt::Display) -> Error {
    error!(InvalidParameterValue, "invalid Avro schema: {cause}")
}

fn strings(json: &Value) -> Vec<String> {
    json.as_array()
        .into_iter()
        .flatten()
        .filter_map(|text| Some(text.as_str()?.to_owned()))
        .collect()
}

pub fn columns(fields: &[Field]) -> Vec<Column> {
    fields
        .iter()
        .map(|field| Column::new(field.name.to_lowercase(), field.schema.ty.clone()))
        .collect()
}

#[derive(Default)]
struct Parser {
    /// The finished named types, by the last part of their names.
    named: HashMap<String, Arc<Schema>>,
    nodes: usize,
}

impl Parser {
    fn fields(&mut self, record: &Value) -> Result<Vec<Field>> {
        let fields =
            record["fields"].as_array().ok_or_else(|| invalid(&"a record has no fields"))?;
        let field = |json: &Value| {
            Ok(Field {
                name: json["name"]
                    .as_str()
                    .ok_or_else(|| invalid(&"a field has no name"))?
                    .to_owned(),
                aliases: strings(&json["aliases"]),
                default: json.get("default").map(Value::to_string),
                schema: self.schema(&json["type"])?,
            })
        };
        fields.iter().map(field).collect()
    }

    fn schema(&mut self, json: &Value) -> Result<Arc<Schema>> {
        let short = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let before = self.nodes;
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            bail!(ProgramLimitExceeded, "an Avro schema has more than {MAX_NODES} parts");
        }
        let (encoding, ty) = match (json, json.as_str().or(json["type"].as_str())) {
            (Value::Array(branches), _) => {
                let branches: Vec<_> =
                    branches.iter().map(|branch| self.schema(branch)).collect::<Result<_>>()?;
                let mut types: Vec<_> =
                    branches.iter().filter(|it| !it.is_null()).map(|it| it.ty.clone()).collect();
                let ty = if types.len() > 1 {
                    Type::Union(types)
                } else {
                    types.pop().unwrap_or(Type::Void)
                };
                (Encoding::Union(branches), ty)
            }
            (Value::Object(object), None) if object.contains_key("type") => {
                return self.schema(&json["type"]);
            }
            (_, None) => return Err(invalid(&format_args!("{json} is not a type"))),
            (_, Some(name)) => match self.unnamed(name, json)? {
                Some(parts) => parts,
                None => {
                    let known = self.named.get(&short(name));
                    let known = known.ok_or_else(|| {
                        invalid(&format_args!("the type {name} is unknown or holds itself"))
                    })?;
                    self.nodes += known.nodes;
                    return Ok(known.clone());
                }
            },
        };
        let (ty, tick) = logical_type(json, &ty).unwrap_or((ty, 0));
        let schema = Arc::new(Schema { encoding, ty, tick, nodes: self.nodes - before });
        self.named.extend(json["name"].as_str().map(|name| (short(name), schema.clone())));
        Ok(schema)
    }

    fn unnamed(&mut self, name: &str, json: &Value) -> Result<Option<(Encoding, Type)>> {
        Ok(Some(match name {
            "null" => (Encoding::Null, Type::Void),
            "boolean" => (Encoding::Boolean, Type::Boolean),
            "int" => (Encoding::Integer, Type::Int),
            "long" => (Encoding::Integer, Type::BigInt),
            "float" => (Encoding::Float, Type::Float),
            "double" => (Encoding::Double, Type::Double),
            "bytes" => (Encoding::Bytes, Type::Binary),
            "string" => (Encoding::Bytes, Type::String),
            "fixed" => (
                Encoding::Fixed(
                    json["size"].as_u64().ok_or_else(|| invalid(&"a fixed has no size"))? as usize,
                ),
                Type::Binary,
            ),
            "enum" => (Encoding::Enum(strings(&json["symbols"])), Type::String),
            "array" => self
                .schema(&json["items"])
                .map(|items| (Encoding::Array(items.clone()), Type::array(items.ty.clone())))?,
            "map" => {
                let values = self.schema(&json["values"])?;
                (Encoding::Map(values.clone()), Type::map(Type::String, values.ty.clone()))
            }
            "record" | "error" => {
                let fields = self.fields(json)?;
                let ty = Type::Struct(columns(&fields));
                (Encoding::Record(fields), ty)
            }
            _ => return Ok(None),
        }))
    }
}

/// The type and the tick that `logicalType` gives a plain type. Avro ignores one that is invalid.
fn logical_type(json: &Value, plain: &Type) -> Option<(Type, i128)> {
    let number = |key: &str| {
        u32::try_from(json[key].as_u64().or_else(|| json[key].as_str()?.parse().ok())?).ok()
    };
    Some(match (plain, json["logicalType"].as_str()?.to_lowercase().trim_start_matches("local-")) {
        (Type::Binary, "decimal") => {
            (Type::decimal(number("precision")?, number("scale").unwrap_or(0)).ok()?, 0)
        }
        (Type::String, "char") => (Type::char(number("maxLength")?).ok()?, 0),
        (Type::String, "varchar") => (Type::varchar(number("maxLength")?).ok()?, 0),
        (Type::Int, "date") => (Type::Date, 0),
        (Type::BigInt, "timestamp-millis") => (Type::Timestamp, 1_000_000),
        (Type::BigInt, "timestamp-micros") => (Type::Timestamp, 1000),
        (Type::BigInt, "timestamp-nanos") => (Type::Timestamp, 1),
        _ => return None,
    })
}

/// The schema of a table that declares only its columns. `records` counts those that it has named.
pub fn of_columns(columns: &[Column], records: &mut usize) -> Result<Value> {
    let name = format!("record_{}", std::mem::replace(records, *records + 1));
    let field = |Column { name, ty }: &Column| {
        Ok(json!({"name": name, "type": nullable(ty, records)?, "default": null}))
    };
    Ok(
        json!({"type": "record", "name": name, "fields": columns.iter().map(field).collect::<Result<Vec<_>>>()?}),
    )
}

fn nullable(ty: &Type, records: &mut usize) -> Result<Value> {
    let members = match ty {
        Type::Void => return Ok(json!("null")),
        Type::Union(members) => members,
        _ => std::slice::from_ref(ty),
    };
    std::iter::once(Ok(json!("null")))
        .chain(members.iter().map(|member| of_type(member, records)))
        .collect()
}

fn of_type(ty: &Type, records: &mut usize) -> Result<Value> {
    Ok(match ty {
        Type::Boolean => json!("boolean"),
        Type::TinyInt | Type::SmallInt | Type::Int => json!("int"),
        Type::BigInt => json!("long"),
        Type::Float => json!("float"),
        Type::Double => json!("double"),
        Type::Decimal(precision, scale) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::String => json!("string"),
        Type::Varchar(length) => {
            json!({"type": "string", "logicalType": "varchar", "maxLength": length})
        }
        Type::Char(length) => json!({"type": "string", "logicalType": "char", "maxLength": length}),
        Type::Binary => json!("bytes"),
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Timestamp => json!({"type": "long", "logicalType": "timestamp-millis"}),
        Type::Array(element) => json!({"type": "array", "items": nullable(element, records)?}),
        Type::Map(key, value) if **key == Type::String => {
            json!({"type": "map", "values": nullable(value, records)?})
        }
        Type::Struct(fields) => of_columns(fields, records)?,
        Type::Map(..) => {
            bail!(FeatureNotSupported, "Avro cannot hold {ty}: the keys of its maps are strings")
        }
        _ => bail!(FeatureNotSupported, "Avro cannot hold {ty} here"),
    })
}
