//! Hive's functions that skep knows only to refuse.

use crate::error;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::types::Typed;

family!("Not supported", Scalar {
    "reflect" | "java_method", "reflect(class, method, a, ...)", "Refused with SQLSTATE 0A000: it calls Java. Use a macro or TRANSFORM." => refuse;
    "reflect2", "reflect2(x, method, a, ...)", "Refused with SQLSTATE 0A000: it calls Java. Use a macro or TRANSFORM." => refuse;
    "in_file", "in_file(text, path)", "Refused with SQLSTATE 0A000: it reads the server's disk. Join a table instead." => refuse;
});

fn refuse(call: Call) -> Result<Typed> {
    Err(error!(FeatureNotSupported, "function {} is not supported", call.function.name)
        .hint(call.function.description))
}
