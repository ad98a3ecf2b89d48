//! A running `skep serve`.

use std::fs::{self, File};
use std::ops::Deref;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};

use super::{Client, Sandbox, eventually, skep};

pub const PASSWORD: &str = "correct horse";

/// It is killed when dropped.
pub struct Server {
    pub sandbox: Arc<Sandbox>,
    pub process: Child,
    pub port: u16,
    log: tempfile::NamedTempFile,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_in(Arc::new(Sandbox::new()), |command| _ = command.args(arguments))
    }

    /// `adjust` may add flags or change the environment.
    pub fn start_in(sandbox: Arc<Sandbox>, adjust: impl FnOnce(&mut Command)) -> Self {
        Self::start_on("127.0.0.1", sandbox, adjust)
    }

    pub fn start_on(host: &str, sandbox: Arc<Sandbox>, adjust: impl FnOnce(&mut Command)) -> Self {
        let mut command = skep();
        command
            .arg("serve")
            .arg("--warehouse")
            .arg(&sandbox.warehouse)
            .arg("--allow-local-files")
            .arg(&sandbox.local);
        command
            .args(["--listen", &format!("{host}:0")])
            .env("SKEP_PASSWORD", PASSWORD)
            .current_dir(&sandbox.local);
        adjust(&mut command);
        Self::launch(sandbox, command)
    }

    /// Starts a server or a worker, and waits until it listens.
    pub(super) fn launch(sandbox: Arc<Sandbox>, mut command: Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command.stderr(File::create(log.path()).unwrap());
        let mut server = Self { sandbox, process: command.spawn().unwrap(), port: 0, log };
        server.port = server.logged_port("listening on ");
        server
    }

    /// Waits for the log to show an address, or just its port, after `prefix`.
    pub fn logged_port(&mut self, prefix: &str) -> u16 {
        eventually("the server listens", || {
            assert!(self.process.try_wait().unwrap().is_none(), "the server ended: {}", self.log());
            self.log().split_once(prefix).is_some_and(|(_, rest)| rest.contains('\n'))
        });
        let log = self.log();
        let address =
            log.split_once(prefix).unwrap().1.split([' ', '/', '"', '\n']).next().unwrap();
        address.rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// How to log in as the first user.
    pub fn config(&self) -> tokio_postgres::Config {
        let mut config = tokio_postgres::Config::new();
        config.host("127.0.0.1").port(self.port).user("skep").password(PASSWORD).dbname("default");
        config
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.config()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Sends SIGTERM, and waits.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.process.wait().unwrap()
    }
}

impl Deref for Server {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
