//! Which paths and URLs a statement may name.

use std::collections::HashSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::{STATE_DIRECTORY, Warehouse};
use crate::error::{OnPath, Result};
use crate::storage::{Location, bins};
use crate::{bail, error};

/// The directories that LOCATION, LOAD DATA and the like can reach.
#[derive(Debug)]
pub struct Boundary {
    warehouse: PathBuf,
    /// Besides the warehouse. `None` allows whatever the operating system does.
    allowed: Option<Vec<PathBuf>>,
    /// What a connection may name besides the locations of tables.
    allowed_urls: Vec<Location>,
    trash: PathBuf,
}

impl Boundary {
    /// For a script, which runs with its caller's rights.
    pub fn open(warehouse: &Warehouse) -> Self {
        let trash = warehouse.state.join("trash");
        Self { warehouse: warehouse.root.clone(), allowed: None, allowed_urls: Vec::new(), trash }
    }

    /// For connections.
    pub fn confined(warehouse: &Warehouse, allowed: &[PathBuf], urls: &[String]) -> Result<Self> {
        let real = |path: &PathBuf| {
            path.canonicalize().on_path("open the --allow-local-files directory", path)
        };
        let allowed = allowed.iter().map(real).collect::<Result<_>>()?;
        let prefix = |written: &String| match Location::parse(written)? {
            prefix if prefix.is_remote() => prefix.check_scheme().map(|()| prefix),
            _ => bail!(
                InvalidParameterValue,
                "--allow-url takes an hdfs:// or s3:// URL, not {written}"
            ),
        };
        let allowed_urls = urls.iter().map(prefix).collect::<Result<_>>()?;
        Ok(Self { allowed: Some(allowed), allowed_urls, ..Self::open(warehouse) })
    }

    /// Checks a URL that is to be read. `is_registered` says whether it lies in a table.
    pub fn check_url(
        &self,
        url: &Location,
        is_registered: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        url.check_scheme()?;
        let is_script = self.allowed.is_none();
        // A script may load files back out of the trash.
        let is_trash =
            |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(bins::TRASH.as_bytes());
        if url.path().iter().any(|name| is_state_directory(name) && !(is_script && is_trash(name)))
        {
            bail!(InsufficientPrivilege, "{url} is inside a directory that is skep's own");
        }
        if is_script
            || self.allowed_urls.iter().any(|prefix| url.starts_with(prefix))
            || is_registered()?
        {
            return Ok(());
        }
        Err(error!(
            InsufficientPrivilege,
            "{url} is outside every table and the --allow-url prefixes"
        )
        .hint("Start the server with --allow-url PREFIX, or run the statement as a script."))
    }

    /// The real, absolute path that `path` leads to, if that is within bounds. It need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let real = real_path(&std::path::absolute(path).on_path("find", path)?, 0)?;
        if let Some(allowed) = &self.allowed
            && !allowed.iter().chain([&self.warehouse]).any(|directory| real.starts_with(directory))
        {
            return Err(error!(
                InsufficientPrivilege,
                "{} is outside the warehouse and the --allow-local-files directories",
                path.display()
            )
            .hint(
                "Start the server with --allow-local-files DIR, or run the statement as a script.",
            ));
        }
        // A script may load files back out of the trash.
        let is_trash = real.starts_with(&self.trash);
        if real.iter().any(is_state_directory) && !(is_trash && self.allowed.is_none()) {
            bail!(
                InsufficientPrivilege,
                "{} is inside {STATE_DIRECTORY}/, which is skep's own, whatever --allow-local-files says",
                path.display()
            );
        }
        Ok(real)
    }

    /// Locations are stored without links, so one that leads through a link has been changed since
    /// it was checked, and is checked again.
    pub fn check_links<'a>(&self, locations: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let mut seen = HashSet::from([self.warehouse.as_path()]);
        for location in locations.into_iter().filter(|_| self.allowed.is_some()) {
            for link in location
                .ancestors()
                .take_while(|path| seen.insert(path))
                .filter(|path| path.is_symlink())
            {
                self.resolve_location(link)?;
            }
        }
        Ok(())
    }

    /// For a directory that a statement will own or overwrite, once it has been checked as a source.
    pub fn check_target(&self, target: &Location) -> Result<()> {
        match target.local() {
            Some(path) => self.resolve_location(path).map(drop),
            None if target.path().iter().any(is_state_directory) => {
                bail!(InsufficientPrivilege, "{target} is inside a directory that is skep's own")
            }
            None => Ok(()),
        }
    }

    /// Like [`Self::resolve`], for a directory that a statement will own or overwrite.
    pub fn resolve_location(&self, path: &Path) -> Result<PathBuf> {
        let real = self.resolve(path)?;
        if self.warehouse.starts_with(&real) || real.iter().any(is_state_directory) {
            bail!(
                InsufficientPrivilege,
                "{} cannot be a location: it holds or lies in {STATE_DIRECTORY}/, which is skep's own, whatever --allow-local-files says",
                path.display()
            );
        }
        Ok(real)
    }
}

/// `.skep`, or one of its outposts, or a remote bin or staging directory.
pub fn is_state_directory(name: &std::ffi::OsStr) -> bool {
    let rest = name.as_encoded_bytes().strip_prefix(STATE_DIRECTORY.as_bytes());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"-"))
}

/// Where a location leads. The embedded catalog stores no other spelling, but a metastore may.
pub fn without_links(location: &Location) -> Location {
    let real = location.local().and_then(|path| real_path(path, 0).ok());
    real.map_or_else(|| location.clone(), Location::from)
}

/// Resolves `..` and symbolic links, dangling ones too, which `canonicalize` cannot.
fn real_path(path: &Path, links_followed: u32) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(component);
        if let Ok(target) = fs::read_link(&real) {
            if links_followed >= 40 {
                bail!(IoError, "{} leads through too many symbolic links", path.display());
            }
            real.pop();
            real = real_path(&real.join(target), links_followed + 1)?;
        }
    }
    Ok(real)
}
