//! One name for a connection, whether it is TCP, TLS or a Unix socket.

use tokio::io::{AsyncRead, AsyncWrite};

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for Stream {}
