//! The common `dfs` commands. Removal goes through the trash.

use std::io;

use chrono::DateTime;

use super::rows::Rows;
use super::run::{Outcome, Run};
use crate::error::Result;
use crate::storage::{Entry, Location};
use crate::types::raw_bytes;
use crate::warehouse::{Disposal, Editor, Search, is_state_directory};
use crate::{bail, error};

impl Run<'_> {
    pub fn dfs(&mut self, words: &[String]) -> Result<Outcome> {
        self.check_script("dfs", "In psql, \\! runs a command on your own machine.")?;
        let words: Vec<&str> =
            words.iter().map(String::as_str).filter(|word| !word.starts_with("-D")).collect();
        let Some((&command, arguments)) = words.split_first() else {
            bail!(SyntaxError, "dfs needs a command, such as -ls")
        };
        let (flags, paths): (Vec<&str>, Vec<&str>) =
            arguments.iter().partition(|word| word.starts_with('-'));
        let known: &[&str] = match command {
            "-ls" | "-lsr" => &["-R"],
            "-du" | "-dus" => &["-s"],
            "-mkdir" => &["-p"],
            "-rm" | "-rmr" => &["-r", "-R", "-f", "-skipTrash"],
            "-cp" | "-put" | "-get" | "-copyFromLocal" | "-copyToLocal" => &["-f"],
            "-test" => &["-e", "-d", "-f"],
            "-cat" | "-touchz" | "-mv" | "-moveFromLocal" => &[],
            _ => bail!(FeatureNotSupported, "dfs {command} is not supported"),
        };
        if let Some(flag) = flags.iter().find(|flag| !known.contains(flag)) {
            bail!(FeatureNotSupported, "dfs {command} {flag} is not supported");
        }
        if paths.is_empty() {
            bail!(SyntaxError, "dfs {command} needs a path");
        }
        let has = |flag| flags.contains(&flag);
        self.seal_buffers()?;
        let mut editor = Editor::new(&self.snapshot()?);
        let mut lines = Vec::new();
        match command {
            "-ls" | "-lsr" => self.each_match(&editor, &paths, |entry| {
                list(entry, command == "-lsr" || has("-R"), &mut lines)
            })?,
            "-du" | "-dus" => self.each_match(&editor, &paths, |entry| {
                usage(entry, command == "-dus" || has("-s"), &mut lines)
            })?,
            "-cat" => self.each_match(&editor, &paths, |entry| {
                let bytes = entry.location.read()?;
                lines.extend(raw_bytes::decode(&bytes).lines().map(str::to_owned));
                Ok(())
            })?,
            "-test" => self.each_match(&editor, &paths, |entry| {
                let holds = (!has("-d") || entry.is_directory) && (!has("-f") || entry.is_file);
                if holds {
                    Ok(())
                } else {
                    Err(error!(WrongObjectType, "dfs -test failed for {}", entry.location))
                }
            })?,
            "-rm" | "-rmr" => {
                let disposal = if has("-skipTrash") { Disposal::Purge } else { Disposal::Trash };
                self.remove(
                    &mut editor,
                    &paths,
                    command == "-rmr" || has("-r") || has("-R"),
                    has("-f"),
                    disposal,
                )?;
            }
            "-mkdir" | "-touchz" => self.make(&editor, &paths, command == "-mkdir")?,
            _ => self.transfer(&mut editor, command, &paths, has("-f"))?,
        }
        self.state.changes = editor.finish();
        Ok(if lines.is_empty() {
            "DFS".into()
        } else {
            Outcome::Rows(Rows::of_lines("DFS Output", lines)?)
        })
    }

    fn matches(&self, editor: &Editor, pattern: &str, is_local: bool) -> Result<Vec<Entry>> {
        let paths = self.matching_paths(editor, &self.dfs_path(editor, pattern, is_local)?)?;
        paths.iter().map(Location::existing).collect()
    }

    fn dfs_path(&self, editor: &Editor, written: &str, is_local: bool) -> Result<Location> {
        if is_local { Location::parse(written) } else { self.named(editor, written) }
    }

    fn each_match(
        &self,
        editor: &Editor,
        patterns: &[&str],
        mut visit: impl FnMut(&Entry) -> Result<()>,
    ) -> Result<()> {
        patterns.iter().try_for_each(|pattern| {
            self.matches(editor, pattern, false)?.iter().try_for_each(&mut visit)
        })
    }

    fn make(&self, editor: &Editor, paths: &[&str], is_directory: bool) -> Result<()> {
        self.check_writer()?;
        for written in paths {
            let path = self.readable(editor, self.named(editor, written)?)?;
            if is_directory && path.has_rename()? {
                path.make_directory()?;
            } else if path.status()?.is_none() {
                // On S3 a directory is there only while it holds something.
                if is_directory { path.join(".keep") } else { path }.create_from(io::empty())?;
            }
        }
        Ok(())
    }

    fn remove(
        &self,
        editor: &mut Editor,
        patterns: &[&str],
        recursive: bool,
        force: bool,
        disposal: Disposal,
    ) -> Result<()> {
        self.check_writer()?;
        for pattern in patterns {
            let entries = match self.matches(editor, pattern, false) {
                Err(error) if force && error.code() == crate::error::Code::UndefinedFile => {
                    continue;
                }
                entries => entries?,
            };
            for entry in entries {
                let path = &entry.location;
                self.service.boundary.check_target(path)?;
                if path.is_symlink() || !entry.is_directory {
                    retire_file(editor, entry, disposal)?;
                } else if recursive {
                    editor.remove_directory(path, disposal)?;
                } else {
                    bail!(WrongObjectType, "{path} is a directory; use dfs -rm -r");
                }
            }
        }
        Ok(())
    }

    /// Copies or moves to the last path, or into it if it is a directory.
    fn transfer(
        &self,
        editor: &mut Editor,
        command: &str,
        paths: &[&str],
        force: bool,
    ) -> Result<()> {
        self.check_writer()?;
        let Some((target, patterns @ [_, ..])) = paths.split_last() else {
            bail!(SyntaxError, "dfs needs a source and a target")
        };
        let is_move = matches!(command, "-mv" | "-moveFromLocal");
        let from_local = matches!(command, "-put" | "-copyFromLocal" | "-moveFromLocal");
        let to_local = matches!(command, "-get" | "-copyToLocal");
        let target = self.readable(editor, self.dfs_path(editor, target, to_local)?)?;
        let sources = patterns.iter().map(|pattern| self.matches(editor, pattern, from_local));
        let sources = sources.collect::<Result<Vec<_>>>()?.concat();
        let mut is_directory = target.status()?.is_some_and(|found| found.is_directory);
        // A remote directory that was removed stays for as long as it holds older trash.
        let is_leftover = is_directory
            && matches!(&*sources, [only] if only.is_directory)
            && holds_only_trash(&target)?;
        is_directory &= !is_leftover;
        if sources.len() > 1 && !is_directory {
            bail!(WrongObjectType, "{target} must be a directory, to take several files");
        }
        for source in sources {
            let from = &source.location;
            let target = if is_directory { target.join(from.name()) } else { target.clone() };
            let present = target.status()?.filter(|_| !is_leftover);
            if target.starts_with(from)
                || present.as_ref().is_some_and(|found| !(force && found.is_file))
            {
                bail!(DuplicateFile, "{target} already exists, or is inside the source");
            }
            self.service.boundary.check_target(&target)?;
            if let Some(present) = present {
                retire_file(editor, present, Disposal::Trash)?;
            }
            if is_move && source.is_directory {
                let from = self.writable(editor, from.clone())?;
                editor.move_directory(&from, &target, None)?;
                continue;
            }
            let staging = editor.warehouse().staging(&area_for(editor, &target.parent())?)?;
            if is_move {
                retire_file(editor, source.clone(), Disposal::Purge)?;
                editor.add_moved_file(&target.parent(), target.name(), &source.into(), &staging)?;
                continue;
            }
            for Entry { location: file, .. } in files_in(&source)? {
                let path = file
                    .strip_prefix(from)
                    .map_or_else(|| target.clone(), |inside| target.join(inside));
                editor.add_file(
                    &path.parent(),
                    path.name(),
                    &staging.copy(&file)?,
                    &staging,
                    None,
                )?;
            }
        }
        Ok(())
    }
}

fn retire_file(editor: &mut Editor, file: Entry, disposal: Disposal) -> Result<()> {
    let directory = file.location.parent();
    editor.retire(&directory, &area_for(editor, &directory)?, [file.into()], disposal);
    Ok(())
}

/// Where staging and bins go for a directory that may be a partition's.
fn area_for(editor: &Editor, directory: &Location) -> Result<Location> {
    let may_be_partition =
        directory.is_remote() && directory.name().as_encoded_bytes().contains(&b'=');
    let claims =
        if may_be_partition { editor.claims(directory, Search::Quick)? } else { Vec::new() };
    let owner =
        claims.iter().find(|claim| claim.partition.is_some() && claim.location == *directory);
    Ok(owner.map_or(directory, |claim| claim.table.area_for(directory)).clone())
}

fn holds_only_trash(directory: &Location) -> Result<bool> {
    let entries = if directory.is_remote() { directory.entries()? } else { Vec::new() };
    Ok(!entries.is_empty() && entries.iter().all(|entry| is_state_directory(entry.location.name())))
}

/// What a directory holds, in order; or a file itself.
fn children(entry: &Entry) -> Result<Vec<Entry>> {
    if !entry.is_directory {
        return Ok(vec![entry.clone()]);
    }
    let mut children = entry.location.entries()?;
    children.retain(|child| !is_state_directory(child.location.name()));
    Ok(children)
}

fn files_in(entry: &Entry) -> Result<Vec<Entry>> {
    let mut files = Vec::new();
    for child in children(entry)? {
        if child.is_directory { files.extend(files_in(&child)?) } else { files.push(child) }
    }
    Ok(files)
}

fn list(entry: &Entry, recursive: bool, lines: &mut Vec<String>) -> Result<()> {
    let children = children(entry)?;
    if entry.is_directory && !recursive {
        lines.push(format!("Found {} items", children.len()));
    }
    for child in children {
        let Entry { location, mode, owners: [user, group], .. } = &child;
        let rights: String = "rwxrwxrwx"
            .char_indices()
            .map(|(at, right)| if mode & (0o400 >> at) == 0 { '-' } else { right })
            .collect();
        let (kind, copies, size) =
            if child.is_directory { ('d', '-', 0) } else { ('-', '1', child.size) };
        let changed = DateTime::from_timestamp(child.modified, 0)
            .unwrap_or_default()
            .format("%Y-%m-%d %H:%M");
        lines.push(format!(
            "{kind}{rights}   {copies} {user} {group} {size:>10} {changed} {location}"
        ));
        if recursive && child.is_directory {
            list(&child, true, lines)?;
        }
    }
    Ok(())
}

fn usage(entry: &Entry, summary: bool, lines: &mut Vec<String>) -> Result<()> {
    for part in if summary { vec![entry.clone()] } else { children(entry)? } {
        let bytes: u64 = files_in(&part)?.iter().map(|file| file.size).sum();
        lines.push(format!("{bytes}  {}", part.location));
    }
    Ok(())
}
