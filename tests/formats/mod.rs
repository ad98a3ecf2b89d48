//! Every file format, with every type: through skep alone, and against a real Hive.

mod damage;
mod hive;
mod parquet;
mod rcfile;

use std::fs;
use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use itertools::Itertools;
use skep::formats::{DataFile, ReadRequest, Storage};
use skep::types::{Column, Type};

use crate::support::{Sandbox, files};

/// A type, and a value of it for each of three rows. A fourth row is all NULL.
const COLUMNS: &[(&str, [&str; 3])] = &[
    ("boolean", ["true", "false", "true"]),
    ("tinyint", ["-128", "127", "0"]),
    ("smallint", ["-32768", "32767", "1"]),
    ("int", ["-2147483647", "2147483647", "200"]),
    ("bigint", ["-9223372036854775807", "9223372036854775807", "70000"]),
    ("float", ["1.5", "-0.1", "3.0E20"]),
    ("double", ["1.0E-300", "-2.25", "0"]),
    ("decimal(5,2)", ["-999.99", "0.5", "128"]),
    ("decimal(38,10)", ["-1234567890123456789012345678.0123456789BD", "0", "0.0000000001BD"]),
    ("string", ["''", "'añ中 and more than twelve bytes'", "'a,b\\\\c'"]),
    ("varchar(4)", ["'abcd'", "'é'", "'x'"]),
    ("char(3)", ["'a'", "'abc'", "'é'"]),
    ("binary", ["'ab'", "'longer than twelve bytes'", "'c'"]),
    ("date", ["'1600-02-29'", "'9999-12-31'", "'1969-12-31'"]),
    (
        "timestamp",
        ["'1600-01-01 00:00:00'", "'9999-12-31 23:59:59.999'", "'1969-12-31 23:59:58.5'"],
    ),
    ("array<int>", ["array(1, 2)", "array(3)", "array(4, 5, 6)"]),
    ("map<string,double>", ["map('a', 1.5D)", "map('b', 2D)", "map('c', cast(NULL AS double))"]),
    (
        "struct<a:array<string>,t:timestamp>",
        [
            "named_struct('a', array('x', 'y'), 't', cast('2020-01-05 10:00:00.125' AS timestamp))",
            "named_struct('a', array('z'), 't', cast(NULL AS timestamp))",
            "named_struct('a', array('p', 'q'), 't', cast('1970-01-01 00:00:00' AS timestamp))",
        ],
    ),
    (
        "uniontype<int,string>",
        ["create_union(0, 1, 'a')", "create_union(1, 1, 'a')", "create_union(0, -5, 'b')"],
    ),
];

/// A name for a table, the clauses that give it a format, and the settings to write it with.
struct Format(&'static str, &'static str, &'static str);

const COMPRESS: &str = "SET hive.exec.compress.output=true;";
const MULTIPLE: &str = "ROW FORMAT SERDE 'org.apache.hadoop.hive.contrib.serde2.MultiDelimitSerDe' \
                        WITH SERDEPROPERTIES ('field.delim'='[|]')";

const CSV: Format =
    Format("csv", "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'", "");

/// The formats that both skep and Hive 2.3 write.
const SHARED_FORMATS: &[Format] = &[
    Format("text", "STORED AS TEXTFILE", ""),
    Format("orc", "STORED AS ORC", ""),
    Format("orc_plain", "STORED AS ORC TBLPROPERTIES ('orc.compress'='NONE')", ""),
    Format("orc_snappy", "STORED AS ORC TBLPROPERTIES ('orc.compress'='SNAPPY')", ""),
    Format("parquet", "STORED AS PARQUET", ""),
    Format("parquet_gzip", "STORED AS PARQUET TBLPROPERTIES ('parquet.compression'='GZIP')", ""),
    Format("avro", "STORED AS AVRO", ""),
    Format("avro_deflate", "STORED AS AVRO", COMPRESS),
    Format("sequence", "STORED AS SEQUENCEFILE", ""),
    Format("sequence_deflate", "STORED AS SEQUENCEFILE", COMPRESS),
];

const OTHER_FORMATS: &[Format] = &[
    Format("json", "STORED AS JSONFILE", ""),
    Format("multiple", MULTIPLE, ""),
    Format("orc_lz4", "STORED AS ORC TBLPROPERTIES ('orc.compress'='LZ4')", ""),
    Format("orc_lzo", "STORED AS ORC TBLPROPERTIES ('orc.compress'='LZO')", ""),
    Format("orc_zstd", "STORED AS ORC TBLPROPERTIES ('orc.compress'='ZSTD')", ""),
    Format("avro_snappy", "STORED AS AVRO TBLPROPERTIES ('avro.output.codec'='snappy')", ""),
];

/// The definitions and the names of the columns whose type passes `keep`.
fn columns(keep: impl Fn(&str) -> bool) -> (String, String) {
    let kept = || COLUMNS.iter().enumerate().filter(|(_, (ty, _))| keep(ty));
    let definitions: Vec<_> = kept().map(|(at, (ty, _))| format!("c{at} {ty}")).collect();
    let names: Vec<_> = kept().map(|(at, _)| format!("c{at}")).collect();
    (format!("id int, {}", definitions.join(", ")), format!("id, {}", names.join(", ")))
}

/// Makes the text table `source`, which has every type, in a way that Hive accepts too.
fn source_script() -> String {
    let mut script = format!("CREATE TABLE source ({});", columns(|_| true).0);
    for row in 0..4 {
        let value = |(ty, values): &(&str, [&str; 3])| match (values.get(row), ty.contains('<')) {
            (Some(value), true) => (*value).to_owned(),
            (None, true) => format!("if(false, {}, NULL)", values[0]),
            (value, false) => format!("cast({} AS {ty})", value.unwrap_or(&"NULL")),
        };
        let values: Vec<_> = COLUMNS.iter().map(value).collect();
        script += &format!("INSERT INTO source SELECT {row}, {};", values.join(", "));
    }
    script
}

impl Format {
    /// Makes the table, and fills it with `query`.
    fn script(&self, definitions: &str, query: &str) -> String {
        let Self(name, clauses, settings) = self;
        format!(
            "CREATE TABLE {name} ({definitions}) {clauses}; {settings} INSERT INTO {name} {query};
             SET hive.exec.compress.output=false;"
        )
    }
}

#[test]
fn every_type_survives_every_format() {
    let sandbox = Sandbox::new();
    let expected = sandbox.script(&(source_script() + "SELECT * FROM source ORDER BY id"));
    assert_eq!(expected.lines().count(), 4);
    for format in SHARED_FORMATS.iter().chain(OTHER_FORMATS) {
        let script = format.script(&columns(|_| true).0, "SELECT * FROM source");
        let read = sandbox.script(&format!("{script} SELECT * FROM {} ORDER BY id", format.0));
        assert_eq!(read, expected, "{}", format.0);
    }
}

/// Rows with runs, progressions, wide jumps, repeated and unique text, and NULLs.
const VARIED_COLUMNS: &str = "n int, wide bigint, run smallint, few string, unique_text string, flag boolean, \
                              price decimal(12,2), at_time timestamp, items array<int>";
const VARIED_ROWS: &str = "SELECT n, if(n % 97 = 0, n * 92233720368547L, n % 13 - 6), cast(n DIV 700 AS smallint),
    if(n % 5 = 0, NULL, concat('v', n % 7)), md5(string(n)), if(n % 11 = 0, NULL, n % 3 = 0),
    cast((n - 9000) / 8 AS decimal(12,2)), cast(n * 7001L AS timestamp), if(n % 4 = 0, NULL, array(n, n % 9))
    FROM (SELECT posexplode(split(space(29999), ' ')) AS (n, blank)) numbers";

fn checksum(table: &str) -> String {
    format!("SELECT count(*), sum(hash(*)) FROM {table};")
}

/// Reads the numbers of the table's one file in small ranges, which start and end anywhere.
fn assert_splits(format: &Format, warehouse: &Path) {
    let Some(storage) = format.1.split(' ').nth(2).and_then(Storage::stored_as) else { return };
    let reader = skep::formats::Format::of(&storage, &Default::default()).unwrap();
    let directory = warehouse.join(format.0);
    let path = directory.join(&files(&directory)[0]);
    let file = DataFile::new(path.clone(), &path.metadata().unwrap(), [].into());
    let mut ranges: Vec<Vec<i32>> = Vec::new();
    for start in (0..file.size).step_by(49_999) {
        let request = ReadRequest {
            conditions: Vec::new(),
            only: None,
            columns: [Column::new("n", Type::Int)].into(),
            projection: vec![0],
            range: start..start + 49_999,
            filter: None,
            zone: chrono_tz::UTC,
            settings: Default::default(),
            report: Default::default(),
        };
        let batches = reader.read(file.open().unwrap(), request).unwrap().map(Result::unwrap);
        ranges.push(
            batches
                .flat_map(|batch| batch.column(0).as_primitive::<Int32Type>().values().to_vec())
                .collect(),
        );
    }
    assert!(ranges.concat().into_iter().sorted().eq(0..30_000), "{}", format.0);
    let is_from_skep = warehouse.ends_with("warehouse");
    assert!(
        !is_from_skep || ranges.iter().filter(|numbers| !numbers.is_empty()).count() > 1,
        "{}",
        format.0
    );
}

#[test]
fn large_files_split_without_losing_or_repeating_a_row() {
    let sandbox = Sandbox::new();
    let expected = sandbox.script(
        &(Format("reference", "", "").script(VARIED_COLUMNS, VARIED_ROWS) + &checksum("reference")),
    );
    assert!(expected.starts_with("30000\t"));
    let small_blocks = "SET orc.stripe.size=100000; SET parquet.block.size=100000;";
    for format in SHARED_FORMATS.iter().chain(&OTHER_FORMATS[..2]) {
        let script = format.script(VARIED_COLUMNS, "SELECT * FROM reference");
        let read = sandbox.script(&format!("{small_blocks} {script} {}", checksum(format.0)));
        assert_eq!(read, expected, "{}", format.0);
        assert_splits(format, &sandbox.warehouse);
    }
}

#[test]
fn statistics_skip_blocks_and_change_no_answer() {
    let sandbox = Sandbox::new();
    sandbox.script(&Format("reference", "", "").script(VARIED_COLUMNS, VARIED_ROWS));
    let conditions = [
        "n = 29000",
        "n < 0",
        "few IS NULL",
        "few > 'v5'",
        "price >= 2600",
        "at_time < '1970-01-02'",
        "run IN (0, 42)",
    ];
    let answers = |table: &str| {
        sandbox.script(&conditions.map(|test| checksum(&format!("{table} WHERE {test}"))).concat())
    };
    for format in [&SHARED_FORMATS[2], &SHARED_FORMATS[5]] {
        let script = format.script(VARIED_COLUMNS, "SELECT * FROM reference ORDER BY n");
        sandbox.script(&format!(
            "SET orc.stripe.size=100000; SET parquet.block.size=100000; {script}"
        ));
        assert_eq!(answers(format.0), answers("reference"), "{}", format.0);

        // With its first block ruined, the file still answers a query that rules that block out.
        let directory = sandbox.warehouse.join(format.0);
        let path = directory.join(&files(&directory)[0]);
        let mut bytes = fs::read(&path).unwrap();
        bytes[4..2000].fill(0xff);
        fs::write(&path, bytes).unwrap();
        assert_eq!(
            sandbox.script(&format!("SELECT n FROM {} WHERE n = 29000", format.0)),
            "29000\n"
        );
        assert!(
            sandbox
                .failing_script(&format!("SELECT max(n) FROM {}", format.0))
                .contains("is damaged")
        );
    }
}
