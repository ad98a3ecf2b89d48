//! The coordinator's view of its workers. Their names are looked up, and each is asked how it is,
//! every second.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::network::{Network, Threads, url_of};
use super::protocol::{DESCRIBE, call, from_status};
use super::{Description, Identity, VERSION};
use crate::error::{Error, Result};
use crate::{bail, error};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub(super) roster: Arc<Roster>,
    /// Which worker comes first in the next statement, and so runs its single tasks.
    turn: AtomicUsize,
    _threads: Threads,
}

pub(super) struct Roster {
    pub network: Network,
    /// How long a worker may be silent.
    pub patience: Duration,
    /// What each name last resolved to.
    names: Mutex<BTreeMap<String, Vec<SocketAddr>>>,
    members: Mutex<BTreeMap<SocketAddr, Member>>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub address: SocketAddr,
    pub state: State,
    /// Its last answer, if it has given one.
    pub description: Option<Description>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Up,
    /// It finishes its statements, and takes no more.
    Leaving,
    Down(String),
    Refused(String),
}

impl State {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Leaving => "leaving",
            Self::Down(_) => "down",
            Self::Refused(_) => "refused",
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Down(reason) | Self::Refused(reason) => Some(reason),
            Self::Up | Self::Leaving => None,
        }
    }

    fn of(answer: &Result<Description>) -> Self {
        let architecture = std::env::consts::ARCH;
        match answer {
            Err(error) if error.message().contains("certificate") => {
                Self::Refused("it has another SKEP_CLUSTER_SECRET".to_owned())
            }
            Err(error) => Self::Down(error.message().to_owned()),
            Ok(it) if it.version != VERSION => {
                Self::Refused(format!("it is version {}, not {VERSION}", it.version))
            }
            Ok(it) if it.architecture != architecture => {
                Self::Refused(format!("it runs on {}, not {architecture}", it.architecture))
            }
            Ok(it) if it.is_leaving => Self::Leaving,
            Ok(_) => Self::Up,
        }
    }
}

impl Cluster {
    /// Returns once every worker has been asked. None need be up.
    pub fn join(names: Vec<String>, identity: Identity, patience: Duration) -> Result<Arc<Self>> {
        for name in &names {
            if name.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err()) {
                bail!(InvalidParameterValue, "the worker \"{name}\" is not of the form HOST:PORT");
            }
        }
        let (network, threads) = Network::start(identity, 1)?;
        let runtime = network.runtime.clone();
        let names = Mutex::new(names.into_iter().map(|name| (name, Vec::new())).collect());
        let roster = Arc::new(Roster { network, patience, names, members: Mutex::default() });
        runtime.block_on(Arc::clone(&roster).refresh());
        for (name, _) in roster.names.lock().iter().filter(|(_, found)| found.is_empty()) {
            tracing::warn!("the worker name {name} does not resolve yet");
        }
        let watched = Arc::clone(&roster);
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                // A silent worker must not delay the news of the others.
                tokio::spawn(Arc::clone(&watched).refresh());
            }
        });
        Ok(Arc::new(Self { roster, turn: AtomicUsize::new(0), _threads: threads }))
    }

    pub fn members(&self) -> Vec<Member> {
        self.roster.members.lock().values().cloned().collect()
    }

    /// The workers for one statement.
    pub fn crew(&self) -> Vec<(SocketAddr, Description)> {
        let up = self.members().into_iter().filter(|member| member.state == State::Up);
        let mut crew = up
            .filter_map(|member| Some((member.address, member.description?)))
            .unique_by(|(_, description)| description.instance)
            .collect_vec();
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % crew.len().max(1);
        crew.rotate_left(first);
        crew
    }

    /// Asks the workers that seem to be up whether they are, after a statement has lost one.
    pub async fn recheck(&self) {
        let (roster, crew) = (Arc::clone(&self.roster), self.crew());
        let checks = async move {
            join_all(crew.iter().map(|(address, _)| roster.check(*address))).await;
        };
        // It fails only as the server stops.
        let _ = self.roster.network.runtime.spawn(checks).await;
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cluster")
    }
}

impl Roster {
    async fn refresh(self: Arc<Self>) {
        let names = self.names.lock().keys().cloned().collect_vec();
        join_all(names.into_iter().map(|name| self.resolve(name))).await;
        let addresses = self.names.lock().values().flatten().copied().unique().collect_vec();
        self.members.lock().retain(|address, _| addresses.contains(address));
        join_all(addresses.into_iter().map(|address| self.check(address))).await;
    }

    /// While the name service fails, a name keeps its addresses.
    async fn resolve(&self, name: String) {
        if let Ok(Ok(found)) = timeout(self.patience, tokio::net::lookup_host(name.clone())).await {
            self.names.lock().insert(name, found.collect());
        }
    }

    async fn check(&self, address: SocketAddr) {
        let describe = async {
            let channel = self.network.channel(&url_of(address)?)?;
            let mut answers = call(channel, DESCRIBE, futures::stream::iter([()])).await?;
            answers.message().await.map_err(from_status)?.ok_or_else(|| self.silence())
        };
        self.record(address, self.in_time(describe).await);
    }

    /// Waits for a worker, but not for ever.
    pub async fn in_time<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.patience, answer).await.map_err(|_| self.silence())?
    }

    fn silence(&self) -> Error {
        error!(SystemError, "no answer in {:?}", self.patience)
    }

    pub fn record(&self, address: SocketAddr, answer: Result<Description>) {
        let (state, mut members) = (State::of(&answer), self.members.lock());
        let known = members.remove(&address);
        if known.as_ref().is_none_or(|known| known.state.name() != state.name()) {
            match state.reason() {
                Some(reason) => tracing::warn!("worker {address} is {}: {reason}", state.name()),
                None => tracing::info!("worker {address} is {}", state.name()),
            }
        }
        let description = answer.ok().or_else(|| known?.description);
        members.insert(address, Member { address, state, description });
    }
}
