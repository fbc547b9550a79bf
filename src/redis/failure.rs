//! Why a command did not succeed.

use redis::{ErrorKind, RedisError, ServerErrorKind};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// No answer, or none from a primary. The connection is replaced.
    #[error("{0}")]
    Unreachable(String),
    /// Redis answered with an error, as it does when it is full.
    #[error("{0}")]
    Refused(String),
}

impl Failure {
    pub(super) fn timeout() -> Self {
        Self::Unreachable("Redis did not answer in time".into())
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        match error.kind() {
            ErrorKind::Server(ServerErrorKind::ReadOnly | ServerErrorKind::MasterDown) => {
                Self::Unreachable("this Redis node is not a primary".into())
            }
            // The library's text would quote the reply, which may hold a row.
            ErrorKind::Parse | ErrorKind::UnexpectedReturnType => Self::Unreachable("an unexpected reply".into()),
            ErrorKind::Server(_) | ErrorKind::Extension => Self::Refused(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}
