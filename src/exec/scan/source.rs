//! The scan as a DataFusion `FileSource`, whose file stream deals splits out to free partitions.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result as EngineResult;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::Scan;
use crate::error;
use crate::exec::operator::politely;

/// `groups` has the splits of each partition. Unless they are `fixed`, a free partition takes another's.
pub fn plan(scan: Scan, groups: Vec<Vec<usize>>, fixed: bool) -> Arc<dyn ExecutionPlan> {
    scan.tracker.expect(&scan.splits);
    let file = |number: usize| {
        PartitionedFile::new(number.to_string(), scan.splits[number].bytes()).with_extension(number)
    };
    let groups = groups.into_iter().map(|splits| splits.into_iter().map(file).collect()).collect();
    let schema = TableSchema::from(scan.schema.clone());
    let source = Source { scan: Arc::new(scan), schema, metrics: ExecutionPlanMetricsSet::new() };
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source));
    DataSourceExec::from_data_source(
        config.with_file_groups(groups).with_preserve_order(fixed).build(),
    )
}

/// Each of its "files" is a split's number.
#[derive(Clone)]
struct Source {
    scan: Arc<Scan>,
    schema: TableSchema,
    metrics: ExecutionPlanMetricsSet,
}

impl FileOpener for Source {
    fn open(&self, file: PartitionedFile) -> EngineResult<FileOpenFuture> {
        let number = *file
            .extension::<usize>()
            .ok_or_else(|| error!(Internal, "a split lacks its number"))?;
        let scan = self.scan.clone();
        Ok(async move { Ok(politely(scan.read(number, None)?).err_into().boxed()) }.boxed())
    }
}

impl FileSource for Source {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> EngineResult<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "hive"
    }

    fn fmt_extra(
        &self,
        _: datafusion::physical_plan::DisplayFormatType,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        write!(f, ", splits={}", self.scan.splits.len())
    }

    /// The planner has already split the files.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
