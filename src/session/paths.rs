//! The paths and URLs that statements name, and who may use them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Session;
use crate::error::{OnPath, Result};
use crate::storage::{Location, site_name_node};
use crate::warehouse::names::is_hidden;
use crate::warehouse::{Claim, DEFAULT_DATABASE, Database, Search, Snapshot, without_links};
use crate::{bail, error};

impl Session {
    /// What a statement means by `written` when it does not say LOCAL. On a Hadoop site, a path
    /// with no scheme is on HDFS, as it is for Hive.
    pub(super) fn named(&self, snapshot: &Snapshot, written: &str) -> Result<Location> {
        let plain = Location::parse(written)?;
        if Location::is_url(written) || !snapshot.warehouse().has_metastore() {
            return Ok(plain);
        }
        let default = snapshot.database(DEFAULT_DATABASE)?;
        match site_name_node(default.as_ref().map(|default| &default.location)) {
            None => Ok(plain),
            Some(authority) if written.starts_with('/') => {
                Location::parse(&format!("hdfs://{authority}{written}"))
            }
            Some(_) => Err(error!(
                InvalidParameterValue,
                "{written} is on HDFS, where a path must start with /"
            )
            .hint("For a file on this machine, write LOCAL or file:.")),
        }
    }

    /// A file or directory to be read.
    pub(super) fn readable(&self, snapshot: &Snapshot, named: Location) -> Result<Location> {
        let boundary = &self.service.boundary;
        let Some(path) = named.local() else {
            let is_registered = |search| -> Result<bool> {
                let holds = |claim: &Claim| !claim.is_alias && named.starts_with(&claim.location);
                Ok(snapshot.claims(&named, search)?.iter().any(holds))
            };
            boundary.check_url(&named, || {
                Ok(is_registered(Search::Quick)? || is_registered(Search::Full)?)
            })?;
            return self.permit(snapshot, named, Search::Full);
        };
        self.permit(snapshot, boundary.resolve(path)?.into(), Search::Full)
    }

    /// Where a table lies that is given no LOCATION.
    pub(super) fn default_location(
        &self,
        snapshot: &Snapshot,
        database: &Database,
        table: &str,
    ) -> Result<Location> {
        self.permit(snapshot, database.location.join(table), Search::UnlessEmpty)
    }

    /// A directory for a table, a partition or a query's output, or a file to be written.
    pub(super) fn writable(&self, snapshot: &Snapshot, named: Location) -> Result<Location> {
        self.service.boundary.check_target(&named)?;
        self.readable(snapshot, named)
    }

    /// A LOCATION, which need not exist yet.
    pub(super) fn location(&self, snapshot: &Snapshot, written: &str) -> Result<Location> {
        self.directory(snapshot, self.named(snapshot, written)?)
    }

    pub(super) fn directory(&self, snapshot: &Snapshot, named: Location) -> Result<Location> {
        let location = self.writable(snapshot, named.clone())?;
        if location.status()?.is_some_and(|found| !found.is_directory) {
            bail!(WrongObjectType, "{named} is a file, and a location must be a directory");
        }
        Ok(location)
    }

    /// The existing paths that a pattern such as `logs/*.gz` matches. One that is a link stays a
    /// link, so that moving or removing it leaves its target alone.
    pub(super) fn matching_paths(
        &self,
        snapshot: &Snapshot,
        pattern: &Location,
    ) -> Result<Vec<Location>> {
        let matches = match pattern.local() {
            Some(path) => self.local_matches(path)?,
            None => remote_matches(&self.readable(snapshot, pattern.clone())?)?,
        };
        let permit = |found: Location| {
            let real = self.readable(snapshot, found.clone())?;
            if !found.is_symlink() {
                return Ok(real);
            }
            let link = Location::from(std::path::absolute(found.path())?);
            Ok(self.service.boundary.resolve(link.parent().path())?.join(link.name()).into())
        };
        if matches.is_empty() {
            bail!(UndefinedFile, "no file matches {pattern}");
        }
        matches.into_iter().map(permit).collect()
    }

    fn local_matches(&self, pattern: &Path) -> Result<Vec<Location>> {
        let literal = self.service.boundary.resolve(pattern)?;
        if literal.exists() {
            return Ok(vec![pattern.into()]);
        }
        let Ok(matches) = glob::glob(&literal.to_string_lossy()) else {
            bail!(InvalidParameterValue, "{} is not a valid pattern", pattern.display());
        };
        let matches = matches.collect::<Result<Vec<PathBuf>, _>>().map_err(std::io::Error::from);
        let matches = matches.on_path("list", &literal)?.into_iter().map(Location::from);
        Ok(matches.filter(|found| !is_hidden(found.name())).collect())
    }

    /// Refuses a user who is limited to some databases the files of the others.
    fn permit(&self, snapshot: &Snapshot, location: Location, search: Search) -> Result<Location> {
        if self.user.databases.is_none() {
            return Ok(location);
        }
        if location.is_indirect() {
            bail!(
                InsufficientPrivilege,
                "{location} may lead to any database's files, and user {} is limited to some",
                self.user.name
            );
        }
        for database in databases_at(&snapshot.databases()?, &without_links(&location)) {
            self.user.check_read(database)?;
        }
        for claim in snapshot.claims(&location, search)? {
            self.user.check_read(&claim.table.database)?;
        }
        Ok(location)
    }
}

/// The databases that may lie inside `location`, and those that may be the innermost to hold it.
fn databases_at<'a>(databases: &'a [Arc<Database>], location: &Location) -> Vec<&'a str> {
    let homes = databases
        .iter()
        .map(|database| (database.name.as_str(), without_links(&database.location)));
    let homes: Vec<_> = homes.filter(|(_, home)| home.may_overlap(location)).collect();
    // One in between counts only if it is surely on the store of either.
    let has_one_between = |outer: &Location| {
        homes.iter().any(|(_, inner)| {
            location.may_start_with(inner)
                && !outer.may_start_with(inner)
                && [outer.host(), location.host()].contains(&inner.host())
        })
    };
    homes.iter().filter(|(_, home)| !has_one_between(home)).map(|(name, _)| *name).collect()
}

/// For a `statement` that takes only files on this machine.
pub(super) fn local(written: &str, statement: &str) -> Result<Location> {
    let location = Location::parse(written)?;
    if location.is_remote() {
        bail!(
            FeatureNotSupported,
            "{statement} takes only files on this machine, and not {location}"
        );
    }
    Ok(location)
}

fn remote_matches(pattern: &Location) -> Result<Vec<Location>> {
    if pattern.status()?.is_some() {
        return Ok(vec![pattern.clone()]);
    }
    let name = pattern.name().to_string_lossy();
    let Ok(wanted) = glob::Pattern::new(&name) else {
        bail!(InvalidParameterValue, "{pattern} is not a valid pattern");
    };
    let is_pattern = |text: &str| text.contains(['*', '?', '[']);
    let above = pattern.parent();
    let directories = if is_pattern(&above.path().to_string_lossy()) {
        remote_matches(&above)?
    } else {
        is_pattern(&name).then_some(above).into_iter().collect()
    };
    let mut matches = Vec::new();
    for directory in directories {
        if directory.status()?.is_some_and(|found| found.is_directory) {
            let inside = directory.entries()?.into_iter().map(|entry| entry.location);
            matches.extend(inside.filter(|each| {
                (is_hidden(pattern.name()) || !is_hidden(each.name()))
                    && wanted.matches(&each.name().to_string_lossy())
            }));
        }
    }
    Ok(matches)
}
