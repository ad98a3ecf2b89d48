//! skep's own Parquet decoder and encoder, against those of the `parquet` crate.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int16Array, Int32Array,
    Int64Array, RecordBatch, StringArray,
};
use arrow::compute::{cast, concat_batches};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use crate::support::{Sandbox, write};

const ROWS: i32 = 90_000;
const COLUMNS: &str = "n int, wide bigint, run smallint, day date, ratio double, flag boolean,
    cents decimal(8,2), price decimal(15,2), huge decimal(30,4), few string, many string, late string";

/// Runs, values that outgrow a dictionary, and NULLs that are scattered, in stretches, or absent.
fn rows() -> RecordBatch {
    let mix = |n: i32| i64::from(n).wrapping_mul(0x5851_F42D_4C95_7F2D) >> 7;
    let all = || 0..ROWS;
    let but = |every: i64| all().map(move |n| (mix(n) % every != 0).then_some(n));
    let decimals = |values: Vec<Option<i128>>, precision, scale| -> ArrayRef {
        Arc::new(Decimal128Array::from(values).with_precision_and_scale(precision, scale).unwrap())
    };
    let few = ["", "a", "é中", "exactly twelve", "the same start, 1", "the same start, 2"];
    let columns: [ArrayRef; 12] = [
        Arc::new(Int32Array::from_iter_values(all())),
        Arc::new(Int64Array::from_iter(but(9).map(|n| n.map(mix)))),
        Arc::new(Int16Array::from_iter_values(all().map(|n| (n / 700 - 9) as i16))),
        Arc::new(Date32Array::from_iter(but(2).map(|n| Some(n? % 3000)))),
        Arc::new(Float64Array::from_iter(but(50).map(|n| Some(f64::from(n? % 20_000 + 1) / 4.0)))),
        Arc::new(BooleanArray::from_iter(but(7).map(|n| Some(n? % 3 == 0)))),
        decimals(but(5).map(|n| Some((mix(n?) % 500).into())).collect(), 8, 2),
        decimals(all().map(|n| Some((mix(n) % 40_000).into())).collect(), 15, 2),
        decimals(but(3).map(|n| Some(i128::from(mix(n?)) << 30)).collect(), 30, 4),
        Arc::new(StringArray::from_iter(but(4).map(|n| Some(few[n? as usize % few.len()])))),
        Arc::new(StringArray::from_iter_values(
            all().map(|n| {
                format!("{n}{}", "ü".repeat(n as usize % if n < 80_000 { 9 } else { 99 }))
            }),
        )),
        Arc::new(StringArray::from_iter(all().map(|n| (n > 70_000).then_some("late")))),
    ];
    let names = COLUMNS.split_whitespace().step_by(2);
    RecordBatch::try_from_iter(names.zip(columns)).unwrap()
}

/// Writes the rows with the crate, and declares them as the table `name`.
fn table(sandbox: &Sandbox, name: &str, options: WriterPropertiesBuilder) -> String {
    let (rows, directory) = (rows(), sandbox.warehouse.join(name));
    std::fs::create_dir_all(&directory).unwrap();
    let file = File::create(directory.join("part")).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(options.build())).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();
    format!("CREATE EXTERNAL TABLE {name} ({COLUMNS}) STORED AS PARQUET;")
}

/// The same rows as text, which no Parquet code has touched.
fn text_table(sandbox: &Sandbox) -> String {
    use arrow::util::display::{ArrayFormatter, FormatOptions};
    let (rows, options) = (rows(), FormatOptions::new().with_null("\\N"));
    let columns =
        rows.columns().iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap());
    let columns = columns.collect_vec();
    let line = |row| columns.iter().map(|column| column.value(row)).join("\x01") + "\n";
    write(sandbox.warehouse.join("text/part"), (0..rows.num_rows()).map(line).join(""));
    format!("CREATE EXTERNAL TABLE text ({COLUMNS});")
}

#[test]
fn picked_rows_are_right_however_the_pages_lie() {
    let sandbox = Sandbox::new();
    let queries = |table: &str| {
        let sources = [
            "@",
            "@ WHERE n % 1000 = 7",
            "@ WHERE n % 50 > 0 AND few <> 'a' AND cents < 3",
            "@ WHERE n + 0 BETWEEN 41000 AND 41010 OR n + 0 > 89990",
            "@ WHERE late IS NULL AND flag",
            "(SELECT *, row_number() OVER (PARTITION BY price ORDER BY many) r FROM @ WHERE run % 2 = 0) t
             WHERE r = 1",
        ];
        let query = |source| format!("SELECT count(*), sum(hash(*) % 9973 * n) FROM {source};");
        sources.map(query).concat().replace('@', table)
    };
    let expected = sandbox.script(&(text_table(&sandbox) + &queries("text")));
    assert!(expected.starts_with("90000\t"));

    let snappy = || WriterProperties::builder().set_compression(Compression::SNAPPY);
    let small_pages = || snappy().set_write_batch_size(333).set_data_page_row_count_limit(999);
    let second = || small_pages().set_writer_version(WriterVersion::PARQUET_2_0);
    let layouts = [
        snappy().set_max_row_group_row_count(Some(50_001)),
        small_pages().set_dictionary_page_size_limit(20_000),
        snappy()
            .set_dictionary_enabled(false)
            .set_compression(Compression::ZSTD(Default::default())),
        second().set_encoding(parquet::basic::Encoding::PLAIN),
        // The delta encodings, which the crate decodes.
        second().set_dictionary_enabled(false),
    ];
    for (number, layout) in layouts.into_iter().enumerate() {
        let name = format!("layout{number}");
        let script = table(&sandbox, &name, layout) + &queries(&name);
        assert_eq!(sandbox.script(&script), expected, "{name}");
    }
}

#[test]
fn the_crate_reads_the_values_and_bounds_that_skep_writes() {
    let (sandbox, expected) = (Sandbox::new(), rows());
    sandbox.script(&text_table(&sandbox));
    let codecs = ["SNAPPY", "GZIP", "ZSTD", "LZ4", "LZ4_RAW", "NONE"];
    for (codec, has_dictionary) in codecs.into_iter().zip([true, false].into_iter().cycle()) {
        sandbox.script(&format!(
            "SET parquet.compression={codec}; SET parquet.enable.dictionary={has_dictionary};
             CREATE TABLE with_{codec} STORED AS PARQUET AS SELECT * FROM text ORDER BY n"
        ));
        let path = sandbox.warehouse.join(format!("with_{}/000000_0", codec.to_lowercase()));
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
        let (schema, footer) = (reader.schema().clone(), reader.metadata().clone());
        let batches: Vec<_> = reader.build().unwrap().try_collect().unwrap();
        let read = concat_batches(&schema, &batches).unwrap();
        for (field, values) in schema.fields().iter().zip(expected.columns()) {
            let name = field.name();
            assert!(read.column_by_name(name).unwrap() == values, "{name} in {codec}");

            let leaves = footer.file_metadata().schema_descr();
            let statistics = StatisticsConverter::try_new(name, &schema, leaves).unwrap();
            let groups = footer.row_groups();
            let sorted = arrow::compute::sort(values, None).unwrap();
            let bounds = [statistics.row_group_mins(groups), statistics.row_group_maxes(groups)];
            for (bound, row) in bounds.into_iter().zip([sorted.null_count(), sorted.len() - 1]) {
                let bound = cast(&bound.unwrap(), values.data_type()).unwrap();
                assert!(bound == sorted.slice(row, 1), "a bound of {name}");
            }
            let nulls = statistics.row_group_null_counts(groups).unwrap().value(0);
            assert_eq!(nulls, values.null_count() as u64, "{name}");
        }
    }
}

#[test]
fn timestamps_are_int96() {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    let sandbox = Sandbox::new();
    sandbox.script(
        "CREATE TABLE t STORED AS PARQUET AS SELECT timestamp '2020-01-05 10:00:00' at_time",
    );
    let reader =
        SerializedFileReader::new(File::open(sandbox.warehouse.join("t/000000_0")).unwrap())
            .unwrap();
    assert_eq!(reader.metadata().row_group(0).column(0).column_type(), parquet::basic::Type::INT96);
    let row = reader.get_row_iter(None).unwrap().next().unwrap().unwrap();
    assert_eq!(
        row.get_column_iter().next().unwrap().1,
        &parquet::record::Field::TimestampMillis(1_578_218_400_000)
    );
}

#[test]
fn a_codec_that_skep_lacks_is_named() {
    use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
    let sandbox = Sandbox::new();
    sandbox.script("CREATE TABLE t STORED AS PARQUET AS SELECT 1 n");
    let path = sandbox.warehouse.join("t/000000_0");
    let footer =
        ParquetMetaDataReader::new().parse_and_finish(&File::open(&path).unwrap()).unwrap();
    let mut group = footer.row_group(0).clone();
    let chunk = group.column(0).clone().into_builder();
    group.columns_mut()[0] =
        chunk.set_compression(Compression::BROTLI(Default::default())).build().unwrap();
    let footer = footer.into_builder().set_row_groups(vec![group]).build();
    let mut bytes = std::fs::read(&path).unwrap();
    ParquetMetaDataWriter::new(&mut bytes, &footer).finish().unwrap();
    write(path, bytes);
    let error = sandbox.failing_script("SELECT n FROM t");
    assert!(error.contains("0A000") && error.contains("compressed with Brotli"), "{error}");
}
