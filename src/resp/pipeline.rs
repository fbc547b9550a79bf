//! Reads that follow each other are one call to the engine, and so share queries. Deletes likewise share round trips.

use super::client::RespClient;
use super::command::{Read, split_key};
use crate::answer::{Answer, KeyResult};
use crate::engine::{Accepts, Call, Get, MAX_GET_KEYS, MAX_INVALIDATE_KEYS, OnFailure};
use crate::error::{CallError, Error};
use crate::inbound::{Identity, Invalidation, Peer, invalidate, read};
use crate::telemetry::Trace;
use futures_util::future::{join_all, try_join_all};
use std::collections::BTreeMap;
use std::io;

/// It holds reads or deletes, and never both.
#[derive(Default)]
pub struct Pipeline<'a> {
    /// Each with the number of its keys among `gets`.
    reads: Vec<(Read, usize)>,
    gets: Vec<Get<'a>>,
    /// Each with its keys by namespace.
    deletes: Vec<BTreeMap<&'a [u8], Vec<&'a [u8]>>>,
    deleted_keys: usize,
}

impl<'a> Pipeline<'a> {
    /// For commands that take about this many bytes.
    pub fn with_room_for(bytes: usize) -> Self {
        let keys = (bytes / 24).min(MAX_GET_KEYS);
        Self { reads: Vec::with_capacity(keys), gets: Vec::with_capacity(keys), ..Self::default() }
    }

    pub fn takes_read(&self, keys: usize) -> bool {
        self.deletes.is_empty() && self.gets.len() + keys <= MAX_GET_KEYS
    }

    pub fn takes_delete(&self, keys: usize) -> bool {
        self.reads.is_empty() && self.deleted_keys + keys <= MAX_INVALIDATE_KEYS
    }

    #[inline]
    pub fn add_read(&mut self, read: Read, keys: &[&'a [u8]], accepts: Accepts) {
        self.reads.push((read, keys.len()));
        for (namespace, key) in keys.iter().filter_map(|key| split_key(key)) {
            self.gets.push(Get { namespace, key, accepts });
        }
    }

    pub fn add_delete(&mut self, keys: &[&'a [u8]]) {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for (namespace, key) in keys.iter().filter_map(|key| split_key(key)) {
            by_namespace.entry(namespace).or_default().push(key);
        }
        self.deletes.push(by_namespace);
        self.deleted_keys += keys.len();
    }

    /// Runs what it holds, and writes each command's reply.
    pub async fn run(&mut self, client: &mut RespClient) -> io::Result<()> {
        if !self.deletes.is_empty() {
            Box::pin(self.run_deletes(client)).await?;
        }
        let (mut reads, mut gets, mut at_once) = (&self.reads[..], &self.gets[..], self.reads.len());
        while !reads.is_empty() {
            let some = &reads[..at_once.min(reads.len())];
            let keys = some.iter().map(|(_, keys)| keys).sum();
            match run_reads(client, some, &gets[..keys]).await? {
                // Each command may have a reply of the largest size.
                Err(Error::ReplyTooLarge { .. }) if some.len() > 1 => {
                    at_once = some.len().div_ceil(4);
                    continue;
                }
                Err(error) => some.iter().for_each(|_| client.output.error(error)),
                Ok(()) => {}
            }
            (reads, gets) = (&reads[some.len()..], &gets[keys..]);
        }
        self.reads.clear();
        self.gets.clear();
        Ok(())
    }

    async fn run_deletes(&mut self, client: &mut RespClient) -> io::Result<()> {
        // Earlier replies need not wait for these.
        client.send().await?;
        let (deletes, keys) = (std::mem::take(&mut self.deletes), std::mem::take(&mut self.deleted_keys));
        let (peer, identity, trace) = (&client.peer, client.identity(), start_trace("DEL", deletes.len()));
        let calls = deletes.iter().map(BTreeMap::len).sum();
        let outcomes = match peer.account.admit_calls(calls, keys) {
            Ok(_held) => join_all(deletes.iter().map(|keys| delete(peer, identity, keys))).await,
            Err(error) => vec![Err(error); deletes.len()],
        };
        if let Some(trace) = trace {
            trace.note_errors(outcomes.iter().filter_map(|outcome| outcome.err()));
        }
        for outcome in outcomes {
            match outcome {
                Ok(count) => client.output.integer(count),
                Err(error) => client.output.error(error),
            }
        }
        Ok(())
    }
}

async fn delete(peer: &Peer, identity: Identity, keys: &BTreeMap<&[u8], Vec<&[u8]>>) -> Result<usize, Error> {
    let each = keys.iter().map(|(namespace, keys)| invalidate(peer, identity, namespace, Invalidation::Keys(keys)));
    try_join_all(each).await.map_err(|failure| failure.error)?;
    Ok(keys.values().map(Vec::len).sum())
}

/// Writes no reply if all the commands fail together.
async fn run_reads(
    client: &mut RespClient,
    reads: &[(Read, usize)],
    gets: &[Get<'_>],
) -> io::Result<Result<(), Error>> {
    let _held = match client.peer.account.admit_calls(1, gets.len()) {
        Ok(held) => held,
        Err(error) => return Ok(Err(error)),
    };
    let name = match reads[0].0 {
        Read::Get => "GET",
        Read::MultiGet => "MGET",
        Read::Exists => "EXISTS",
    };
    let (trace, mut results) = (start_trace(name, reads.len()), vec![Ok(Answer::default()); gets.len()]);
    let call = Call { on_failure: OnFailure::FailKey, timeout: None, trace: trace.as_ref() };
    let outcome = read(&client.peer, client.identity(), gets, call, &mut results).await.map_err(|it| it.error);
    if let Some(trace) = trace {
        trace.note_errors(
            results.iter().filter_map(|result| result.as_ref().err()).chain(outcome.as_ref().err()).copied(),
        );
    }
    let room = match outcome {
        Ok(room) => room,
        Err(error) => return Ok(Err(error)),
    };
    let mut results = &results[..];
    for (read, keys) in reads {
        let own = results.split_off(..*keys).expect("each key has a result");
        for json in begin_reply(client, *read, own).iter().flatten().map(|answer| &answer.json) {
            match json {
                Some(json) if client.has_room_for(json.len()) => client.output.string(json),
                Some(json) => Box::pin(client.send_string(json)).await?,
                None => client.output.nil(),
            }
        }
    }
    if room.is_some() {
        client.send().await?;
    }
    Ok(Ok(()))
}

/// Returns the results whose rows are to follow.
#[inline]
fn begin_reply<'r>(client: &mut RespClient, read: Read, results: &'r [KeyResult]) -> &'r [KeyResult] {
    let failed = results.iter().enumerate().find_map(|(index, result)| Some((index, *result.as_ref().err()?)));
    match (failed, read) {
        (Some((index, error)), _) => {
            client.output.error(CallError { error, index: (results.len() > 1).then_some(index) })
        }
        (None, Read::Exists) => client.output.integer(results.iter().flatten().filter(|it| it.json.is_some()).count()),
        (None, Read::Get) => return results,
        (None, Read::MultiGet) => {
            client.output.array(results.len());
            return results;
        }
    }
    &[]
}

/// Commands that run together have one span, which is named after the first.
pub fn start_trace(command: &'static str, commands: usize) -> Option<Trace> {
    let trace = Trace::call(None, || command.into(), [("db.system.name", "redis"), ("db.operation.name", command)])?;
    trace.note_number("db.operation.batch.size", commands as i64);
    Some(trace)
}
