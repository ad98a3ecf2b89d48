//! A temporary file of byte runs that can be read back in any order.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::physical_plan::metrics::SpillMetrics;

use super::Run;
use crate::error;
use crate::error::{OnPath, Result};

pub struct SpillFile {
    file: File,
    path: PathBuf,
    metrics: SpillMetrics,
}

impl SpillFile {
    /// The file loses its name at once, so not even a crash leaves it behind.
    pub fn create(run: &Run) -> Result<Arc<Self>> {
        let named = run.context.runtime_env().disk_manager.create_tmp_file("spill")?;
        let path =
            named.path().ok_or_else(|| error!(Internal, "a spill file has no path"))?.to_owned();
        let file = File::options().read(true).append(true).open(&path).on_path("open", &path)?;
        let metrics = SpillMetrics::new(&run.metrics, run.partition);
        metrics.spill_file_count.add(1);
        Ok(Arc::new(Self { file, path, metrics }))
    }

    /// Appends `pieces` end to end, and returns where they are. One task writes at a time.
    pub fn append<'a>(&self, pieces: impl Iterator<Item = &'a [u8]>) -> Result<Range<u64>> {
        let start = self.metrics.spilled_bytes.value() as u64;
        let mut writer = BufWriter::with_capacity(256 << 10, &self.file);
        let mut length = 0;
        for piece in pieces {
            writer.write_all(piece).on_path("write", &self.path)?;
            length += piece.len();
        }
        writer.flush().on_path("write", &self.path)?;
        self.metrics.spilled_bytes.add(length);
        Ok(start..start + length as u64)
    }

    pub fn read(&self, range: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).on_path("read", &self.path)?;
        Ok(bytes)
    }
}
