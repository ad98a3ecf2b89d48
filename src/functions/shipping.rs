//! Expressions on their way to a worker: DataFusion's protocol buffers, with a recipe for each of
//! skep's functions.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{TableReference, not_impl_err};
use datafusion::error::Result as EngineResult;
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::{AggregateUDF, Expr, Extension, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use serde::{Deserialize, Serialize};

use super::aggregate::origin_of;
use super::guard::Require;
use super::kernel::Kernel;
use super::recipe::{Origin, Recipe};
use crate::error::{Code, Error, Result};
use crate::types::portable::{Portable, pack_message, unpack_message};
use crate::{bail, error};

/// It knows no function, so every one is left to the codec.
static NO_FUNCTIONS: LazyLock<TaskContext> = LazyLock::new(TaskContext::default);

impl Portable for Expr {
    type Form = String;

    /// Fails unless what a worker would unpack is this very expression.
    fn pack(&self) -> Result<String> {
        if let Some(name) = first_local_function(self)? {
            bail!(FeatureNotSupported, "it calls {name}");
        }
        let form = pack_message(serialize_expr(self, &FunctionCodec))?;
        if Self::unpack(form.clone())? != *self {
            bail!(FeatureNotSupported, "one of its expressions cannot be sent as it is");
        }
        Ok(form)
    }

    fn unpack(form: String) -> Result<Self> {
        unpack_message(&form, |expr| parse_expr(expr, &NO_FUNCTIONS, &FunctionCodec))
    }
}

/// The name of a function in `expr` that has no recipe.
fn first_local_function(expr: &Expr) -> Result<Option<String>> {
    let mut name = None;
    expr.exists(|part| {
        if let Expr::ScalarFunction(call) = part
            && Scalar::of(&call.func).is_none()
        {
            name = Some(call.name().to_owned());
        }
        Ok(name.is_some())
    })?;
    Ok(name)
}

#[derive(Serialize, Deserialize)]
enum Scalar {
    Kernel(Recipe),
    Require(Code, String),
}

impl Scalar {
    fn of(function: &ScalarUDF) -> Option<Self> {
        match function.inner().downcast_ref::<Require>() {
            Some(guard) => Some(Self::Require(guard.code, guard.message.clone())),
            None => function.inner().downcast_ref::<Kernel>()?.recipe().map(Self::Kernel),
        }
    }
}

#[derive(Debug)]
struct FunctionCodec;

impl LogicalExtensionCodec for FunctionCodec {
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> EngineResult<()> {
        Ok(serde_json::to_writer(bytes, &Scalar::of(function)).map_err(unreadable)?)
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> EngineResult<Arc<ScalarUDF>> {
        Ok(match serde_json::from_slice(bytes).map_err(unreadable)? {
            Scalar::Kernel(recipe) => recipe.follow()?,
            Scalar::Require(code, message) => Arc::new(Require::new(code, message).into()),
        })
    }

    /// DataFusion's own functions travel by name alone.
    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> EngineResult<()> {
        let Some(origin) = origin_of(function) else { return Ok(()) };
        Ok(serde_json::to_writer(bytes, origin).map_err(unreadable)?)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> EngineResult<Arc<AggregateUDF>> {
        if bytes.is_empty() {
            let found = all_default_aggregate_functions().into_iter().find(|it| it.name() == name);
            return Ok(found.ok_or_else(|| unknown(name))?);
        }
        Ok(serde_json::from_slice::<Origin>(bytes).map_err(unreadable)?.aggregate_function()?)
    }

    fn try_decode_udwf(&self, name: &str, _: &[u8]) -> EngineResult<Arc<WindowUDF>> {
        let found = all_default_window_functions().into_iter().find(|it| it.name() == name);
        Ok(found.ok_or_else(|| unknown(name))?)
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> EngineResult<()> {
        only_expressions()
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> EngineResult<Extension> {
        only_expressions()
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> EngineResult<()> {
        only_expressions()
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> EngineResult<Arc<dyn TableProvider>> {
        only_expressions()
    }
}

fn only_expressions<T>() -> EngineResult<T> {
    not_impl_err!("a plan inside an expression cannot be sent")
}

fn unknown(name: &str) -> Error {
    error!(UndefinedFunction, "function {name} does not exist")
}

fn unreadable(cause: serde_json::Error) -> Error {
    error!(FeatureNotSupported, "a function's recipe: {cause}")
}
