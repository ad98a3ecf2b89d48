//! Connections between the processes of a cluster, on threads that no query keeps busy.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::Result as EngineResult;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tonic::transport::{Channel, Endpoint, Server};
use url::Url;

use super::Identity;
use super::protocol::lost;
use crate::error::Result;

/// How much of one stream may be on its way.
const STREAM_WINDOW: u32 = 2 << 20;
/// The most that HTTP/2 allows, so that streams that nobody reads yet hold up no other.
const CONNECTION_WINDOW: u32 = i32::MAX.cast_unsigned();
const FRAME_BYTES: u32 = 256 << 10;
/// A connection is pinged this often, and closed if the answer takes as long again.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// These threads may be the last to hold a deep plan, and dropping one recurses.
const STACK_BYTES: usize = 32 << 20;
/// A cancelled statement resets many streams at once.
const MOST_RESET_STREAMS: usize = 1 << 16;

/// The threads of a [`Network`]. Unlike a bare runtime, they can be dropped anywhere.
pub struct Threads(Option<Runtime>);

impl Threads {
    /// Returns once every connection is closed.
    pub fn stop(mut self) {
        drop(self.0.take());
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[derive(Clone)]
pub struct Network {
    pub runtime: Handle,
    identity: Identity,
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

impl Network {
    pub fn start(identity: Identity, threads: usize) -> Result<(Self, Threads)> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("network")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        let network =
            Self { runtime: runtime.handle().clone(), identity, channels: Arc::default() };
        Ok((network, Threads(Some(runtime))))
    }

    /// The one connection to a worker. It is made at first use, and again whenever it has broken.
    pub fn channel(&self, url: &Url) -> Result<Channel> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        let endpoint = Endpoint::from_shared(url.to_string())
            .and_then(|endpoint| {
                endpoint.tls_config(self.identity.trusted().identity(self.identity.proof()))
            })
            .map_err(|cause| lost(&cause))?
            .connect_timeout(PING_INTERVAL)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL);
        let _runtime = self.runtime.enter();
        Ok(channels.entry(url.clone()).or_insert(endpoint.connect_lazy()).clone())
    }

    pub fn server(&self) -> Result<Server> {
        Ok(Server::builder()
            .tls_config(self.identity.as_server())
            .map_err(|cause| lost(&cause))?
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // A statement holds a call open for each of its tasks and exchanges.
            .max_concurrent_streams(u32::MAX)
            .http2_max_pending_accept_reset_streams(Some(MOST_RESET_STREAMS))
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_INTERVAL)))
    }
}

#[async_trait]
impl ChannelResolver for Network {
    async fn get_worker_client_for_url(&self, url: &Url) -> EngineResult<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(BoxCloneSyncChannel::new(self.channel(url)?)))
    }
}

pub fn url_of(address: SocketAddr) -> Result<Url> {
    Url::parse(&format!("https://{address}")).map_err(|cause| lost(&cause))
}
