//! What connections of every kind share, in both directions.

use rustls::crypto::CryptoProvider;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};

/// A connection, whether it is TCP, TLS or a Unix socket.
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for Stream {}

/// A URL has them around an IPv6 address.
pub fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
