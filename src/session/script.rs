//! What only a script may do (`source`, `!command`, its environment), and places in a script's text.

use std::fs;
use std::process::{self, Stdio};

use super::rows::Rows;
use super::run::{Outcome, Run};
use super::{Portal, Session};
use crate::error::{Error, Location, OnPath, Result};
use crate::types::raw_bytes;
use crate::{bail, error, sql};

pub const MAX_SOURCE_DEPTH: usize = 40;

impl Session {
    pub(super) fn check_script(&self, what: &str, hint: &str) -> Result<()> {
        if self.service.is_script() {
            return Ok(());
        }
        Err(error!(
            InsufficientPrivilege,
            "{what} works in a script (skep -f), and not over a connection"
        )
        .hint(hint))
    }
}

impl Run<'_> {
    pub fn source(&mut self, path: &str) -> Result<Outcome> {
        self.check_script("source", "In psql, use \\i.")?;
        if self.depth >= MAX_SOURCE_DEPTH {
            bail!(StatementTooComplex, "source is nested more than {MAX_SOURCE_DEPTH} levels deep");
        }
        let script =
            raw_bytes::decode(&fs::read(path).on_path("read", path.as_ref())?).into_owned();
        for piece in sql::split(&script, self.state.settings.quoting())? {
            self.run_sourced(piece.text).map_err(|error| {
                let line =
                    line_of(&script, piece.offset + offset_of(piece.text, &error).unwrap_or(0));
                error.within(format_args!("{path}, line {line}")).relocate(None)
            })?;
        }
        Ok("SOURCE".into())
    }

    fn run_sourced(&mut self, text: &str) -> Result<()> {
        let prepared = self.prepare(text, Vec::new())?;
        let Some(statement) = &prepared.statement else { return Ok(()) };
        let mut portal = Portal::new(prepared.clone(), Vec::new(), Vec::new());
        let mut run = Run::new(self.session, self.client, Vec::new());
        run.depth = self.depth + 1;
        let completion = run.execute_and_commit(statement, &mut portal);
        run.conclude(text, completion).map(drop)
    }

    pub fn shell(&mut self, command: &str) -> Result<Outcome> {
        self.check_script("!command", "In psql, use \\!.")?;
        let output =
            process::Command::new("sh").arg("-c").arg(command).stderr(Stdio::inherit()).output()?;
        let mut rows =
            Rows::of_lines("output", raw_bytes::decode(&output.stdout).lines().map(str::to_owned))?;
        self.client.start_rows(&self.session.shape(rows.columns.clone(), Vec::new()))?;
        self.drain(&mut rows, None, |run, batch| run.client.send_rows(&batch))?;
        if !output.status.success() {
            bail!(ExternalRoutineException, "the command failed with {}", output.status);
        }
        Ok("SHELL".into())
    }
}

/// `${env:NAME}`, and the `${system:...}` properties that a Java process would have.
pub fn process_variable(space: &str, name: &str) -> Option<String> {
    let text = |path: std::path::PathBuf| path.to_string_lossy().into_owned();
    match (space, name) {
        ("env", _) => std::env::var(name).ok(),
        ("system", "user.name") => std::env::var("USER").ok(),
        ("system", "user.home") => std::env::home_dir().map(text),
        ("system", "user.dir") => std::env::current_dir().ok().map(text),
        ("system", "java.io.tmpdir") => Some(text(std::env::temp_dir())),
        _ => None,
    }
}

/// The byte of `text` that an error points at.
pub fn offset_of(text: &str, error: &Error) -> Option<usize> {
    error.location().map(|Location { line, column }| offset_at(text, line, column))
}

pub(super) fn offset_at(text: &str, line: u64, column: u64) -> usize {
    let start: usize = text.split_inclusive('\n').take(line as usize - 1).map(str::len).sum();
    let within = text[start..].char_indices().nth((column as usize).saturating_sub(1));
    within.map_or(text.len(), |(at, _)| start + at)
}

/// Counts from 1.
pub fn line_of(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

/// Moves an error's location from the text that was parsed to the text that the client sent.
/// Between two variables there is no exact answer, and it points at the first.
pub(super) fn relocate(error: Error, sent: &str, parsed: Option<&str>) -> Error {
    let Some((parsed, offset)) =
        parsed.and_then(|parsed| Some((parsed, offset_of(parsed, &error)?)))
    else {
        return error;
    };
    let same_start =
        sent.bytes().zip(parsed.bytes()).take_while(|(left, right)| left == right).count();
    let offset = match (sent.find(parsed), sent.rfind(&parsed[offset..])) {
        (Some(start), _) => start + offset,
        (None, Some(found)) if offset >= same_start => found,
        _ => sent.floor_char_boundary(offset.min(same_start)),
    };
    error.relocate(Some(location_at(sent, offset)))
}

pub fn location_at(text: &str, offset: usize) -> Location {
    let column =
        text[..offset].chars().rev().take_while(|character| *character != '\n').count() + 1;
    Location { line: line_of(text, offset) as u64, column: column as u64 }
}
