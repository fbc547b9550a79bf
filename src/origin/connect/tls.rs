//! What a URL asks of TLS, and the files for it. They are read for each connection, so a renewed one is picked up.

use super::parameters::Parameters;
use super::verifier::Verifier;
use crate::socket::tls_provider;
use rustls::ClientConfig;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Off,
    IfOffered,
    /// With any certificate.
    Required,
    VerifyCa,
    VerifyName,
}

/// How one kind of database spells the parameters.
pub struct Spelling {
    pub mode: &'static str,
    pub modes: &'static [(&'static str, Mode)],
    pub ca: &'static str,
    pub cert: &'static str,
    pub key: &'static str,
}

impl Spelling {
    fn read_mode(&self, written: &str) -> Result<Mode, String> {
        let found = self.modes.iter().find(|(name, _)| name.eq_ignore_ascii_case(written));
        found.map(|(_, mode)| *mode).ok_or_else(|| {
            let names: Vec<_> = self.modes.iter().map(|(name, _)| *name).collect();
            format!("`{}` must be one of `{}`", self.mode, names.join("`, `"))
        })
    }

    fn write(&self, mode: Mode) -> String {
        let (name, _) = self.modes.iter().find(|(_, other)| *other == mode).expect("each mode has a name");
        format!("`{}={name}`", self.mode)
    }
}

pub struct OriginTls {
    pub mode: Mode,
    /// In place of the system's roots.
    ca: Option<PemFile>,
    /// A certificate and its key.
    client: Option<(PemFile, PemFile)>,
}

impl OriginTls {
    pub fn read(parameters: &Parameters, spelling: &Spelling) -> Result<Self, String> {
        let file = |parameter| {
            let path = parameters.get(parameter).filter(|path| !path.is_empty())?;
            Some(PemFile { parameter, path: path.into() })
        };
        let client = match (file(spelling.cert), file(spelling.key)) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => return Err(format!("`{}` and `{}` must be given together", spelling.cert, spelling.key)),
        };
        let written = parameters.get(spelling.mode).map(|mode| spelling.read_mode(mode)).transpose()?;
        let mut ca = file(spelling.ca);
        let system_roots = ca.take_if(|ca| ca.path == "system").is_some();
        let (ca_name, verify_name) = (spelling.ca, spelling.write(Mode::VerifyName));
        let mode = match written {
            None | Some(Mode::VerifyName) if system_roots => Mode::VerifyName,
            Some(_) if system_roots => return Err(format!("`{ca_name}=system` needs {verify_name}")),
            None | Some(Mode::Required) if ca.is_some() => Mode::VerifyCa,
            Some(Mode::Off | Mode::IfOffered) if ca.is_some() => {
                return Err(format!("this `{}` would not enforce `{ca_name}`; write {verify_name}", spelling.mode));
            }
            // Anybody can get a certificate from one of the system's roots, for a name of their own.
            Some(Mode::VerifyCa) if ca.is_none() => {
                let verify_ca = spelling.write(Mode::VerifyCa);
                return Err(format!("{verify_ca} needs `{ca_name}`; for the system's roots write {verify_name}"));
            }
            Some(Mode::Off) if client.is_some() => {
                return Err(format!("`{}` has no effect with {}", spelling.cert, spelling.write(Mode::Off)));
            }
            Some(mode) => mode,
            None if client.is_some() => Mode::Required,
            None => Mode::IfOffered,
        };
        Ok(Self { mode, ca, client })
    }

    pub fn off() -> Self {
        Self { mode: Mode::Off, ca: None, client: None }
    }

    pub fn has_ca_file(&self) -> bool {
        self.ca.is_some()
    }

    /// The client's certificate and key, as PEM.
    pub async fn client_pem(&self) -> sqlx::Result<Option<(Vec<u8>, Vec<u8>)>> {
        let Some((cert, key)) = &self.client else { return Ok(None) };
        let (cert_pem, key_pem) = (cert.read().await?, key.read().await?);
        // sqlx's own errors would name no file, and could quote a line of the key.
        cert.certificates(&cert_pem)?;
        key.private_key(&key_pem)?;
        Ok(Some((cert_pem, key_pem)))
    }

    /// What trusts the CA file alone, if there is one.
    pub async fn ca_file_config(&self) -> sqlx::Result<Option<ClientConfig>> {
        let Some(ca) = &self.ca else { return Ok(None) };
        let verifier = Verifier::new(ca.certificates(&ca.read().await?)?, self.mode == Mode::VerifyName);
        self.config_with(verifier.map_err(|error| ca.problem(error))?).await.map(Some)
    }

    /// What checks the server as the mode asks, for a client other than sqlx.
    pub async fn config(&self) -> sqlx::Result<ClientConfig> {
        if let Some(config) = self.ca_file_config().await? {
            return Ok(config);
        }
        let verifier = match self.mode {
            Mode::Off | Mode::IfOffered | Mode::Required => Verifier::of_any_certificate(),
            Mode::VerifyCa | Mode::VerifyName => Verifier::of_system_roots(system_roots().await),
        };
        self.config_with(verifier).await
    }

    async fn config_with(&self, verifier: Verifier) -> sqlx::Result<ClientConfig> {
        let verifier = Arc::new(verifier);
        let builder = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("ring has TLS 1.2 and 1.3").dangerous().with_custom_certificate_verifier(verifier);
        let Some((cert, key)) = &self.client else { return Ok(builder.with_no_client_auth()) };
        let chain = cert.certificates(&cert.read().await?)?;
        let config = builder.with_client_auth_cert(chain, key.private_key(&key.read().await?)?);
        config.map_err(|error| cert.problem(error))
    }
}

async fn system_roots() -> Vec<CertificateDer<'static>> {
    tokio::task::spawn_blocking(|| rustls_native_certs::load_native_certs().certs).await.unwrap_or_default()
}

struct PemFile {
    parameter: &'static str,
    /// Or the PEM text itself, which sqlx takes from PGSSLKEY and its like. So no message shows it.
    path: String,
}

impl PemFile {
    async fn read(&self) -> sqlx::Result<Vec<u8>> {
        if self.path.trim_start().starts_with("-----BEGIN") {
            return Ok(self.path.clone().into_bytes());
        }
        tokio::fs::read(&self.path).await.map_err(|error| self.problem(error))
    }

    fn certificates(&self, pem: &[u8]) -> sqlx::Result<Vec<CertificateDer<'static>>> {
        let certificates: Option<Vec<_>> = CertificateDer::pem_slice_iter(pem).map(Result::ok).collect();
        certificates.filter(|all| !all.is_empty()).ok_or_else(|| self.problem("it is not a PEM file of certificates"))
    }

    fn private_key(&self, pem: &[u8]) -> sqlx::Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(pem).map_err(|_| self.problem("it is not an unencrypted PEM key"))
    }

    fn problem(&self, what: impl std::fmt::Display) -> sqlx::Error {
        sqlx::Error::Configuration(format!("cannot use the file of `{}`: {what}", self.parameter).into())
    }
}
