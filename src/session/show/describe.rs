//! DESCRIBE.

use chrono::DateTime;
use itertools::Itertools;

use crate::bind::Environment;
use crate::error::Result;
use crate::session::define::{find_column, find_table, matching_partitions};
use crate::session::rows::Rows;
use crate::session::run::Run;
use crate::sql::command::{Detail, PartitionSpec};
use crate::sql::{Ident, Name};
use crate::types::{Column, Type};
use crate::warehouse::{Database, Partition, Properties, Table, TableKind};
use crate::{bail, error, functions};

/// Hive's CLI pads each field of DESCRIBE to this width.
const WIDTH: usize = 20;

/// Rows of up to three fields.
#[derive(Default)]
struct Sheet {
    rows: Vec<Vec<String>>,
}

impl Sheet {
    fn row<const N: usize>(&mut self, fields: [&str; N]) {
        self.rows.push(fields.map(str::to_owned).into());
    }

    fn heading(&mut self, title: &str) {
        self.row([""]);
        self.row([title]);
    }

    fn columns<'a>(&mut self, table: &Table, columns: impl IntoIterator<Item = &'a Column>) {
        for Column { name, ty } in columns {
            let mut comment = table.comments.get(name).map_or("", String::as_str).lines();
            self.row([name, &ty.to_string(), comment.next().unwrap_or_default()]);
            comment.for_each(|line| self.row(["", "", line]));
        }
    }

    fn properties(&mut self, title: &str, properties: &Properties) {
        self.row([title]);
        for (name, value) in properties {
            self.row(["", name, &value.escape_debug().to_string()]);
        }
    }
}

impl Run<'_> {
    pub(super) fn describe_table(
        &self,
        environment: &Environment,
        name: &Name,
        detail: Detail,
        spec: &PartitionSpec,
        path: &[Ident],
    ) -> Result<Rows> {
        let table = find_table(self, &environment.snapshot, name)?;
        let partition =
            match (spec.is_empty(), matching_partitions(environment, &table, spec).as_deref()) {
                (true, _) => table.new_partition(Vec::new()),
                (_, Ok([partition])) if spec.len() == table.partition_keys.len() => {
                    Partition::clone(partition)
                }
                (_, Ok(_)) => bail!(UndefinedObject, "table {name} has no such partition"),
                (_, Err(error)) => return Err(error.clone()),
            };
        let mut sheet = Sheet::default();
        if path.is_empty() {
            let separately =
                self.state.settings.flag("hive.display.partition.cols.separately", true);
            list_columns(&mut sheet, &table, &partition, detail, separately);
            match detail {
                Detail::Brief => {}
                Detail::Extended => summarise(&mut sheet, &table, &partition),
                Detail::Formatted => self.list_details(&mut sheet, &table, &partition),
            }
        } else {
            sheet.columns(
                &table,
                &follow(
                    partition.columns.iter().chain(&table.partition_keys).cloned().collect(),
                    path,
                )?,
            );
        }
        if self.state.settings.prints_as_hive() {
            for row in &mut sheet.rows {
                row.resize(3, String::new());
                row.iter_mut().for_each(|field| *field = format!("{field:WIDTH$}"));
            }
        }
        Rows::of_text(&["col_name", "data_type", "comment"], sheet.rows)
    }

    fn list_details(&self, sheet: &mut Sheet, table: &Table, partition: &Partition) {
        if partition.values.is_empty() {
            sheet.heading("# Detailed Table Information");
        } else {
            sheet.heading("# Detailed Partition Information");
            let values = partition
                .values
                .iter()
                .map(|value| value.as_deref().unwrap_or(crate::warehouse::DEFAULT_PARTITION));
            sheet.row(["Partition Value:", &format!("[{}]", values.format(", "))]);
            sheet.row(["Table:", &table.name]);
        }
        let created = DateTime::from_timestamp(table.created, 0)
            .unwrap_or_default()
            .with_timezone(&self.state.settings.time_zone());
        sheet.row(["Database:", &table.database]);
        sheet.row(["Owner:", &table.owner]);
        sheet.row(["CreateTime:", &created.format("%a %b %d %H:%M:%S %Z %Y").to_string()]);
        if table.view().is_none() {
            sheet.row(["Location:", &partition.location.hadoop_url()]);
        }
        sheet.row(["Table Type:", kind(table)]);
        sheet.properties("Table Parameters:", &table.properties);
        match table.view() {
            Some(view) => {
                sheet.heading("# View Information");
                sheet.row(["View Original Text:", &view.text]);
            }
            None => list_storage(sheet, table, partition),
        }
        if !table.constraints.is_empty() {
            sheet.heading("# Constraints");
            for constraint in &table.constraints {
                sheet.row([&constraint.columns.join(", "), &super::create::constraint(constraint)]);
            }
        }
    }
}

fn list_columns(
    sheet: &mut Sheet,
    table: &Table,
    partition: &Partition,
    detail: Detail,
    separately: bool,
) {
    let header = ["# col_name", "data_type", "comment"];
    if detail == Detail::Formatted {
        sheet.row(header);
    }
    sheet.columns(table, &partition.columns);
    if detail != Detail::Formatted {
        sheet.columns(table, &table.partition_keys);
    }
    if table.is_partitioned() && (separately || detail == Detail::Formatted) {
        sheet.heading("# Partition Information");
        sheet.row(header);
        sheet.columns(table, &table.partition_keys);
    }
}

fn list_storage(sheet: &mut Sheet, table: &Table, partition: &Partition) {
    let (storage, bucketing) = (&partition.storage, partition.bucketing.as_ref());
    let name_at = |at: usize| partition.columns.get(at).map_or("", |column| column.name.as_str());
    let keys =
        bucketing.iter().flat_map(|bucketing| &bucketing.columns).map(|at| name_at(*at)).join(", ");
    let order = |(at, ascending): &(usize, bool)| {
        format!("Order(col:{}, order:{})", name_at(*at), u8::from(*ascending))
    };
    sheet.heading("# Storage Information");
    sheet.row(["SerDe Library:", &storage.serde]);
    sheet.row(["InputFormat:", &storage.input_format]);
    sheet.row(["OutputFormat:", &storage.output_format]);
    sheet.row([
        "Num Buckets:",
        &bucketing.map_or(-1, |bucketing| i64::from(bucketing.count)).to_string(),
    ]);
    sheet.row(["Bucket Columns:", &format!("[{keys}]")]);
    sheet.row([
        "Sort Columns:",
        &format!(
            "[{}]",
            bucketing.iter().flat_map(|bucketing| &bucketing.sorted_by).map(order).join(", ")
        ),
    ]);
    if let Some(skew) = &table.skew {
        sheet.row(["Skewed Columns:", &format!("[{}]", skew.columns.join(", "))]);
        sheet.row([
            "Skewed Values:",
            &format!(
                "[{}]",
                skew.values.iter().map(|parts| format!("[{}]", parts.join(", "))).join(", ")
            ),
        ]);
    }
    sheet.properties("Storage Desc Params:", &storage.properties);
}

fn summarise(sheet: &mut Sheet, table: &Table, partition: &Partition) {
    let Table { name, database, owner, created, .. } = table;
    let storage = &partition.storage;
    let body = match table.view() {
        Some(view) => format!("viewOriginalText:{}", view.text),
        None => format!(
            "location:{}, inputFormat:{}, outputFormat:{}, serializationLib:{}",
            partition.location.hadoop_url(),
            storage.input_format,
            storage.output_format,
            storage.serde
        ),
    };
    let (parameters, kind) = (braced(&table.properties), kind(table));
    sheet.row([""]);
    sheet.row([
        "Detailed Table Information",
        &format!("Table(tableName:{name}, dbName:{database}, owner:{owner}, createTime:{created}, {body}, parameters:{parameters}, tableType:{kind})"),
    ]);
}

/// The column at the end of `a.b.$elem$`, or its fields if it is a struct.
fn follow(mut columns: Vec<Column>, path: &[Ident]) -> Result<Vec<Column>> {
    let mut found = Vec::new();
    for step in path {
        let column = columns.swap_remove(find_column(&columns, step)?);
        let part = |name: &str, ty: &Type| Column::new(name, ty.clone());
        columns = match &column.ty {
            Type::Struct(fields) => fields.clone(),
            Type::Array(element) => vec![part("$elem$", element)],
            Type::Map(key, value) => vec![part("$key$", key), part("$value$", value)],
            _ => Vec::new(),
        };
        found = if matches!(column.ty, Type::Struct(_)) { columns.clone() } else { vec![column] };
    }
    Ok(found)
}

pub fn database(database: &Database, extended: bool) -> Result<Rows> {
    let Database { name, comment, owner, location, properties } = database.clone();
    let parameters =
        if extended && !properties.is_empty() { braced(&properties) } else { String::new() };
    let row = [
        name,
        comment.unwrap_or_default(),
        location.hadoop_url(),
        owner,
        "USER".to_owned(),
        parameters,
    ];
    Rows::of_text(
        &["db_name", "comment", "location", "owner_name", "owner_type", "parameters"],
        [row],
    )
}

pub fn function(environment: &Environment, name: &str, extended: bool) -> Result<Rows> {
    if let Some(definition) = environment.routines.macros.get(name) {
        let parameters = definition
            .parameters
            .iter()
            .map(|parameter| format!("{} {}", parameter.name, parameter.ty));
        return Rows::of_lines(
            "tab_name",
            [format!("{name}({}) - A macro of this session.", parameters.format(", "))],
        );
    }
    let builtin = environment.routines.aliases.get(name).map_or(name, String::as_str);
    let function = functions::lookup(builtin).ok_or_else(|| {
        error!(UndefinedFunction, "function {name} does not exist")
            .suggest(name, functions::names())
    })?;
    let synonyms = (extended && !function.aliases.is_empty())
        .then(|| format!("Synonyms: {}", function.aliases.join(", ")));
    Rows::of_lines(
        "tab_name",
        [format!("{} - {}", function.usage, function.description)].into_iter().chain(synonyms),
    )
}

fn kind(table: &Table) -> &'static str {
    match table.kind {
        TableKind::Managed => "MANAGED_TABLE",
        TableKind::External => "EXTERNAL_TABLE",
        TableKind::View(_) => "VIRTUAL_VIEW",
    }
}

fn braced(properties: &Properties) -> String {
    format!("{{{}}}", properties.iter().map(|(name, value)| format!("{name}={value}")).join(", "))
}
