//! A value that fails the statement unless a condition holds.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::error::{Code, Error};
use crate::types::Typed;

/// Gives `value`, or fails on the first row where `condition` is false. NULL passes, as in CHECK.
pub fn require(condition: Expr, value: Typed, code: Code, message: String) -> Typed {
    if condition == lit(true) {
        return value;
    }
    let guard = Require::new(code, message);
    Typed::new(ScalarUDF::from(guard).call(vec![condition, value.expr]), value.ty)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Require {
    signature: Signature,
    pub code: Code,
    pub message: String,
}

impl Require {
    pub fn new(code: Code, message: String) -> Self {
        // Volatile, or the optimizer might move it to rows that the statement would have dropped.
        Self { signature: Signature::any(2, Volatility::Volatile), code, message }
    }
}

impl ScalarUDFImpl for Require {
    fn name(&self) -> &'static str {
        "require"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(arguments[1].clone())
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::common::Result<ColumnarValue> {
        if call.args[0].to_array(call.number_rows)?.as_boolean().false_count() > 0 {
            return Err(Error::new(self.code, &self.message).into());
        }
        Ok(call.args[1].clone())
    }
}
