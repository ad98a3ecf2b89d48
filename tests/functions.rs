//! The function tables and what is derived from them.

use std::{env, fs};

use skep::functions;

#[test]
fn function_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/functions.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, functions::reference()).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == functions::reference();
    assert!(is_current, "run UPDATE_DOCS=1 cargo test function_reference");
}

#[test]
fn no_name_is_defined_twice() {
    let defined: usize = functions::all().map(|function| 1 + function.aliases.len()).sum();
    assert_eq!(defined, functions::names().count());
}

#[test]
fn java_classes_name_their_functions() {
    let name = |class: &str| functions::for_class(class).map(|function| function.name);
    assert_eq!(name("org.apache.hadoop.hive.ql.udf.UDFRegExpExtract"), Some("regexp_extract"));
    assert_eq!(name("org.apache.hadoop.hive.ql.udf.generic.GenericUDAFAverage"), Some("avg"));
    assert_eq!(name("org.apache.hadoop.hive.ql.udf.generic.GenericUDTFExplode"), Some("explode"));
    assert_eq!(name("com.example.UDAFGroupFirst"), Some("group_first"));
    assert_eq!(name("com.example.UDFLower"), None);
}
