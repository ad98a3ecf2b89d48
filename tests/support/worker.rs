//! A running `skep worker`.

use std::process::Command;
use std::sync::Arc;

use itertools::Itertools;

use super::{Sandbox, Server, skep};

pub const SECRET: &str = "a secret of the tests' own";

/// It runs in a directory of its own, and is killed when dropped.
pub struct Worker {
    pub server: Server,
    pub address: String,
}

impl Worker {
    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_at("127.0.0.1:0", |command| _ = command.args(arguments))
    }

    /// `adjust` may add flags or change the environment.
    pub fn start_at(address: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let (sandbox, mut command) = (Arc::new(Sandbox::new()), skep());
        command.args(["worker", "--listen", address]).env("TMPDIR", &sandbox.local);
        adjust(command.env("SKEP_CLUSTER_SECRET", SECRET));
        let server = Server::launch(sandbox, command);
        Self { address: format!("127.0.0.1:{}", server.port), server }
    }

    /// Three that allow TRANSFORM, with unlike numbers of threads.
    pub fn trio() -> Vec<Self> {
        let start = |threads| Self::start_with(&["--allow-transform", "--threads", threads]);
        ["1", "2", "1"].map(start).into()
    }

    /// Gives `workers`, if there are any, to the server that `command` starts.
    pub fn employ(workers: &[Self], command: &mut Command) {
        if !workers.is_empty() {
            let addresses = workers.iter().map(|worker| &worker.address).join(",");
            command.args(["--workers", &addresses]).env("SKEP_CLUSTER_SECRET", SECRET);
        }
    }
}
