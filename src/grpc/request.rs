//! Takes in a request's deadline and body, within limits.

use super::transport::Incoming;
use crate::clock::Moment;
use crate::engine::MAX_INVALIDATE_KEYS;
use crate::error::Error;
use crate::inbound::{Account, Held, next_piece, within};
use crate::key::MAX_KEY_BYTES;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request};
use http_body::Body;
use http_body_util::BodyExt;
use std::sync::Arc;
use std::time::Duration;

/// The largest valid request, with a margin.
pub const MAX_REQUEST_BYTES: usize = MAX_INVALIDATE_KEYS * (MAX_KEY_BYTES + 16);
/// A request of this size is covered by the charge that every running call bears.
const SMALL_REQUEST: usize = 1 << 10;

/// Parses the value of `grpc-timeout`.
pub fn parse_timeout(value: &[u8]) -> Result<Duration, Error> {
    const MALFORMED: Error = Error::MalformedRequest("grpc-timeout is not a number and a unit");
    let (unit, digits) = value.split_last().ok_or(MALFORMED)?;
    let count = u64::from(str::from_utf8(digits).ok().and_then(|digits| digits.parse::<u32>().ok()).ok_or(MALFORMED)?);
    match unit {
        b'H' => Ok(Duration::from_hours(count)),
        b'M' => Ok(Duration::from_mins(count)),
        b'S' => Ok(Duration::from_secs(count)),
        b'm' => Ok(Duration::from_millis(count)),
        b'u' => Ok(Duration::from_micros(count)),
        b'n' => Ok(Duration::from_nanos(count)),
        _ => Err(MALFORMED),
    }
}

/// With the one header that tonic reads.
pub fn bare_request<B>(encoding: Option<HeaderValue>, body: B) -> Request<B> {
    let mut request = Request::new(body);
    if let Some(encoding) = encoding {
        request.headers_mut().insert("grpc-encoding", encoding);
    }
    request
}

/// A body's first frame, if it has arrived.
pub fn first_piece(body: &mut Incoming) -> Bytes {
    body.frame().now_or_never().flatten().and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default()
}

pub fn is_whole_and_small(first: &Bytes, rest: &Incoming) -> bool {
    first.len() <= SMALL_REQUEST && rest.is_end_stream()
}

/// A whole request body, and the memory counted for it.
pub struct Received {
    pub body: Bytes,
    pub held: Held,
}

impl Received {
    pub async fn read(
        first: Bytes,
        rest: Incoming,
        limit: usize,
        time_left: &mut Option<Duration>,
        account: &Arc<Account>,
    ) -> Result<Self, Error> {
        if is_whole_and_small(&first, &rest) {
            return Ok(Self { body: first, held: account.hold(0) });
        }
        Box::pin(within(time_left, Self::read_rest(first, rest, limit, account))).await?
    }

    async fn read_rest(first: Bytes, mut rest: Incoming, limit: usize, account: &Arc<Account>) -> Result<Self, Error> {
        let (began, mut held, mut body, mut piece) = (Moment::now(), account.hold(0), Vec::new(), first);
        loop {
            let (length, capacity) = (body.len() + piece.len(), body.capacity());
            if length > limit {
                return Err(Error::RequestTooLarge { limit });
            }
            if length > capacity {
                body.reserve_exact((capacity * 2).clamp(length, limit) - body.len());
            }
            body.extend_from_slice(&std::mem::take(&mut piece));
            held.add(body.capacity() - capacity);
            match next_piece(account, began, rest.frame()).await? {
                Some(frame) => piece = frame.map_err(|_| BROKEN)?.into_data().unwrap_or_default(),
                None => return Ok(Self { body: body.into(), held }),
            }
        }
    }
}

const BROKEN: Error = Error::MalformedRequest("the body was cut off");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_parse_in_every_unit() {
        let millis = |text: &str| parse_timeout(text.as_bytes()).ok().map(|timeout| timeout.as_millis());
        let parsed = ["2H", "2M", "2S", "2m", "2000u", "2000000n", "99999999H"].map(|text| millis(text).unwrap());
        assert_eq!(parsed, [7_200_000, 120_000, 2_000, 2, 2, 2, 359_999_996_400_000]);
        for malformed in ["", "S", "2", "2s", "-2S", "2.5S", "99999999999999999999H"] {
            assert_eq!(millis(malformed), None, "{malformed}");
        }
    }
}
