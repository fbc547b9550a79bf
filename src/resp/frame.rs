//! Splits bytes into the words of commands.
//!
//! The `redis` crate's parser makes a vector of each word, and takes longer than all the rest of a hit.

use crate::engine::MAX_INVALIDATE_KEYS;
use crate::error::Error;
use crate::key::MAX_KEY_BYTES;

/// The most keys that a command or a transaction may have, each with its command, namespace and framing.
pub const MAX_REQUEST_BYTES: usize = MAX_INVALIDATE_KEYS * (MAX_KEY_BYTES + 160);
pub const TOO_LARGE: Error = Error::RequestTooLarge { limit: MAX_REQUEST_BYTES };
/// A command's name, and one more key than it may have, which is enough to refuse it.
const MOST_WORDS: usize = MAX_INVALIDATE_KEYS + 2;
const MOST_DIGITS: usize = 12;
const MAX_LINE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Splitter {
    /// So that a long command is not read from its start each time that a piece arrives.
    unfinished: Option<FrameProgress>,
}

#[derive(Clone, Copy)]
struct FrameProgress {
    bytes: usize,
    words_left: usize,
}

impl Splitter {
    /// The length of the command at the start of `bytes`, which may have no `words`. After `None`, give it the same
    /// bytes and more.
    #[inline]
    pub fn next<'a>(&mut self, bytes: &'a [u8], words: &mut Vec<&'a [u8]>) -> Result<Option<usize>, Error> {
        words.clear();
        if bytes.first() != Some(&b'*') {
            return line(bytes, words);
        }
        if let Some(progress) = self.unfinished.take()
            && self.read_words(bytes, progress, drop)?.is_none()
        {
            return Ok(None);
        }
        let Some((words_left, header)) = number(bytes)? else { return Ok(None) };
        let keep = |word| {
            if words.len() < MOST_WORDS {
                words.push(word);
            }
        };
        self.read_words(bytes, FrameProgress { bytes: header, words_left }, keep)
    }

    #[inline(always)]
    fn read_words<'a>(
        &mut self,
        bytes: &'a [u8],
        mut progress: FrameProgress,
        mut each: impl FnMut(&'a [u8]),
    ) -> Result<Option<usize>, Error> {
        while progress.words_left > 0 {
            let Some((word, length)) = bulk_string(&bytes[progress.bytes..])? else {
                self.unfinished = Some(progress);
                return Ok(None);
            };
            each(word);
            progress = FrameProgress { bytes: progress.bytes + length, words_left: progress.words_left - 1 };
        }
        Ok(Some(progress.bytes))
    }
}

/// With the length of its frame.
#[inline(always)]
fn bulk_string(bytes: &[u8]) -> Result<Option<(&[u8], usize)>, Error> {
    if bytes.first().is_some_and(|kind| *kind != b'$') {
        return Err(Error::MalformedRequest("a command is an array of bulk strings"));
    }
    let Some((length, header)) = number(bytes)? else { return Ok(None) };
    let end = header + length;
    match bytes.get(end..end + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some((&bytes[header..end], end + 2))),
        Some(_) => Err(Error::MalformedRequest("a string does not end where its length says")),
    }
}

/// The number on a line such as `$12`, and the length of that line.
#[inline(always)]
fn number(bytes: &[u8]) -> Result<Option<(usize, usize)>, Error> {
    let (mut number, mut end) = (0, 1);
    while end <= MOST_DIGITS
        && let Some(digit @ b'0'..=b'9') = bytes.get(end)
    {
        number = number * 10 + usize::from(digit - b'0');
        end += 1;
    }
    match bytes.get(end..).unwrap_or_default() {
        _ if number > MAX_REQUEST_BYTES => Err(TOO_LARGE),
        [b'\r', b'\n', ..] if end > 1 => Ok(Some((number, end + 2))),
        [] | [b'\r'] => Ok(None),
        _ => Err(Error::MalformedRequest("a length is not a number")),
    }
}

/// A command as a person types it.
fn line<'a>(bytes: &'a [u8], words: &mut Vec<&'a [u8]>) -> Result<Option<usize>, Error> {
    for (position, byte) in bytes.iter().enumerate() {
        match byte {
            _ if position == MAX_LINE_BYTES => return Err(Error::MalformedRequest("a line is over 16 KiB")),
            b'\n' => {
                words.extend(bytes[..position].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
                return Ok(Some(position + 1));
            }
            // Taken as part of a key, one would name another row than the caller means.
            b'"' | b'\'' => return Err(Error::MalformedRequest("a command with quotes must be sent as an array")),
            b'\t' | b'\r' | b' '.. => {}
            _ => return Err(Error::MalformedRequest("this is not the Redis protocol; is TLS set on one side only?")),
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    type Commands = Vec<Vec<Vec<u8>>>;

    /// All commands up to any error, when the bytes arrive in pieces of the sizes that `piece` gives.
    fn split(bytes: &[u8], mut piece: impl FnMut() -> usize) -> (Commands, Option<Error>) {
        let (mut splitter, mut words, mut commands) = (Splitter::default(), Vec::new(), Vec::new());
        let (mut start, mut arrived) = (0, 0);
        loop {
            match splitter.next(&bytes[start..arrived], &mut words) {
                Ok(Some(length)) => {
                    commands.push(words.iter().map(|word| word.to_vec()).collect());
                    start += length;
                }
                Ok(None) if arrived < bytes.len() => arrived = bytes.len().min(arrived + piece()),
                ended => return (commands, ended.err()),
            }
        }
    }

    fn random_commands(random: &mut Rng) -> (Commands, Vec<u8>) {
        let byte = |random: &mut Rng| *random.choice(b"*$\r\n-0123456789 a\0\xff").unwrap();
        let word = |random: &mut Rng| (0..random.usize(..14)).map(|_| byte(random)).collect::<Vec<_>>();
        let commands: Commands =
            (0..random.usize(1..4)).map(|_| (0..random.usize(1..12)).map(|_| word(random)).collect()).collect();
        let bytes = commands.iter().flat_map(|words| redis::Cmd::new().arg(words).get_packed_command()).collect();
        (commands, bytes)
    }

    /// `FUZZ_ROUNDS` makes it run for longer.
    #[test]
    fn fuzzed_frames_are_read_as_another_parser_reads_them_however_they_arrive() {
        let random = &mut Rng::with_seed(1);
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(5_000, |rounds| rounds.parse().unwrap()) {
            let (commands, mut bytes) = random_commands(random);
            assert_eq!(split(&bytes, || random.usize(1..9)), (commands, None));

            for _ in 0..random.usize(1..4) {
                let (place, byte) = (random.usize(..bytes.len()), *random.choice(b"*$\r\n-099 \"\0").unwrap());
                match random.u8(..3) {
                    0 => bytes[place] = byte,
                    1 => bytes.insert(place, byte),
                    _ => _ = bytes.remove(place),
                }
            }
            let whole = split(&bytes, || bytes.len());
            assert_eq!(split(&bytes, || random.usize(1..9)), whole, "{}", bytes.escape_ascii());
            if let (Some(first), b'*') = (whole.0.first(), bytes[0]) {
                let words = first.iter().cloned().map(redis::Value::BulkString).collect();
                assert_eq!(redis::parse_redis_value(&bytes), Ok(redis::Value::Array(words)));
            }
        }
    }

    #[test]
    fn lines_are_commands_too_and_limits_are_met_before_the_bytes_arrive() {
        let split = |text: &str| split(text.as_bytes(), || 100_000);
        assert_eq!(split("\r\n GET\ta:1 \nPING").0, [vec![], vec![b"GET".to_vec(), b"a:1".to_vec()]]);
        for refused in ["GET \"a:1\"", "\x16\x03\x01", "*-1\r\n", "*1\r\n:1\r\n", "*1\r\n$\r\n", &"x".repeat(20_000)] {
            assert!(matches!(split(refused).1, Some(Error::MalformedRequest(_))), "{refused:.20}");
        }
        assert_eq!(split("*1\r\n$99999999999999999999999").1, Some(TOO_LARGE));
        assert_eq!(split(&format!("*20000\r\n{}", "$0\r\n\r\n".repeat(20_000))).0[0].len(), MOST_WORDS);
    }
}
