//! Small RCFiles with every type, since skep writes none.

use std::io::Write;

use flate2::write::ZlibEncoder;
use itertools::Itertools;

/// A type, a value as PostgreSQL prints it, and its cell as text and in LazyBinary's encoding.
const CELLS: &[(&str, &str, &str, &[u8])] = &[
    ("boolean", "t", "true", b"\x01"),
    ("tinyint", "-2", "-2", b"\xfe"),
    ("smallint", "258", "258", b"\x01\x02"),
    ("int", "300", "300", b"\x8e\x01\x2c"),
    ("bigint", "-70000", "-70000", b"\x85\x01\x11\x6f"),
    ("float", "1.5", "1.5", b"\x3f\xc0\0\0"),
    ("double", "-2", "-2.0", b"\xc0\0\0\0\0\0\0\0"),
    ("decimal(5,2)", "25.70", "25.7", b"\x01\x02\x01\x01"),
    ("string", "añ", "añ", "añ".as_bytes()),
    ("char(2)", "a ", "a", b"a"),
    ("binary", "\\x6162", "YWI=", b"ab"),
    ("date", "1970-01-03", "1970-01-03", b"\x02"),
    ("timestamp", "1970-01-01 00:00:01.5", "1970-01-01 00:00:01.5", b"\x80\0\0\x01\x05"),
    ("array<int>", "{7,NULL}", "7\x02\\N", b"\x02\x01\x07"),
    ("map<string,int>", r#"{"k":7}"#, "k\x037", b"\x01\x03\x01k\x07"),
    (
        "struct<a:array<int>,n:int>",
        r#"{"a":[7],"n":8}"#,
        "7\x028",
        b"\x03\0\0\0\x03\x01\x01\x07\x08",
    ),
    ("uniontype<int,string>", r#"{"1":"u"}"#, "1\x02u", b"\x01\x01u"),
];
const GROUPS: usize = 2;
const MARKER: [u8; 16] = [7; 16];

pub fn definitions() -> String {
    CELLS.iter().enumerate().map(|(at, (ty, ..))| format!("c{at} {ty}")).join(", ")
}

/// Each group has the values twice, and then a row of NULLs.
pub fn rows() -> Vec<String> {
    let (values, nulls) =
        (CELLS.iter().map(|cell| cell.1).join(" "), ["NULL"; CELLS.len()].join(" "));
    [&values, &values, &nulls].repeat(GROUPS).into_iter().cloned().collect()
}

/// A name for a table, its SerDe, and its file.
pub fn samples() -> Vec<(String, &'static str, Vec<u8>)> {
    let texts = CELLS.iter().map(|cell| cell.2.as_bytes()).collect_vec();
    let binaries = CELLS.iter().map(|cell| cell.3).collect_vec();
    let serdes =
        [("ColumnarSerDe", texts, &b"\\N"[..]), ("LazyBinaryColumnarSerDe", binaries, b"")];
    let samples =
        serdes.iter().cartesian_product([false, true]).map(|((serde, cells, null), deflates)| {
            (format!("{serde}_{deflates}").to_lowercase(), *serde, file(cells, null, deflates))
        });
    samples.collect()
}

/// Every length in these files is short enough for Hadoop to write it in one byte.
fn short(length: usize) -> u8 {
    i8::try_from(length).unwrap().cast_unsigned()
}

fn file(cells: &[&[u8]], null: &[u8], deflates: bool) -> Vec<u8> {
    let pack = |bytes: &[u8]| {
        let mut encoder = ZlibEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        if deflates { encoder.finish().unwrap() } else { bytes.to_vec() }
    };
    let (mut key, mut values) = (vec![3], Vec::new());
    for cell in cells {
        let column = [cell, cell, null].concat();
        let packed = pack(&column);
        // The three bytes of lengths are the cell's, one repetition of it, and the NULL's.
        key.extend([
            short(packed.len()),
            short(column.len()),
            3,
            short(cell.len()),
            !1,
            short(null.len()),
        ]);
        values.extend(packed);
    }
    let packed_key = pack(&key);
    let sizes = [key.len() + values.len(), key.len(), packed_key.len()];
    let sizes = sizes.map(|size| u32::try_from(size).unwrap().to_be_bytes());
    let group = [sizes.as_flattened(), &packed_key, &values].concat();

    let mut header = [&b"RCF\x01"[..], &[deflates.into()]].concat();
    if deflates {
        let codec = b"org.apache.hadoop.io.compress.DefaultCodec";
        header.extend([short(codec.len())].iter().chain(codec));
    }
    let (no_metadata, marker_ahead) = ([0; 4], [0xff; 4]);
    let groups = vec![group; GROUPS].join(&[&marker_ahead[..], &MARKER].concat()[..]);
    [&header[..], &no_metadata, &MARKER, &groups].concat()
}
