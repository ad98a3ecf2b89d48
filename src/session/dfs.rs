//! The common `dfs` commands, on the local file system. Removal goes through the trash.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use chrono::DateTime;

use super::rows::Rows;
use super::run::{Outcome, Run};
use crate::error::{OnPath, Result};
use crate::formats::DataFile;
use crate::types::raw_bytes;
use crate::warehouse::{Disposal, Editor, entries};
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
            "-ls" | "-lsr" => self.each_match(&editor, &paths, |path| {
                list(path, command == "-lsr" || has("-R"), &mut lines)
            })?,
            "-du" | "-dus" => self.each_match(&editor, &paths, |path| {
                usage(path, command == "-dus" || has("-s"), &mut lines)
            })?,
            "-cat" => self.each_match(&editor, &paths, |path| {
                let bytes = fs::read(path).on_path("read", path)?;
                lines.extend(raw_bytes::decode(&bytes).lines().map(str::to_owned));
                Ok(())
            })?,
            "-test" => self.each_match(&editor, &paths, |path| {
                let holds = (!has("-d") || path.is_dir()) && (!has("-f") || path.is_file());
                if holds {
                    Ok(())
                } else {
                    Err(error!(WrongObjectType, "dfs -test failed for {}", path.display()))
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
            _ => self.transfer(
                &mut editor,
                &paths,
                matches!(command, "-mv" | "-moveFromLocal"),
                has("-f"),
            )?,
        }
        self.state.changes = editor.finish();
        Ok(if lines.is_empty() {
            "DFS".into()
        } else {
            Outcome::Rows(Rows::of_lines("DFS Output", lines)?)
        })
    }

    fn each_match(
        &self,
        editor: &Editor,
        patterns: &[&str],
        mut visit: impl FnMut(&Path) -> Result<()>,
    ) -> Result<()> {
        patterns.iter().try_for_each(|pattern| {
            self.matching_paths(editor, pattern)?.iter().try_for_each(|path| visit(path))
        })
    }

    fn make(&self, editor: &Editor, paths: &[&str], is_directory: bool) -> Result<()> {
        self.check_writer()?;
        for written in paths {
            let path = self.source_path(editor, written)?;
            let made = if is_directory {
                fs::create_dir_all(&path)
            } else {
                File::options().create(true).append(true).open(&path).map(drop)
            };
            made.on_path("create", &path)?;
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
            let paths = match self.matching_paths(editor, pattern) {
                Err(error) if force && error.code() == crate::error::Code::UndefinedFile => {
                    continue;
                }
                paths => paths?,
            };
            for path in paths {
                self.service.boundary.resolve_location(&path)?;
                if path.is_symlink() || !path.is_dir() {
                    retire_file(editor, &path, disposal)?;
                } else if recursive {
                    editor.remove_directory(&path, disposal)?;
                } else {
                    bail!(WrongObjectType, "{} is a directory; use dfs -rm -r", path.display());
                }
            }
        }
        Ok(())
    }

    /// Copies or moves to the last path, or into it if it is a directory.
    fn transfer(
        &self,
        editor: &mut Editor,
        paths: &[&str],
        is_move: bool,
        force: bool,
    ) -> Result<()> {
        self.check_writer()?;
        let Some((target, patterns @ [_, ..])) = paths.split_last() else {
            bail!(SyntaxError, "dfs needs a source and a target")
        };
        let target = self.source_path(editor, target)?;
        let sources = patterns.iter().map(|pattern| self.matching_paths(editor, pattern));
        let sources = sources.collect::<Result<Vec<_>>>()?.concat();
        if sources.len() > 1 && !target.is_dir() {
            bail!(
                WrongObjectType,
                "{} must be a directory, to take several files",
                target.display()
            );
        }
        for source in sources {
            let target = if target.is_dir() {
                target.join(source.file_name().unwrap_or_default())
            } else {
                target.clone()
            };
            if target.starts_with(&source) || (target.exists() && !(force && target.is_file())) {
                bail!(
                    DuplicateFile,
                    "{} already exists, or is inside the source",
                    target.display()
                );
            }
            self.service.boundary.resolve_location(&target)?;
            if target.exists() {
                retire_file(editor, &target, Disposal::Trash)?;
            }
            if is_move && source.is_dir() {
                editor.move_directory(
                    &self.service.boundary.resolve_location(&source)?,
                    &target,
                    None,
                )?;
                continue;
            }
            let staging = editor.warehouse().staging(target.parent().unwrap_or(&target))?;
            for file in files_in(&source)? {
                let path: PathBuf =
                    target.join(file.strip_prefix(&source).unwrap_or(&file)).components().collect();
                let staged = if is_move { staging.link(&file)? } else { staging.copy(&file)? };
                editor.add_file(
                    path.parent().unwrap_or(&path),
                    path.file_name().unwrap_or_default(),
                    &staged,
                    &staging,
                    None,
                )?;
            }
            if is_move {
                retire_file(editor, &source, Disposal::Purge)?;
            }
        }
        Ok(())
    }
}

fn retire_file(editor: &mut Editor, path: &Path, disposal: Disposal) -> Result<()> {
    let file =
        DataFile::new(path.to_owned(), &path.metadata().on_path("open", path)?, Default::default());
    editor.retire(path.parent().unwrap_or(path), [file], disposal);
    Ok(())
}

/// What a directory holds, in order; or a file itself.
fn children(path: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = if path.is_dir() {
        entries(path)?.iter().map(fs::DirEntry::path).collect()
    } else {
        vec![path.to_owned()]
    };
    paths.retain(|path| !path.ends_with(crate::warehouse::STATE_DIRECTORY));
    paths.sort();
    Ok(paths)
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for child in children(path)? {
        if child.is_dir() { files.extend(files_in(&child)?) } else { files.push(child) }
    }
    Ok(files)
}

fn list(path: &Path, recursive: bool, lines: &mut Vec<String>) -> Result<()> {
    let children = children(path)?;
    if path.is_dir() && !recursive {
        lines.push(format!("Found {} items", children.len()));
    }
    for child in children {
        let metadata = child.metadata().on_path("open", &child)?;
        let mode = metadata.permissions().mode();
        let rights: String = "rwxrwxrwx"
            .char_indices()
            .map(|(at, right)| if mode & (0o400 >> at) == 0 { '-' } else { right })
            .collect();
        let (kind, copies, size) =
            if metadata.is_dir() { ('d', '-', 0) } else { ('-', '1', metadata.len()) };
        let changed = DateTime::from_timestamp(metadata.mtime(), 0)
            .unwrap_or_default()
            .format("%Y-%m-%d %H:%M");
        lines.push(format!(
            "{kind}{rights}   {copies} {} {} {size:>10} {changed} {}",
            metadata.uid(),
            metadata.gid(),
            child.display()
        ));
        if recursive && metadata.is_dir() {
            list(&child, true, lines)?;
        }
    }
    Ok(())
}

fn usage(path: &Path, summary: bool, lines: &mut Vec<String>) -> Result<()> {
    for part in if summary { vec![path.to_owned()] } else { children(path)? } {
        let sizes = files_in(&part)?
            .into_iter()
            .map(|file| Ok(file.metadata().on_path("open", &file)?.len()));
        lines.push(format!("{}  {}", sizes.sum::<Result<u64>>()?, part.display()));
    }
    Ok(())
}
