//! The listeners' certificates, which follow their files.

use crate::config::TlsConfig;
use crate::socket::tls_provider;
use crate::telemetry::Throttle;
use arc_swap::ArcSwap;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem, pem::PemObject};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio_rustls::TlsAcceptor;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Tls {
    paths: TlsConfig,
    current: ArcSwap<LoadedFiles>,
}

struct LoadedFiles {
    files: Files,
    config: ServerConfig,
}

/// Contents are compared, since a swapped symlink or a restored file need not look newer.
#[derive(PartialEq)]
struct Files {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl Tls {
    /// The error names the file at fault, and quotes nothing from it.
    pub fn load(paths: &TlsConfig) -> Result<Arc<Self>, String> {
        let loaded = Files::read(paths)?.load(paths)?;
        Ok(Arc::new(Self { paths: paths.clone(), current: ArcSwap::from_pointee(loaded) }))
    }

    /// Runs until dropped. Files that do not load, as in the middle of a renewal, leave the last good ones in use.
    pub async fn follow_files(self: Arc<Self>) {
        static BROKEN: Throttle = Throttle::new();
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let tls = self.clone();
            if let Ok(Err(problem)) = tokio::task::spawn_blocking(move || tls.reload()).await
                && BROKEN.admit().is_some()
            {
                tracing::warn!(problem, "keeping the previous TLS certificates");
            }
        }
    }

    pub(super) fn acceptor(&self, alpn: &[&[u8]]) -> TlsAcceptor {
        let mut config = self.current.load().config.clone();
        config.alpn_protocols = alpn.iter().map(|name| name.to_vec()).collect();
        Arc::new(config).into()
    }

    fn reload(&self) -> Result<(), String> {
        let files = Files::read(&self.paths)?;
        if files != self.current.load().files {
            self.current.store(Arc::new(files.load(&self.paths)?));
            tracing::info!("reloaded the TLS certificates");
        }
        Ok(())
    }
}

impl Files {
    fn read(paths: &TlsConfig) -> Result<Self, String> {
        let read = |field, path: &Path| {
            let bytes = std::fs::read(path).map_err(|error| problem(field, path, error))?;
            Ok::<_, String>(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        };
        let client_ca = paths.client_ca.as_ref().map(|path| read("client_ca", path)).transpose()?;
        Ok(Self { cert: read("cert", &paths.cert)?, key: read("key", &paths.key)?, client_ca })
    }

    fn load(self, paths: &TlsConfig) -> Result<LoadedFiles, String> {
        let verifier = match paths.client_ca.as_ref().zip(self.client_ca.as_ref()) {
            None => WebPkiClientVerifier::no_client_auth(),
            Some((path, contents)) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates("client_ca", path, contents)? {
                    roots.add(certificate).map_err(|error| problem("client_ca", path, error))?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls_provider());
                verifier.build().map_err(|error| problem("client_ca", path, error))?
            }
        };
        let chain = certificates("cert", &paths.cert, &self.cert)?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| problem("key", &paths.key, "holds no unencrypted private key in PEM form"))?;
        let builder = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions();
        let config =
            builder.and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key));
        let config = config.map_err(|error| problem("key", &paths.key, format!("does not fit tls.cert: {error}")))?;
        Ok(LoadedFiles { files: self, config })
    }
}

fn certificates(field: &str, path: &Path, contents: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(contents).collect();
    parsed.ok().filter(|all| !all.is_empty()).ok_or_else(|| problem(field, path, "holds no certificate in PEM form"))
}

fn problem(field: &str, path: &Path, cause: impl Display) -> String {
    format!("tls.{field} ({}): {cause}", path.display())
}
