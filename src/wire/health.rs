//! `GET /metrics` for Prometheus, and `GET /health`.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::error::Result;
use crate::session::Service;
use crate::storage::TRAFFIC;

const MAX_REQUEST_BYTES: u64 = 8192;
const MAX_REQUESTS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn serve(listener: std::net::TcpListener, service: Arc<Service>) -> Result<JoinHandle<()>> {
    tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
    let listener = TcpListener::from_std(listener)?;
    Ok(tokio::spawn(async move {
        let mut requests = JoinSet::new();
        loop {
            while requests.try_join_next().is_some() {}
            match listener.accept().await {
                Ok((socket, _)) if requests.len() < MAX_REQUESTS => {
                    requests
                        .spawn(tokio::time::timeout(TIMEOUT, answer(socket, Arc::clone(&service))));
                }
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }))
}

async fn answer(mut socket: TcpStream, service: Arc<Service>) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).nth(1) {
        Some("/metrics") => ("200 OK", metrics(&service)),
        // A metastore may take long to answer.
        Some("/health") => {
            match tokio::task::spawn_blocking(move || service.warehouse.check_health()).await? {
                Ok(()) => ("200 OK", "ok\n".to_owned()),
                Err(_) => ("503 Service Unavailable", "the catalog cannot be read\n".to_owned()),
            }
        }
        _ => ("404 Not Found", "try /metrics or /health\n".to_owned()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
}

fn metrics(service: &Service) -> String {
    let (totals, backends) = (&service.metrics, service.registry.all());
    let total = |counter: &AtomicU64| counter.load(Ordering::Relaxed) as f64;
    let running = backends.iter().filter(|backend| backend.status().is_active).count();
    let all = [
        ("connections", "Open sessions.", backends.len() as f64),
        ("running_statements", "Sessions that are running a statement.", running as f64),
        ("statements_total", "Statements run.", total(&totals.statements)),
        ("statement_failures_total", "Statements that failed.", total(&totals.failures)),
        ("statement_seconds_total", "Time spent in statements.", total(&totals.microseconds) / 1e6),
        (
            "read_bytes_total",
            "Bytes of data files that finished queries read.",
            total(&totals.bytes_read),
        ),
        ("storage_requests_total", "Requests to HDFS and S3.", total(&TRAFFIC.requests)),
        ("storage_read_bytes_total", "Bytes read from HDFS and S3.", total(&TRAFFIC.bytes_read)),
        (
            "storage_written_bytes_total",
            "Bytes sent to HDFS and S3.",
            total(&TRAFFIC.bytes_written),
        ),
        ("sent_rows_total", "Rows sent to clients.", total(&totals.rows_sent)),
    ];
    all.into_iter().fold(String::new(), |mut text, (name, help, value)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(
            text,
            "# HELP skep_{name} {help}\n# TYPE skep_{name} {kind}\nskep_{name} {value}"
        );
        text
    })
}
