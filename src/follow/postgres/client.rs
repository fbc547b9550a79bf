//! A replication connection, up to the start of its stream. The libraries for this bring a second TLS provider.

use super::frames::{Frames, ServerError, broken, take_counted};
use crate::follow::log::Problem;
use crate::origin::{Login, PostgresServer};
use crate::socket::Socket;
use bytes::{Buf, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use std::io;
use std::time::Duration;
use tokio::io::{AsyncWriteExt, WriteHalf};

/// Longer than `lock_timeout`, so that the server names the cause.
const PATIENCE: Duration = Duration::from_secs(15);

const SETTINGS: [(&str, &str); 8] = [
    ("replication", "database"),
    // How long a paused follower keeps the slot from the next one.
    ("wal_sender_timeout", "4s"),
    // Making a slot waits for each open transaction that has written.
    ("lock_timeout", "10s"),
    // These decide the text form of values.
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
];

// The kinds of an Authentication message.
const LOGGED_IN: u32 = 0;
const CLEARTEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

pub struct Sender(WriteHalf<Box<dyn Socket>>);

impl Sender {
    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<(), Problem> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(broken)?;
        self.0.write_all(&message).await.map_err(broken)?;
        self.0.flush().await.map_err(broken)
    }
}

pub struct ReplicationClient {
    pub frames: Frames,
    pub sender: Sender,
}

impl ReplicationClient {
    pub async fn connect(server: &PostgresServer) -> Result<Self, Problem> {
        let failed = |cause: &str| Problem(format!("cannot connect for replication: {cause}"));
        let socket = tokio::time::timeout(PATIENCE, server.socket()).await.map_err(|_| failed("no answer"))?;
        let (reader, writer) = tokio::io::split(socket.map_err(|failure| failed(&failure.cause))?);
        let mut client = Self { frames: Frames::new(reader), sender: Sender(writer) };
        client.log_in(&server.login()).await.map_err(|problem| failed(&problem.0))?;
        Ok(client)
    }

    /// The server's identifier and timeline. A restore or a promotion changes them.
    pub async fn history(&mut self) -> Result<String, Problem> {
        match self.command("IDENTIFY_SYSTEM").await?.as_slice() {
            [system, timeline, ..] => Ok(format!("{system} {timeline}")),
            _ => Err(unexpected()),
        }
    }

    /// The values of its row, if it has one. A command that starts the stream returns once that has started.
    pub async fn command(&mut self, text: &str) -> Result<Vec<String>, Problem> {
        self.sender.send(|message| frontend::query(text, message)).await?;
        self.answer().await
    }

    async fn answer(&mut self) -> Result<Vec<String>, Problem> {
        let mut row = Vec::new();
        loop {
            match self.receive().await? {
                // ReadyForQuery and CopyBothResponse.
                (b'Z' | b'W', _) => return Ok(row),
                (b'D', body) => {
                    let mut values = body.get(2..).unwrap_or_default();
                    let values = std::iter::from_fn(|| take_counted(&mut values));
                    row = values.map(|value| String::from_utf8_lossy(value).into_owned()).collect();
                }
                _ => {}
            }
        }
    }

    async fn receive(&mut self) -> Result<(u8, Vec<u8>), Problem> {
        self.frames.wait(PATIENCE).await?;
        let frame = self.frames.buffered().ok_or_else(unexpected)?;
        match frame.tag {
            b'E' => Err(ServerError::parse(frame.body).problem()),
            tag => Ok((tag, frame.body.to_vec())),
        }
    }

    async fn log_in(&mut self, login: &Login) -> Result<(), Problem> {
        let mut parameters = SETTINGS.to_vec();
        parameters.push(("user", &login.user));
        parameters.push(("database", &login.database));
        parameters.push(("application_name", &login.application_name));
        if !login.options.is_empty() {
            parameters.push(("options", &login.options));
        }
        self.sender.send(|message| frontend::startup_message(parameters, message)).await?;
        let password = login.password.as_ref().map_or("", |password| password.expose()).as_bytes();
        loop {
            match self.login_request().await? {
                (LOGGED_IN, _) => return self.answer().await.map(drop),
                (CLEARTEXT, _) => self.sender.send(|message| frontend::password_message(password, message)).await?,
                (MD5, salt) => {
                    let hash = md5_hash(login.user.as_bytes(), password, salt.try_into().map_err(|_| unexpected())?);
                    self.sender.send(|message| frontend::password_message(hash.as_bytes(), message)).await?;
                }
                (SASL, _) => self.scram(password).await?,
                _ => return Err(Problem("the login method is not supported; use scram-sha-256 in pg_hba.conf".into())),
            }
        }
    }

    async fn scram(&mut self, password: &[u8]) -> Result<(), Problem> {
        let failed = |error: io::Error| Problem(format!("the SCRAM login failed: {error}"));
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        self.sender.send(|message| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), message)).await?;
        let (SASL_CONTINUE, challenge) = self.login_request().await? else { return Err(unexpected()) };
        scram.update(&challenge).map_err(failed)?;
        self.sender.send(|message| frontend::sasl_response(scram.message(), message)).await?;
        let (SASL_FINAL, proof) = self.login_request().await? else { return Err(unexpected()) };
        scram.finish(&proof).map_err(failed)
    }

    async fn login_request(&mut self) -> Result<(u32, Vec<u8>), Problem> {
        loop {
            if let (b'R', body) = self.receive().await? {
                let mut rest = body.as_slice();
                let kind = rest.try_get_u32().map_err(|_| unexpected())?;
                return Ok((kind, rest.to_vec()));
            }
        }
    }
}

pub fn unexpected() -> Problem {
    Problem("the server sent a message that does not fit the replication protocol".into())
}
