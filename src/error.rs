//! Why a call fails. The messages reach callers, so they hold no SQL, URL, key or driver text.

/// The causes behind the origin's errors go to the log where they arise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("invalid key: {0}")]
    InvalidKey(&'static str),
    #[error("no keys were given")]
    NoKeys,
    #[error("more than {limit} keys were given")]
    TooManyKeys { limit: usize },
    #[error("the request is larger than {limit} bytes")]
    RequestTooLarge { limit: usize },
    #[error("malformed request: {0}")]
    MalformedRequest(&'static str),
    #[error("the gateway's memory for running calls is full; retry")]
    GatewayBusy,
    #[error("no policy has this namespace's name")]
    UnknownNamespace,
    #[error("the origin cannot be reached")]
    OriginDown,
    #[error("the origin did not answer within its timeout")]
    OriginTimeout,
    #[error("the origin keeps failing, so its breaker is open")]
    BreakerOpen,
    #[error("the origin's limit on queries is reached")]
    OriginBusy,
    #[error("the key is not cached and the namespace is cache_only")]
    CacheOnly,
    #[error("the invalidation could not be confirmed on every replica; retry it")]
    InvalidationUnconfirmed,
    #[error("the row is larger than the policy's max_value_size")]
    RowTooLarge,
    #[error("the reply would be larger than {limit} bytes; ask for fewer keys")]
    ReplyTooLarge { limit: usize },
    #[error("the query returned several rows, but the policy says `result: one`")]
    SeveralRows,
    #[error("the origin rejected the policy's query; the gateway's log has the cause")]
    QueryRejected,
    #[error("the policy has no `warm.keys_query`")]
    NoWarmQuery,
    #[error("no followed origin is named; turn `follow` on for the origin and the policy")]
    NotFollowed,
    #[error("the follower did not confirm in time; retry, and see the gateway's status")]
    SyncUnconfirmed,
    #[error("the call's deadline passed")]
    DeadlineExceeded,
    #[error("the bearer token is missing or wrong")]
    Unauthenticated,
    #[error("this token has no grant for the call")]
    PermissionDenied,
}

/// gRPC's classes of errors, from which the other protocols take theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    InvalidArgument,
    NotFound,
    Unavailable,
    ResourceExhausted,
    FailedPrecondition,
    DeadlineExceeded,
    Unauthenticated,
    PermissionDenied,
}

impl Error {
    pub fn class(self) -> Class {
        use Error::*;
        match self {
            InvalidKey(_) | NoKeys | TooManyKeys { .. } | RequestTooLarge { .. } | MalformedRequest(_) => {
                Class::InvalidArgument
            }
            UnknownNamespace => Class::NotFound,
            OriginDown | OriginTimeout | BreakerOpen | OriginBusy | CacheOnly => Class::Unavailable,
            InvalidationUnconfirmed | SyncUnconfirmed | GatewayBusy => Class::Unavailable,
            RowTooLarge | ReplyTooLarge { .. } => Class::ResourceExhausted,
            SeveralRows | QueryRejected | NoWarmQuery | NotFollowed => Class::FailedPrecondition,
            DeadlineExceeded => Class::DeadlineExceeded,
            Unauthenticated => Class::Unauthenticated,
            PermissionDenied => Class::PermissionDenied,
        }
    }

    /// A trace marks only these as errors: the others are the caller's to mend.
    pub fn is_fault_of_server(self) -> bool {
        matches!(self.class(), Class::Unavailable | Class::DeadlineExceeded | Class::FailedPrecondition)
    }

    /// The stable name in `google.rpc.ErrorInfo` and in metrics.
    pub fn reason(self) -> &'static str {
        match self {
            Self::InvalidKey(_) => "INVALID_KEY",
            Self::NoKeys => "NO_KEYS",
            Self::TooManyKeys { .. } => "TOO_MANY_KEYS",
            Self::RequestTooLarge { .. } => "REQUEST_TOO_LARGE",
            Self::MalformedRequest(_) => "MALFORMED_REQUEST",
            Self::GatewayBusy => "GATEWAY_BUSY",
            Self::UnknownNamespace => "UNKNOWN_NAMESPACE",
            Self::OriginDown => "ORIGIN_DOWN",
            Self::OriginTimeout => "ORIGIN_TIMEOUT",
            Self::BreakerOpen => "BREAKER_OPEN",
            Self::OriginBusy => "ORIGIN_BUSY",
            Self::CacheOnly => "CACHE_ONLY",
            Self::InvalidationUnconfirmed => "INVALIDATION_UNCONFIRMED",
            Self::RowTooLarge => "ROW_TOO_LARGE",
            Self::ReplyTooLarge { .. } => "REPLY_TOO_LARGE",
            Self::SeveralRows => "SEVERAL_ROWS",
            Self::QueryRejected => "QUERY_REJECTED",
            Self::NoWarmQuery => "NO_WARM_QUERY",
            Self::NotFollowed => "NOT_FOLLOWED",
            Self::SyncUnconfirmed => "SYNC_UNCONFIRMED",
            Self::DeadlineExceeded => "DEADLINE_EXCEEDED",
            Self::Unauthenticated => "UNAUTHENTICATED",
            Self::PermissionDenied => "PERMISSION_DENIED",
        }
    }

    /// Whether the origin could not be asked, as opposed to having answered.
    pub fn is_origin_unavailable(self) -> bool {
        matches!(self, Self::OriginDown | Self::OriginTimeout | Self::BreakerOpen | Self::OriginBusy | Self::CacheOnly)
    }

    pub fn at(self, index: usize) -> CallError {
        CallError { error: self, index: Some(index) }
    }
}

/// An error, and the position in the request of the key at fault if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{error}", index.map(|index| format!("keys[{index}]: ")).unwrap_or_default())]
pub struct CallError {
    pub error: Error,
    pub index: Option<usize>,
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self { error, index: None }
    }
}
