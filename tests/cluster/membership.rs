//! Which workers a server takes, and whom a worker answers.

use std::sync::Arc;

use skep::cluster::{Description, Identity};
use skep::plan::{Engine, WorkerHost};
use tonic::transport::{ClientTlsConfig, Endpoint};

use super::{Cluster, ROWS};
use crate::support::{SECRET, Sandbox, Worker, failure, skep};

#[test]
fn nothing_starts_without_a_secret() {
    let sandbox = Sandbox::new();
    let refusal = |arguments: &[&str], secret| {
        let mut command = skep();
        command.current_dir(&sandbox.local).args(arguments).env("SKEP_CLUSTER_SECRET", secret);
        failure(&command.output().unwrap())
    };
    let serve = |workers| ["serve", "--listen", "127.0.0.1:0", "--workers", workers];
    assert!(refusal(&["worker", "--listen", "127.0.0.1:0"], "").contains("SKEP_CLUSTER_SECRET"));
    assert!(refusal(&serve("127.0.0.1"), "").contains("SKEP_CLUSTER_SECRET"));
    assert!(refusal(&serve("127.0.0.1"), SECRET).contains("HOST:PORT"));
    assert!(refusal(&["worker", "--listen", "0.0.0.0:0"], "short").contains("at least 16"));
}

#[test]
fn a_worker_with_another_secret_is_refused() {
    let stranger = Worker::start_at("127.0.0.1:0", |it| _ = it.env("SKEP_CLUSTER_SECRET", "other"));
    let cluster = Cluster::of(vec![stranger, Worker::start_with(&[])], "");
    assert_eq!(
        cluster.client.run("SELECT state, reason FROM pg_stat_workers ORDER BY state"),
        ["refused it has another SKEP_CLUSTER_SECRET", "up NULL"]
    );
    assert_eq!(cluster.client.run("SELECT count(*) FROM t"), [ROWS.to_string()]);
}

/// The caller without a key trusts the worker, so only the worker can have ended that call.
#[test]
fn a_worker_answers_only_over_tls_and_only_the_holder_of_the_secret() {
    let worker = Worker::start_with(&[]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let answers = |scheme: &str, tls: Option<ClientTlsConfig>| {
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", worker.address)).unwrap();
        if let Some(tls) = tls {
            endpoint = endpoint.tls_config(tls).unwrap();
        }
        runtime.block_on(async {
            let request = http::Request::post("/nothing").body(tonic::body::Body::empty()).unwrap();
            tower::ServiceExt::oneshot(endpoint.connect_lazy(), request).await.is_ok()
        })
    };
    let (own, other) = (Identity::of(SECRET).unwrap(), Identity::of("other").unwrap());
    assert!(answers("https", Some(own.trusted().identity(own.proof()))));
    assert!(!answers("https", Some(own.trusted().identity(other.proof()))));
    assert!(!answers("https", Some(own.trusted())));
    assert!(!answers("http", None));
}

/// Builds from different sources can have the same package version.
#[test]
fn a_worker_of_another_build_is_refused() {
    let package = env!("CARGO_PKG_VERSION");
    for version in ["0.0.1", package, &format!("{package}+00000000")] {
        assert_refused(version);
    }
}

fn assert_refused(version: &str) {
    let (sandbox, runtime) = (Sandbox::new(), tokio::runtime::Runtime::new().unwrap());
    let engine = Engine::new(1, 1 << 30, sandbox.local.clone()).unwrap();
    let old = skep::cluster::Worker::start(
        "127.0.0.1:0",
        Identity::of(SECRET).unwrap(),
        Description {
            version: version.to_owned(),
            architecture: std::env::consts::ARCH.to_owned(),
            threads: 1,
            ..Description::default()
        },
        WorkerHost { engine, allows_transform: false },
        runtime.handle().clone(),
    );
    let old = old.unwrap();
    let server = crate::support::Server::start_in(Arc::new(sandbox), |command| {
        command.args(["--workers", &old.address.to_string()]).env("SKEP_CLUSTER_SECRET", SECRET);
    });
    let worker = server.connect().run("SELECT state, version, reason FROM pg_stat_workers");
    let start = format!("refused {version} it is version {version}, not ");
    assert!(worker[0].starts_with(&start), "{worker:?}");
}

#[test]
fn workers_leave_and_join_while_the_server_runs() {
    let mut cluster = Cluster::start();
    let (sql, address) = ("SELECT count(DISTINCT k) FROM t", cluster.workers[2].address.clone());
    assert!(cluster.workers[2].server.stop().success());
    assert_eq!(cluster.client.run(sql), ["1000"]);
    cluster.await_state(&address, "down");
    assert!(cluster.explain(sql).contains("on 2 workers"));

    cluster.workers[2] = Worker::start_at(&address, |_| {});
    cluster.await_state(&address, "up");
    assert!(cluster.explain(sql).contains("on 3 workers"));
    assert_eq!(cluster.client.run(sql), ["1000"]);
}

#[test]
fn a_worker_under_two_names_counts_once() {
    let mut workers = vec![Worker::start_with(&[])];
    let port = workers[0].server.port;
    workers[0].address = format!("localhost:{port},127.0.0.1:{port}");
    let cluster = Cluster::of(workers, "");
    assert!(cluster.explain("SELECT count(*) FROM t").contains("on 1 worker"));
    assert_eq!(cluster.client.run("SELECT count(*) FROM t"), [ROWS.to_string()]);
}
