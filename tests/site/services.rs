//! Real services on loopback, each behind a relay that can stop at a chosen request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;

use memchr::memmem;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::stdout;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site/service");
pub const KEY: &str = "AKIASKEPTEST";
pub const SECRET: &str = "s3cr3t/of+the/test";

/// It is stopped when dropped.
pub struct Service {
    kind: &'static str,
    flags: Vec<String>,
    directory: tempfile::TempDir,
    pub port: u16,
    process: Mutex<Option<Child>>,
}

impl Service {
    pub fn start(kind: &'static str, flags: &[&str]) -> Arc<Self> {
        let service = Self {
            kind,
            flags: flags.iter().map(|flag| (*flag).to_owned()).collect(),
            directory: tempfile::tempdir().unwrap(),
            port: stdout(&Command::new(SCRIPT).arg("port").output().unwrap())
                .trim()
                .parse()
                .unwrap(),
            process: Mutex::default(),
        };
        service.resume();
        Arc::new(service)
    }

    /// Starts it on the same port and data, and waits until it is ready.
    pub fn resume(&self) {
        let mut process = Command::new(SCRIPT)
            .arg(self.kind)
            .arg(self.directory.path())
            .arg(self.port.to_string())
            .args(&self.flags)
            .envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut url = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        *self.process.lock() = Some(process);
        assert!(url.contains("://"), "{} did not start", self.kind);
    }

    pub fn stop(&self) {
        if let Some(mut process) = self.process.lock().take() {
            let _ = kill_process(Pid::from_child(&process), Signal::TERM);
            process.wait().unwrap();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Passes connections on to a service.
pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    trap: Option<Trap>,
    /// The start of everything that clients have sent.
    heard: Vec<Vec<u8>>,
    /// Methods that the service is made not to know.
    hidden: Vec<&'static str>,
}

struct Trap {
    signs: &'static [&'static str],
    passes: usize,
    /// Without one, the request arrives, its reply is lost, and the relay is cut.
    action: Option<Box<dyn FnOnce() -> bool + Send>>,
}

impl Relay {
    pub fn to(service: &Service) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let (state, port) = (Arc::clone(&relay.state), service.port);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                    let state = Arc::clone(&state);
                    thread::spawn(move || carry(&client, &server, &state));
                }
            }
        });
        relay
    }

    /// Lets `passes` requests that hold one of `signs` be, and loses the reply to the next.
    pub fn cut_at(&self, signs: &'static [&'static str], passes: usize) {
        self.state.lock().trap = Some(Trap { signs, passes, action: None });
    }

    /// The same, but runs `action` first, which says whether that request is to arrive.
    pub fn act_at(
        &self,
        signs: &'static [&'static str],
        passes: usize,
        action: impl FnOnce() -> bool + Send + 'static,
    ) {
        self.state.lock().trap = Some(Trap { signs, passes, action: Some(Box::new(action)) });
    }

    pub fn is_cut(&self) -> bool {
        self.state.lock().is_cut
    }

    pub fn mend(&self) {
        let mut state = self.state.lock();
        (state.is_cut, state.trap) = (false, None);
    }

    pub fn hide(&self, methods: &[&'static str]) {
        self.state.lock().hidden = methods.to_vec();
    }

    /// Runs `work`, and counts the requests that hold `sign`.
    pub fn count(&self, sign: &str, work: impl FnOnce()) -> usize {
        self.state.lock().heard.clear();
        work();
        self.state
            .lock()
            .heard
            .iter()
            .filter(|request| memmem::find(request, sign.as_bytes()).is_some())
            .count()
    }
}

fn carry(client: &TcpStream, server: &TcpStream, state: &Mutex<State>) {
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    thread::scope(|scope| {
        scope.spawn(|| {
            // A client hears of a cut only once the service has acted on its request.
            let mut reply = vec![0; 64 << 10];
            while let Ok(length @ 1..) = (&mut &*server).read(&mut reply) {
                if state.lock().is_cut || (&mut &*client).write_all(&reply[..length]).is_err() {
                    break;
                }
            }
            let _ = client.shutdown(Shutdown::Both);
        });
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = (&mut &*client).read(&mut buffer) {
            let (request, mut state) = (&mut buffer[..length], state.lock());
            if state.is_cut {
                break;
            }
            let head = request[..length.min(2048)].to_vec();
            let find = |sign: &str| memmem::find(&head, sign.as_bytes());
            state.hidden.iter().filter_map(|method| find(method)).for_each(|at| request[at] = b'X');
            let sprung = state.trap.take_if(|trap| {
                // HDFS's client may send several at once.
                let sought =
                    trap.signs.iter().map(|sign| memmem::find_iter(&head, sign).count()).sum();
                trap.passes.checked_sub(sought).map(|left| trap.passes = left).is_none()
            });
            state.heard.push(head);
            state.is_cut = sprung.as_ref().is_some_and(|trap| trap.action.is_none());
            drop(state);
            let arrives = sprung.and_then(|trap| trap.action).is_none_or(|action| action());
            if !arrives || (&mut &*server).write_all(request).is_err() {
                break;
            }
        }
        let _ = server.shutdown(Shutdown::Both);
    });
}
