//! The one mapping of errors to gRPC statuses.

use crate::error::{CallError, Error};
use std::collections::HashMap;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "cachegate";

fn code(error: Error) -> Code {
    use Error::*;
    match error {
        InvalidKey(_) | NoKeys | TooManyKeys { .. } | RequestTooLarge { .. } | MalformedRequest(_) => {
            Code::InvalidArgument
        }
        UnknownNamespace => Code::NotFound,
        OriginDown
        | OriginTimeout
        | BreakerOpen
        | OriginBusy
        | CacheOnly
        | InvalidationUnconfirmed
        | SyncUnconfirmed
        | GatewayBusy => Code::Unavailable,
        RowTooLarge | ReplyTooLarge { .. } => Code::ResourceExhausted,
        SeveralRows | QueryRejected | NoWarmQuery | NotFollowed => Code::FailedPrecondition,
        DeadlineExceeded => Code::DeadlineExceeded,
        Unauthenticated => Code::Unauthenticated,
        PermissionDenied => Code::PermissionDenied,
    }
}

/// A trace marks only these as errors: the others are the caller's to mend.
pub fn is_fault_of_server(error: Error) -> bool {
    matches!(code(error), Code::Unavailable | Code::DeadlineExceeded | Code::FailedPrecondition)
}

/// Of the errors with the code that clients retry. A second try would run the slow query again, or miss again.
fn must_not_be_retried(error: Error) -> bool {
    matches!(error, Error::OriginTimeout | Error::CacheOnly)
}

impl From<CallError> for Status {
    fn from(CallError { error, index }: CallError) -> Self {
        let message = index.map_or_else(|| error.to_string(), |index| format!("keys[{index}]: {error}"));
        let metadata: HashMap<_, _> = index.map(|index| ("index".to_owned(), index.to_string())).into_iter().collect();
        let details = ErrorDetails::with_error_info(error.reason(), DOMAIN, metadata);
        let mut status = Self::with_error_details(code(error), message, details);
        if must_not_be_retried(error) {
            // A negative delay tells a client with a retry policy to give up.
            status.metadata_mut().insert("grpc-retry-pushback-ms", MetadataValue::from_static("-1"));
        }
        status
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        CallError::from(error).into()
    }
}
