//! Avro, as Hive's AvroSerDe reads and writes it.

mod container;
mod schema;
mod values;

use self::container::{Reader, SIGNATURE, Writer};
use self::schema::{Field, Schema};
use super::damage::{check_signature, guarded};
use super::{
    Batches, DataFile, FileFormat, FileWriter, OpenFile, Output, Properties, ReadRequest,
    WriteRequest,
};
use crate::error;
use crate::error::Result;
use crate::types::{Column, Type};

/// The property that holds a table's schema.
pub const AVRO_SCHEMA: &str = "avro.schema.literal";

#[derive(Debug)]
pub struct Avro {
    properties: Properties,
    /// The fields of the table's own schema; none if it declares only columns.
    declared: Vec<Field>,
}

impl Avro {
    pub fn new(mut properties: Properties) -> Result<Self> {
        properties.retain(|name, value| !name.starts_with("avro.schema.") || value != "none");
        if properties.contains_key("avro.schema.url") && !properties.contains_key(AVRO_SCHEMA) {
            return Err(error!(FeatureNotSupported, "avro.schema.url is not supported")
                .hint("Put the schema's text in avro.schema.literal, or declare the columns."));
        }
        let declared = properties
            .get(AVRO_SCHEMA)
            .map(|text| Schema::parse_table(text.as_bytes()))
            .transpose()?;
        Ok(Self { properties, declared: declared.unwrap_or_default() })
    }
}

impl FileFormat for Avro {
    fn name(&self) -> &'static str {
        "Avro"
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn is_self_describing(&self) -> bool {
        true
    }

    fn read(&self, file: OpenFile, request: ReadRequest) -> Result<Batches> {
        guarded(file, |file| {
            check_signature(&file, self.name(), &[SIGNATURE])?;
            let mut reader = Reader::new(file, request, &self.declared)?;
            Ok(move || reader.next_batch())
        })
    }

    fn writer(&self, output: Output, request: &WriteRequest) -> Result<Box<dyn FileWriter>> {
        let schema = match self.properties.get(AVRO_SCHEMA) {
            Some(literal) => literal.clone(),
            None => schema::of_columns(&request.columns, &mut 0)?.to_string(),
        };
        let asked =
            request.codec.map(|_| request.settings.get("avro.output.codec").unwrap_or("deflate"));
        let codec = self.properties.get("avro.output.codec").map(String::as_str).or(asked);
        Ok(Box::new(Writer::new(output, request, &schema, codec.unwrap_or("null"))?))
    }

    fn check(&self, file: &DataFile) -> Result<()> {
        check_signature(&file.open()?, self.name(), &[SIGNATURE])
    }

    fn declared_columns(&self) -> Result<Option<Vec<Column>>> {
        Ok((!self.declared.is_empty()).then(|| schema::columns(&self.declared)))
    }

    /// Avro has no narrow integers.
    fn stored_type(&self, ty: &Type) -> Result<Type> {
        let schema = schema::of_columns(&[Column::new("column", ty.clone())], &mut 0)?;
        Ok(Schema::parse_table(schema.to_string().as_bytes())?[0].schema.ty.clone())
    }
}
