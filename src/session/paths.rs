//! The paths that statements name, and who may use them.

use std::path::{Path, PathBuf};

use super::Session;
use crate::bail;
use crate::error::{OnPath, Result};
use crate::warehouse::Snapshot;

impl Session {
    /// A file or directory to be read.
    pub(super) fn source_path(&self, snapshot: &Snapshot, written: &str) -> Result<PathBuf> {
        self.permit(snapshot, self.service.boundary.resolve(local_path(written)?)?)
    }

    /// A directory for a table, a partition or a query's output, or a file to be written.
    pub(super) fn target_path(&self, snapshot: &Snapshot, written: &str) -> Result<PathBuf> {
        self.permit(snapshot, self.service.boundary.resolve_location(local_path(written)?)?)
    }

    /// A LOCATION, which need not exist yet.
    pub(super) fn location(&self, snapshot: &Snapshot, written: &str) -> Result<PathBuf> {
        let path = self.target_path(snapshot, written)?;
        if path.exists() && !path.is_dir() {
            bail!(WrongObjectType, "{written} is a file, and a location must be a directory");
        }
        Ok(path)
    }

    /// The existing paths that a pattern such as `logs/*.gz` matches. One that is a link stays a
    /// link, so that moving or removing it leaves its target alone.
    pub(super) fn matching_paths(
        &self,
        snapshot: &Snapshot,
        written: &str,
    ) -> Result<Vec<PathBuf>> {
        let named = local_path(written)?;
        let literal = self.service.boundary.resolve(named)?;
        let permit = |path: &Path| {
            let real = self.permit(snapshot, self.service.boundary.resolve(path)?)?;
            if !path.is_symlink() {
                return Ok(real);
            }
            let link = std::path::absolute(path)?;
            Ok(self
                .service
                .boundary
                .resolve(link.parent().unwrap_or(&link))?
                .join(link.file_name().unwrap_or_default()))
        };
        if literal.exists() {
            return permit(named).map(|path| vec![path]);
        }
        let Ok(matches) = glob::glob(&literal.to_string_lossy()) else {
            bail!(InvalidParameterValue, "{written} is not a valid pattern");
        };
        let mut paths = Vec::new();
        for found in matches {
            let found = found.map_err(std::io::Error::from).on_path("list", &literal)?;
            if !found.file_name().is_some_and(crate::warehouse::names::is_hidden) {
                paths.push(permit(&found)?);
            }
        }
        if paths.is_empty() {
            bail!(UndefinedFile, "no file matches {written}");
        }
        Ok(paths)
    }

    /// Refuses a user who is limited to some databases the files of the others.
    pub(super) fn permit(&self, snapshot: &Snapshot, path: PathBuf) -> Result<PathBuf> {
        if self.user.databases.is_some() {
            let databases = snapshot.databases()?;
            let holders = databases.iter().filter(|database| path.starts_with(&database.location));
            let innermost = holders.max_by_key(|database| database.location.as_os_str().len());
            let inside = databases.iter().filter(|database| database.location.starts_with(&path));
            inside
                .chain(innermost)
                .try_for_each(|database| self.user.check_read(&database.name))?;
            snapshot
                .claims(&path)?
                .iter()
                .try_for_each(|claim| self.user.check_read(&claim.table.database))?;
        }
        Ok(path)
    }
}

/// The path of a plain name or of a `file:` URI.
fn local_path(written: &str) -> Result<&Path> {
    let is_scheme = |scheme: &str| {
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let path = match written.split_once(":/").filter(|(scheme, _)| is_scheme(scheme)) {
        None => written,
        Some((scheme @ ("file" | "pfile"), _)) => {
            let rest = &written[scheme.len() + 1..];
            rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest)
        }
        Some((scheme, _)) => bail!(
            FeatureNotSupported,
            "{scheme}:// locations are not supported; skep reads local files"
        ),
    };
    if path.is_empty() || path.contains('\0') {
        bail!(InvalidParameterValue, "a path cannot be empty or hold a NUL character");
    }
    Ok(Path::new(path))
}
