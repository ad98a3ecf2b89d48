//! `skep demo`: a server on a small warehouse, and the funnel job run through a connection to it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use tracing::Level;

use super::remote::Remote;
use super::script::{Script, script_options};
use super::serve::{self, DEFAULT_ADDRESS, PASSWORD_VARIABLE, ServeArguments, Started};
use super::terminal::{Terminal, say};
use super::{environment, small_runtime, stop_signal};
use crate::bail;
use crate::error::Result;
use crate::users::FIRST_USER;

const HOUR: &str = "2011.11.01.21";

pub fn run(mut arguments: ServeArguments) -> Result<()> {
    let runtime = small_runtime()?;
    let stop = runtime.block_on(async { stop_signal() })?;
    let scratch = tempfile::Builder::new().prefix("skep-demo-").tempdir()?;
    arguments.engine.warehouse.get_or_insert_with(|| scratch.path().to_owned());
    // A PostgreSQL server may well have the usual port.
    arguments.listen.get_or_insert_with(|| {
        if TcpListener::bind(DEFAULT_ADDRESS).is_ok() { DEFAULT_ADDRESS } else { "127.0.0.1:0" }
            .to_owned()
    });
    let Started { server, service, log: _log } = serve::start(arguments, Level::WARN)?;

    if service.warehouse.has_metastore() {
        bail!(InvalidParameterValue, "skep demo makes tables of its own, so it takes no metastore");
    }

    let mut address = server.address()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    // The line that is printed says where the password is, and not what it is.
    let (password, whereabouts) = match environment(PASSWORD_VARIABLE) {
        Some(password) => (password, format!("\"${PASSWORD_VARIABLE}\"")),
        None => {
            let path = service.users.password_path().to_string_lossy().replace('\'', r"'\''");
            (service.users.generated_password()?, format!("$(cat '{path}')"))
        }
    };
    say(format_args!(
        "Cutting an hour of web logs down to the first row of each funnel step, in {}\n",
        service.warehouse.root().display()
    ));
    runtime.block_on(async {
        let job = tokio::task::spawn_blocking(move || run_job(address, &password, &whereabouts));
        let mut outcome = Ok(());
        let until_stopped = async {
            outcome = job.await.unwrap_or_else(|panic| Err(std::io::Error::other(panic).into()));
            if outcome.is_ok() {
                stop.await;
            }
        };
        server.serve(until_stopped).await.and(outcome)
    })
}

fn run_job(address: SocketAddr, password: &str, whereabouts: &str) -> Result<()> {
    let mut config = tokio_postgres::Config::new();
    config
        .hostaddr(address.ip())
        .host(address.ip().to_string())
        .port(address.port())
        .user(FIRST_USER)
        .password(password);
    let mut options = script_options(true);
    options.push(("hivevar:SRCTIME".to_owned(), HOUR.to_owned()));
    let mut terminal = Terminal::new(false);
    let script =
        Script { name: Some("demo.sql".to_owned()), text: include_str!("demo.sql").to_owned() };
    script.run(&mut Remote::connect(config, &options)?, &mut terminal)?;

    let psql = format!(
        "PGPASSWORD={whereabouts} psql -h {} -p {} -U {FIRST_USER} -d default",
        address.ip(),
        address.port()
    );
    for line in ["", "The server keeps running until Ctrl-C. Connect with:", "", &psql] {
        terminal.print_row([Some(line)])?;
    }
    terminal.settle()
}
