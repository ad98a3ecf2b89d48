//! skep on a Hadoop site. The tests that need real services are run by `tests/site/run`.

mod guards;
mod hadoop;
mod neighbours;
mod s3;
mod services;
mod store;
mod workers;

use std::process::{Command, Output};
use std::sync::Arc;

use self::services::{KEY, SECRET};
use crate::support::{Sandbox, Server, failure, stdout};

/// A warehouse, and how every process on it reaches the site.
#[derive(Clone)]
struct Site {
    sandbox: Arc<Sandbox>,
    flags: Vec<String>,
    environment: Vec<(&'static str, String)>,
}

impl Site {
    /// S3 is always given a key and a loopback port, so that nothing looks for either elsewhere.
    fn new(s3_port: Option<u16>) -> Self {
        let mut environment =
            vec![("SKEP_RETRY_SECONDS", "0".to_owned()), ("NO_PROXY", "*".to_owned())];
        if let Some(port) = s3_port {
            environment.push(("AWS_ENDPOINT_URL_S3", format!("http://127.0.0.1:{port}")));
            environment.push(("AWS_ACCESS_KEY_ID", KEY.to_owned()));
            environment.push(("AWS_SECRET_ACCESS_KEY", SECRET.to_owned()));
        }
        Self { sandbox: Arc::new(Sandbox::new()), flags: Vec::new(), environment }
    }

    /// The same site from a warehouse directory of its own.
    fn elsewhere(&self) -> Self {
        Self { sandbox: Arc::new(Sandbox::new()), ..self.clone() }
    }

    fn with(&self, variable: &'static str, value: &str) -> Self {
        let mut site = self.clone();
        site.environment.push((variable, value.to_owned()));
        site
    }

    fn equip(&self, command: &mut Command) {
        command.env_remove("HADOOP_CONF_DIR").env_remove("HADOOP_HOME");
        command.args(&self.flags).envs(self.environment.iter().cloned());
    }

    fn command(&self, sql: &str) -> Command {
        let mut command = self.sandbox.skep();
        self.equip(command.args(["-S", "-e", sql]));
        command
    }

    fn run(&self, sql: &str) -> Output {
        self.command(sql).output().unwrap()
    }

    #[track_caller]
    fn script(&self, sql: &str) -> String {
        stdout(&self.run(sql))
    }

    #[track_caller]
    fn fails(&self, sql: &str, signs: &[&str]) -> String {
        let error = failure(&self.run(sql));
        assert!(signs.iter().all(|sign| error.contains(sign)), "{sql}: {error}");
        error
    }

    fn serve(&self, flags: &[&str]) -> Server {
        Server::start_in(Arc::clone(&self.sandbox), |command| self.equip(command.args(flags)))
    }
}
