//! A client that sends whatever bytes a test gives it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};

use super::{PASSWORD, Server};

pub struct Raw {
    pub socket: TcpStream,
    /// The process id and the secret, as a cancel request repeats them.
    key: Vec<u8>,
}

#[derive(Debug)]
pub struct Reply {
    pub kind: char,
    pub body: Vec<u8>,
}

impl Reply {
    /// A field of an error, such as `C` for its SQLSTATE.
    pub fn field(&self, code: u8) -> Option<String> {
        let field = self.body.split(|byte| *byte == 0).find(|field| field.first() == Some(&code));
        field.map(|field| String::from_utf8_lossy(&field[1..]).into_owned())
    }

    /// The values of a DataRow.
    pub fn values(&self) -> Vec<Option<&[u8]>> {
        let mut rest = &self.body[2..];
        let next = || {
            let length = i32::from_be_bytes(rest.split_off(..4)?.try_into().unwrap());
            Some(usize::try_from(length).ok().and_then(|length| rest.split_off(..length)))
        };
        std::iter::from_fn(next).collect()
    }

    /// The type, with what matters most of the body.
    fn summary(&self) -> String {
        let text =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').replace('\0', "=");
        match self.kind {
            'E' | 'N' => format!("{}({})", self.kind, self.field(b'C').unwrap()),
            'C' | 'Z' | 'S' => format!("{}({})", self.kind, text(&self.body)),
            'D' => format!(
                "D({})",
                self.values()
                    .into_iter()
                    .map(|value| value.map_or("NULL".to_owned(), text))
                    .collect::<Vec<_>>()
                    .join(",")
            ),
            kind => kind.to_string(),
        }
    }
}

impl Raw {
    pub fn open(server: &Server) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self { socket, key: Vec::new() }
    }

    pub fn log_in(server: &Server) -> Self {
        let mut raw = Self::open(server);
        raw.start(&[&[0, 3, 0, 0], b"user\0skep\0\0"]);
        raw.receive().unwrap();
        let mut scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported());
        raw.send(
            'p',
            &[b"SCRAM-SHA-256\0", &(scram.message().len() as u32).to_be_bytes(), scram.message()],
        );
        scram.update(&raw.receive().unwrap().body[4..]).unwrap();
        raw.send('p', &[scram.message()]);
        raw.key = raw.replies().into_iter().find(|reply| reply.kind == 'K').unwrap().body;
        raw
    }

    /// Sends a message that has no type.
    pub fn start(&mut self, parts: &[&[u8]]) {
        self.write(&[], parts);
    }

    pub fn send(&mut self, kind: char, parts: &[&[u8]]) -> &mut Self {
        self.write(&[kind as u8], parts);
        self
    }

    /// A server that has closed the connection shows in the next reply.
    fn write(&mut self, kind: &[u8], parts: &[&[u8]]) {
        let body = parts.concat();
        let _ =
            self.socket.write_all(&[kind, &(body.len() as u32 + 4).to_be_bytes(), &body].concat());
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        self.send('Q', &[sql.as_bytes(), b"\0"])
    }

    pub fn parse(&mut self, name: &str, sql: &str, oids: &[u32]) -> &mut Self {
        let types: Vec<u8> = oids.iter().flat_map(|oid| oid.to_be_bytes()).collect();
        self.send(
            'P',
            &[
                name.as_bytes(),
                b"\0",
                sql.as_bytes(),
                b"\0",
                &(oids.len() as u16).to_be_bytes(),
                &types,
            ],
        )
    }

    /// With text values and a text result.
    pub fn bind(&mut self, portal: &str, statement: &str, values: &[&str]) -> &mut Self {
        self.bind_as(
            portal,
            statement,
            &values.iter().map(|value| value.as_bytes()).collect::<Vec<_>>(),
            [0, 0],
        )
    }

    /// `formats` is that of the values, then that of the result.
    pub fn bind_as(
        &mut self,
        portal: &str,
        statement: &str,
        values: &[&[u8]],
        formats: [u8; 2],
    ) -> &mut Self {
        let sized: Vec<u8> = values
            .iter()
            .flat_map(|value| [&(value.len() as u32).to_be_bytes(), *value].concat())
            .collect();
        let names = format!("{portal}\0{statement}\0");
        self.send(
            'B',
            &[
                names.as_bytes(),
                &[0, 1, 0, formats[0]],
                &(values.len() as u16).to_be_bytes(),
                &sized,
                &[0, 1, 0, formats[1]],
            ],
        )
    }

    pub fn execute(&mut self, portal: &str, limit: i32) -> &mut Self {
        self.send('E', &[portal.as_bytes(), b"\0", &limit.to_be_bytes()])
    }

    pub fn sync(&mut self) -> &mut Self {
        self.send('S', &[])
    }

    /// Asks, on another connection, for this one's statement to be cancelled.
    pub fn cancel(&self, server: &Server) {
        let mut other = Self::open(server);
        other.start(&[&80_877_102_u32.to_be_bytes(), &self.key]);
        assert!(other.receive().is_none());
    }

    /// `None` once the server has closed the connection.
    pub fn receive(&mut self) -> Option<Reply> {
        let mut head = [0; 5];
        match self.socket.read_exact(&mut head) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                panic!("the server is silent")
            }
            read => read.ok()?,
        }
        let mut body = vec![0; u32::from_be_bytes(head[1..].try_into().unwrap()) as usize - 4];
        self.socket.read_exact(&mut body).ok()?;
        Some(Reply { kind: head[0].into(), body })
    }

    /// Up to ReadyForQuery, or the end of the connection.
    pub fn replies(&mut self) -> Vec<Reply> {
        let mut replies: Vec<Reply> = Vec::new();
        while replies.last().is_none_or(|last| last.kind != 'Z') {
            let Some(reply) = self.receive() else { break };
            replies.push(reply);
        }
        replies
    }

    /// Such as `T D(1) C(SELECT 1) Z(I)`.
    pub fn transcript(&mut self) -> String {
        self.replies().iter().map(Reply::summary).collect::<Vec<_>>().join(" ")
    }
}
