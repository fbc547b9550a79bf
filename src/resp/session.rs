//! One connection: its commands in order, its token and its transaction.

use super::client::RespClient;
use super::command::{Command, Refusal};
use super::input::{Cursor, Input};
use super::output::Output;
use super::pipeline::{Pipeline, start_trace};
use super::wire::Wire;
use crate::engine::Accepts;
use crate::error::Error;
use crate::inbound::{Activity, Connection, Invalidation, Peer, invalidate};
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

const MAX_QUEUED: usize = 10_000;

pub struct RespSession {
    client: RespClient,
    activity: Arc<Activity>,
    accepts: Accepts,
    transaction: Transaction,
}

enum Transaction {
    None,
    /// Since MULTI. After a refused command, none is run.
    Queuing {
        commands: usize,
        is_refused: bool,
    },
    /// The commands are being read again, up to their EXEC.
    Running,
}

impl RespSession {
    pub fn new(peer: Peer, accepts: Accepts, connection: Connection) -> Self {
        let (activity, identity) = (connection.activity.clone(), peer.auth.identify_token(None).ok());
        if identity.is_some() {
            // A pool may open connections long before it uses them.
            activity.note_greeting();
        }
        let client = RespClient { peer, identity, output: Output::default(), wire: Wire::new(connection) };
        Self { client, activity, accepts, transaction: Transaction::None }
    }

    pub async fn run(mut self) -> io::Result<()> {
        let mut input = Input::default();
        loop {
            let RespClient { peer, identity, wire, output } = &mut self.client;
            match input.receive(wire, &peer.account, identity.is_some()).await {
                Ok(true) => self.activity.note_call(),
                Ok(false) => break,
                Err(error) => {
                    output.error(error);
                    break;
                }
            }
            let (bytes, cursor) = input.parts();
            if self.answer(bytes, cursor).await?.is_break() {
                break;
            }
            self.client.send().await?;
        }
        drop(input);
        self.client.send().await?;
        self.client.wire.close().await
    }

    /// Answers every whole command. It breaks if the connection is to end.
    async fn answer(&mut self, bytes: &[u8], cursor: &mut Cursor) -> io::Result<ControlFlow<()>> {
        let (mut words, mut pipeline) = (Vec::new(), Pipeline::with_room_for(bytes.len()));
        let ended = loop {
            match cursor.next_command(bytes, &mut words) {
                Ok(true) => {}
                ended => break ended,
            }
            let Some((name, arguments)) = words.split_first() else { continue };
            let command = Command::of(name, arguments);
            let is_served = self.client.identity.is_some() && !matches!(self.transaction, Transaction::Queuing { .. });
            match command {
                Ok(Command::Read(read, keys)) if is_served => {
                    if !pipeline.takes_read(keys.len()) {
                        Box::pin(pipeline.run(&mut self.client)).await?;
                    }
                    pipeline.add_read(read, keys, self.accepts);
                }
                Ok(Command::Delete(keys)) if is_served => {
                    if !pipeline.takes_delete(keys.len()) {
                        Box::pin(pipeline.run(&mut self.client)).await?;
                    }
                    pipeline.add_delete(keys);
                }
                other => {
                    pipeline.run(&mut self.client).await?;
                    if Box::pin(self.run_alone(other, cursor)).await?.is_break() {
                        return Ok(Break(()));
                    }
                }
            }
            if !self.client.has_room_for(0) {
                self.client.send().await?;
            }
        };
        pipeline.run(&mut self.client).await?;
        if let Err(error) = ended {
            self.client.output.error(error);
            return Ok(Break(()));
        }
        Ok(Continue(()))
    }

    async fn run_alone(
        &mut self,
        command: Result<Command<'_, '_>, Refusal>,
        cursor: &mut Cursor,
    ) -> io::Result<ControlFlow<()>> {
        let (output, has_token) = (&mut self.client.output, self.client.identity.is_some());
        match (command, &mut self.transaction) {
            (Ok(Command::Http), _) => return Ok(Break(())),
            (Ok(Command::Quit), _) => {
                output.status("OK");
                return Ok(Break(()));
            }
            (command, Transaction::Queuing { .. }) => self.queue(command, cursor),
            (Ok(Command::Auth(token)), _) => {
                if self.log_in(Some(token)) {
                    self.client.output.status("OK");
                }
            }
            (Ok(Command::Hello { is_resp3, token }), _) => {
                if self.log_in(token) {
                    let output = &mut self.client.output;
                    output.is_resp3 = is_resp3.unwrap_or(output.is_resp3);
                    output.hello();
                }
            }
            _ if !has_token => output.error(Error::Unauthenticated),
            (Err(refusal), _) => output.refusal(refusal),
            (Ok(Command::Fixed(reply)), _) => output.fixed(reply),
            (Ok(Command::Flush(name)), _) => self.invalidate("CACHEGATE.FLUSH", name, Invalidation::Namespace).await?,
            (Ok(Command::Sync(name)), _) => self.invalidate("CACHEGATE.SYNC", name, Invalidation::Sync).await?,
            (Ok(Command::Multi), transaction) => {
                *transaction = Transaction::Queuing { commands: 0, is_refused: false };
                cursor.mark();
                output.status("OK");
            }
            (Ok(Command::Exec), transaction @ Transaction::Running) => *transaction = Transaction::None,
            (Ok(Command::Exec | Command::Discard), _) => {
                output.refusal(Refusal::Said("ERR MALFORMED_REQUEST no MULTI came before"))
            }
            (Ok(Command::Read(..) | Command::Delete(_)), _) => unreachable!("a pipeline takes these"),
        }
        Ok(Continue(()))
    }

    fn queue(&mut self, command: Result<Command, Refusal>, cursor: &mut Cursor) {
        let output = &mut self.client.output;
        let Transaction::Queuing { commands, is_refused } = &mut self.transaction else { return };
        let refusal = match command {
            Ok(Command::Exec) if !*is_refused => {
                output.array(*commands);
                cursor.return_to_mark();
                self.transaction = Transaction::Running;
                return;
            }
            Ok(ending @ (Command::Exec | Command::Discard)) => {
                match ending {
                    Command::Exec => {
                        output.refusal(Refusal::Said("EXECABORT a command of the transaction was refused"))
                    }
                    _ => output.status("OK"),
                }
                cursor.unmark();
                self.transaction = Transaction::None;
                return;
            }
            Ok(Command::Multi) => Refusal::Said("ERR MALFORMED_REQUEST MULTI cannot be nested"),
            Ok(_) if *commands == MAX_QUEUED => Refusal::Said("ERR TOO_MANY_KEYS a MULTI holds up to 10,000 commands"),
            Ok(_) => {
                *commands += 1;
                return output.status("QUEUED");
            }
            Err(refusal) => refusal,
        };
        *is_refused = true;
        cursor.unmark();
        output.refusal(refusal);
    }

    /// Writes the error if it fails. Without a token, an earlier one counts.
    fn log_in(&mut self, token: Option<&[u8]>) -> bool {
        let client = &mut self.client;
        match (token, client.peer.auth.identify_token(token)) {
            (_, Ok(identity)) => client.identity = Some(identity),
            (None, _) if client.identity.is_some() => {}
            (None, Err(error)) => {
                client.output.error(error);
                return false;
            }
            (Some(_), Err(_)) => {
                client.output.refusal(Refusal::Said("WRONGPASS the token is wrong"));
                return false;
            }
        }
        self.activity.note_greeting();
        true
    }

    async fn invalidate(&mut self, command: &'static str, namespace: &[u8], what: Invalidation<'_>) -> io::Result<()> {
        self.client.send().await?;
        let (client, trace) = (&mut self.client, start_trace(command, 1));
        let outcome = match client.peer.account.admit_calls(1, 0) {
            Ok(_held) => invalidate(&client.peer, client.identity(), namespace, what).await.map_err(|it| it.error),
            Err(error) => Err(error),
        };
        if let Some(trace) = trace {
            trace.note_errors(outcome.err());
        }
        match outcome {
            Ok(()) => client.output.status("OK"),
            Err(error) => client.output.error(error),
        }
        Ok(())
    }
}
