//! What a command's words ask for.

use crate::engine::{MAX_GET_KEYS, MAX_INVALIDATE_KEYS};
use crate::error::Error;

pub enum Command<'w, 'a> {
    /// Each of these keys has a colon.
    Read(Read, &'w [&'a [u8]]),
    Delete(&'w [&'a [u8]]),
    Flush(&'a [u8]),
    Sync(&'a [u8]),
    Auth(&'a [u8]),
    Hello {
        is_resp3: Option<bool>,
        token: Option<&'a [u8]>,
    },
    Multi,
    Exec,
    Discard,
    Quit,
    /// Part of a request that a web page may have had a browser send.
    Http,
    Fixed(Fixed<'a>),
}

#[derive(Clone, Copy)]
pub enum Read {
    Get,
    MultiGet,
    Exists,
}

/// A reply that needs nothing but the command.
pub enum Fixed<'a> {
    Ok,
    Pong,
    Echo(&'a [u8]),
    Info,
    EmptyArray,
    EmptyMap,
}

/// Why a command is not run.
pub enum Refusal {
    Error(Error),
    /// The whole line.
    Said(&'static str),
    /// With the command's name, where that is safe to repeat.
    Unsupported(String),
}

const WRONG_ARGUMENTS: Refusal = Refusal::Said("ERR MALFORMED_REQUEST wrong number of arguments, or an unknown one");

impl<'w, 'a> Command<'w, 'a> {
    #[inline]
    pub fn of(name: &[u8], arguments: &'w [&'a [u8]]) -> Result<Self, Refusal> {
        let mut buffer = [0; 16];
        let Some(uppercase) = buffer.get_mut(..name.len()) else { return Err(unsupported(name)) };
        uppercase.iter_mut().zip(name).for_each(|(letter, sent)| *letter = sent.to_ascii_uppercase());
        let is = |word: &[u8], expected: &str| word.eq_ignore_ascii_case(expected.as_bytes());
        let command = match (&*uppercase, arguments) {
            (b"GET", [_]) => Self::Read(Read::Get, keys(arguments, MAX_GET_KEYS)?),
            (b"MGET", _) => Self::Read(Read::MultiGet, keys(arguments, MAX_GET_KEYS)?),
            (b"EXISTS", _) => Self::Read(Read::Exists, keys(arguments, MAX_GET_KEYS)?),
            (b"DEL" | b"UNLINK", _) => Self::Delete(keys(arguments, MAX_INVALIDATE_KEYS)?),
            (b"CACHEGATE.FLUSH", [namespace]) => Self::Flush(namespace),
            (b"CACHEGATE.SYNC", []) => Self::Sync(b""),
            (b"CACHEGATE.SYNC", [namespace]) => Self::Sync(namespace),
            (b"AUTH", [token] | [_, token]) => Self::Auth(token),
            (b"HELLO", _) => hello(arguments)?,
            (b"MULTI", []) => Self::Multi,
            (b"EXEC", []) => Self::Exec,
            (b"DISCARD", []) => Self::Discard,
            (b"QUIT", _) => Self::Quit,
            (b"POST" | b"HOST:", _) => Self::Http,
            (b"PING", []) => Self::Fixed(Fixed::Pong),
            (b"PING" | b"ECHO", [text]) => Self::Fixed(Fixed::Echo(text)),
            (b"INFO", _) => Self::Fixed(Fixed::Info),
            (b"SELECT", [b"0"]) => Self::Fixed(Fixed::Ok),
            (b"SELECT", [_]) => return Err(Refusal::Said("ERR UNSUPPORTED there is only database 0")),
            (b"COMMAND", []) => Self::Fixed(Fixed::EmptyArray),
            (b"COMMAND", [docs, ..]) if is(docs, "DOCS") => Self::Fixed(Fixed::EmptyMap),
            (b"CLIENT", [setname, _]) if is(setname, "SETNAME") => Self::Fixed(Fixed::Ok),
            (b"CLIENT", [setinfo, _, _]) if is(setinfo, "SETINFO") => Self::Fixed(Fixed::Ok),
            (b"GET" | b"CACHEGATE.FLUSH" | b"CACHEGATE.SYNC" | b"AUTH" | b"PING" | b"ECHO" | b"SELECT", _)
            | (b"MULTI" | b"EXEC" | b"DISCARD", _) => return Err(WRONG_ARGUMENTS),
            _ => return Err(unsupported(name)),
        };
        Ok(command)
    }
}

/// The namespace and the key in it.
#[inline]
pub fn split_key(key: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = key.iter().position(|byte| *byte == b':')?;
    Some((&key[..colon], &key[colon + 1..]))
}

#[inline]
fn keys<'w, 'a>(keys: &'w [&'a [u8]], limit: usize) -> Result<&'w [&'a [u8]], Refusal> {
    let error = if keys.is_empty() {
        Error::NoKeys
    } else if keys.len() > limit {
        Error::TooManyKeys { limit }
    } else if keys.iter().any(|key| split_key(key).is_none()) {
        Error::InvalidKey("write NAMESPACE:KEY, or NAMESPACE: where there is no key")
    } else {
        return Ok(keys);
    };
    Err(Refusal::Error(error))
}

/// `HELLO [VERSION [AUTH USER TOKEN] [SETNAME NAME]]`.
fn hello<'w, 'a>(arguments: &[&'a [u8]]) -> Result<Command<'w, 'a>, Refusal> {
    let (is_resp3, mut options) = match arguments {
        [] => (None, arguments),
        [b"2", options @ ..] => (Some(false), options),
        [b"3", options @ ..] => (Some(true), options),
        _ => return Err(Refusal::Said("NOPROTO unsupported protocol version")),
    };
    let mut token = None;
    loop {
        options = match options {
            [] => return Ok(Command::Hello { is_resp3, token }),
            [option, _, given, rest @ ..] if option.eq_ignore_ascii_case(b"AUTH") => {
                token = Some(*given);
                rest
            }
            [option, _, rest @ ..] if option.eq_ignore_ascii_case(b"SETNAME") => rest,
            _ => return Err(WRONG_ARGUMENTS),
        };
    }
}

#[cold]
fn unsupported(name: &[u8]) -> Refusal {
    let is_plain = name.len() <= 32 && name.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'.');
    Refusal::Unsupported(if is_plain { name.escape_ascii().to_string() } else { "this command".into() })
}
