//! SHOW CREATE: statements that make the same object again.

use itertools::Itertools;

use crate::sql::command::{quote_name, quote_string, type_text};
use crate::types::{Column, HashVersion};
use crate::warehouse::{
    Constraint, ConstraintKind, Database, Properties, STATISTICS, Table, TableKind,
};

pub fn database(database: &Database) -> String {
    let mut text = format!("CREATE DATABASE {}\n", quote_name(&database.name));
    text.extend(
        database.comment.iter().map(|comment| format!("COMMENT\n  {}\n", quote_string(comment))),
    );
    text += &location(&database.location);
    text + &properties("WITH DBPROPERTIES", &database.properties)
}

pub fn table(table: &Table) -> String {
    let name = match table.database.as_str() {
        crate::warehouse::DEFAULT_DATABASE => quote_name(&table.name),
        database => format!("{}.{}", quote_name(database), quote_name(&table.name)),
    };
    let mut own = table.properties.clone();
    own.retain(|name, _| name != "EXTERNAL" && !STATISTICS.contains(&name.as_str()));
    let comment = own
        .remove("comment")
        .map(|comment| format!("COMMENT {}\n", quote_string(&comment)))
        .unwrap_or_default();
    if let Some(view) = table.view() {
        let columns = table
            .all_columns()
            .map(|column| quote_name(&column.name) + &comment_on(table, column))
            .join(", ");
        let keys = table.is_partitioned().then(|| {
            format!(
                "PARTITIONED ON ({})\n",
                names(table.partition_keys.iter().map(|key| &key.name))
            )
        });
        let (keys, properties) = (keys.unwrap_or_default(), properties("TBLPROPERTIES", &own));
        return format!(
            "CREATE VIEW {name} ({columns})\n{comment}{keys}{properties}AS {}",
            view.text
        );
    }

    let temporary = if table.temporary { "TEMPORARY " } else { "" };
    let external = if table.kind == TableKind::External { "EXTERNAL " } else { "" };
    let of_table = table
        .constraints
        .iter()
        .filter(|constraint| !is_inline(constraint))
        .map(|constraint| format!("  {}", self::constraint(constraint)));
    let columns = table.columns.iter().map(|each| column(table, each)).chain(of_table).join(", \n");
    let mut text = format!("CREATE {temporary}{external}TABLE {name}(\n{columns})\n{comment}");
    if table.is_partitioned() {
        text += &format!(
            "PARTITIONED BY ( \n{})\n",
            table.partition_keys.iter().map(|key| column(table, key)).join(", \n")
        );
    }
    if let Some(bucketing) = &table.bucketing {
        let name_at = |at: &usize| {
            table.columns.get(*at).map(|column| quote_name(&column.name)).unwrap_or_default()
        };
        text +=
            &format!("CLUSTERED BY ( \n  {}) \n", bucketing.columns.iter().map(name_at).join(", "));
        if !bucketing.sorted_by.is_empty() {
            let key = |(at, ascending): &(usize, bool)| {
                format!("{} {}", name_at(at), if *ascending { "ASC" } else { "DESC" })
            };
            text +=
                &format!("SORTED BY ( \n  {}) \n", bucketing.sorted_by.iter().map(key).join(", "));
        }
        text += &format!("INTO {} BUCKETS\n", bucketing.count);
        own.insert(
            "bucketing_version".to_owned(),
            if bucketing.version == HashVersion::V1 { "1" } else { "2" }.to_owned(),
        );
    }
    if let Some(skew) = &table.skew {
        let values = skew
            .values
            .iter()
            .map(|parts| format!("({})", parts.iter().map(|part| quote_string(part)).join(", ")))
            .join(", ");
        let directories = if skew.stored_as_directories { "  STORED AS DIRECTORIES\n" } else { "" };
        text += &format!("SKEWED BY ({})\n  ON ({values})\n{directories}", names(&skew.columns));
    }
    let storage = &table.storage;
    text += &format!("ROW FORMAT SERDE \n  {} \n", quote_string(&storage.serde));
    text += &properties("WITH SERDEPROPERTIES", &storage.properties);
    text += &format!("STORED AS INPUTFORMAT \n  {} \n", quote_string(&storage.input_format));
    text += &format!("OUTPUTFORMAT \n  {}\n", quote_string(&storage.output_format));
    if !table.temporary {
        text += &location(&table.location);
    }
    text + &properties("TBLPROPERTIES", &own)
}

fn is_inline(constraint: &Constraint) -> bool {
    matches!(constraint.kind, ConstraintKind::NotNull | ConstraintKind::Default(_))
}

fn column(table: &Table, column: &Column) -> String {
    let own = table
        .constraints
        .iter()
        .filter(|constraint| is_inline(constraint) && constraint.columns == [column.name.as_str()]);
    let constraints = own.map(|own| format!(" {}", constraint(own))).join("");
    format!(
        "  {} {}{constraints}{}",
        quote_name(&column.name),
        type_text(&column.ty),
        comment_on(table, column)
    )
}

fn comment_on(table: &Table, column: &Column) -> String {
    table
        .comments
        .get(&column.name)
        .map(|comment| format!(" COMMENT {}", quote_string(comment)))
        .unwrap_or_default()
}

pub fn constraint(constraint: &Constraint) -> String {
    let columns = names(&constraint.columns);
    let rule = match &constraint.kind {
        ConstraintKind::PrimaryKey => format!("PRIMARY KEY ({columns})"),
        ConstraintKind::Unique => format!("UNIQUE ({columns})"),
        ConstraintKind::ForeignKey { table, columns: parent } => {
            let parent =
                if parent.is_empty() { String::new() } else { format!(" ({})", names(parent)) };
            format!(
                "FOREIGN KEY ({columns}) REFERENCES {}{parent}",
                table.split('.').map(quote_name).join(".")
            )
        }
        ConstraintKind::NotNull => "NOT NULL".to_owned(),
        ConstraintKind::Default(value) => format!("DEFAULT {value}"),
        ConstraintKind::Check(condition) => format!("CHECK {condition}"),
    };
    format!(
        "CONSTRAINT {} {rule}{}",
        quote_name(&constraint.name),
        if constraint.enforced { "" } else { " DISABLE NOVALIDATE" }
    )
}

fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quote_name(name)).join(", ")
}

fn location(location: &crate::storage::Location) -> String {
    format!("LOCATION\n  {}\n", quote_string(&location.hadoop_url()))
}

fn properties(clause: &str, properties: &Properties) -> String {
    let pairs = properties
        .iter()
        .map(|(name, value)| format!("  {}={}", quote_string(name), quote_string(value)))
        .join(", \n");
    if pairs.is_empty() { pairs } else { format!("{clause} (\n{pairs})\n") }
}
