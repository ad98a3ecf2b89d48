//! Starts `skep`, and talks to it.

mod client;
mod raw;
mod server;
mod worker;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use self::client::Client;
pub use self::raw::Raw;
pub use self::server::{PASSWORD, Server};
pub use self::worker::{SECRET, Worker};

/// The binary under test, which `SKEP_BIN` can name.
pub fn skep() -> Command {
    let mut command = Command::new(
        std::env::var("SKEP_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_skep").to_owned()),
    );
    command.env("TZ", "UTC").env_remove("SKEP_PASSWORD").env_remove("PGPASSWORD");
    command
}

/// A temporary directory with `warehouse/`, `local/` for files, and room for others.
pub struct Sandbox {
    _directory: tempfile::TempDir,
    pub root: PathBuf,
    pub warehouse: PathBuf,
    /// Where `skep` runs, and what `--allow-local-files` allows.
    pub local: PathBuf,
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("local")).unwrap();
        Self {
            _directory: directory,
            warehouse: root.join("warehouse"),
            local: root.join("local"),
            root,
        }
    }

    /// `skep --warehouse ...`.
    pub fn skep(&self) -> Command {
        let mut command = skep();
        command.current_dir(&self.local).arg("--warehouse").arg(&self.warehouse);
        command
    }

    /// Runs a script that must succeed, and returns its stdout.
    #[track_caller]
    pub fn script(&self, sql: &str) -> String {
        stdout(&self.skep().args(["-e", sql]).output().unwrap())
    }

    /// Runs a script that must fail, and returns its stderr.
    #[track_caller]
    pub fn failing_script(&self, sql: &str) -> String {
        failure(&self.skep().args(["-S", "-e", sql]).output().unwrap())
    }
}

#[track_caller]
pub fn stdout(output: &Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[track_caller]
pub fn failure(output: &Output) -> String {
    assert!(!output.status.success(), "succeeded: {}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Writes a file, and makes the directories above it.
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path, contents).unwrap();
}

/// The files under a directory, by their paths from it, sorted.
pub fn files(directory: impl AsRef<Path>) -> Vec<String> {
    let directory = directory.as_ref();
    let all = glob::glob(&format!("{}/**/*", glob::Pattern::escape(directory.to_str().unwrap())))
        .unwrap();
    let files = all.flatten().filter(|path| path.is_file());
    files.map(|path| path.strip_prefix(directory).unwrap().to_str().unwrap().to_owned()).collect()
}

/// Waits for something that another thread or process will bring about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A query of `n` rows, 0 to `n` - 1 in column `n`, that reads no table.
pub fn numbers(count: usize) -> String {
    format!(
        "SELECT n FROM (SELECT posexplode(split(space({}), ' ')) AS (n, blank)) numbers",
        count - 1
    )
}

/// A query that computes for hours, and sends nothing meanwhile.
pub fn endless() -> String {
    let side = numbers(10_000);
    format!("SELECT sum(hash(a.n, b.n, c.n)) FROM ({side}) a, ({side}) b, ({side}) c")
}

/// A query whose rows would take hours to send.
pub fn torrent() -> String {
    let side = numbers(10_000);
    format!("SELECT a.n, b.n, c.n FROM ({side}) a, ({side}) b, ({side}) c")
}
