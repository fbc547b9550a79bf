//! The one mapping of errors to gRPC statuses.

use crate::error::{CallError, Class, Error};
use crate::pb;
use std::collections::HashMap;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "cachegate";

fn code(error: Error) -> Code {
    match error.class() {
        Class::InvalidArgument => Code::InvalidArgument,
        Class::NotFound => Code::NotFound,
        Class::Unavailable => Code::Unavailable,
        Class::ResourceExhausted => Code::ResourceExhausted,
        Class::FailedPrecondition => Code::FailedPrecondition,
        Class::DeadlineExceeded => Code::DeadlineExceeded,
        Class::Unauthenticated => Code::Unauthenticated,
        Class::PermissionDenied => Code::PermissionDenied,
    }
}

/// Of one key of a MultiGet.
pub fn failure(error: Error) -> pb::Failure {
    pb::Failure { code: code(error).into(), reason: error.reason().into(), message: error.to_string() }
}

/// Of the errors with the code that clients retry. A second try would run the slow query again, or miss again.
fn must_not_be_retried(error: Error) -> bool {
    matches!(error, Error::OriginTimeout | Error::CacheOnly)
}

impl From<CallError> for Status {
    fn from(failure @ CallError { error, index }: CallError) -> Self {
        let metadata: HashMap<_, _> = index.map(|index| ("index".to_owned(), index.to_string())).into_iter().collect();
        let details = ErrorDetails::with_error_info(error.reason(), DOMAIN, metadata);
        let mut status = Self::with_error_details(code(error), failure.to_string(), details);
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
