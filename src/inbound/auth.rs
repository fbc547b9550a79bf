//! Bearer tokens and their grants.

use crate::config::ClientConfig;
use crate::error::Error;
use subtle::ConstantTimeEq;

/// Who may do what. Without clients, everyone may do everything.
pub struct Auth(Option<Vec<ClientConfig>>);

/// A caller that `Auth` has let in: a position among its clients.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity(Option<usize>);

#[derive(Clone, Copy, Debug)]
pub enum Grant<'a> {
    Read(&'a [u8]),
    Invalidate(&'a [u8]),
    /// To invalidate in at least one namespace.
    InvalidateAny,
    Admin,
}

impl Auth {
    pub fn new(clients: Option<Vec<ClientConfig>>) -> Self {
        Self(clients)
    }

    pub fn needs_token(&self) -> bool {
        self.0.is_some()
    }

    /// Takes the value of the `authorization` header.
    pub fn is_admin(&self, authorization: &[u8]) -> bool {
        self.identify(Some(authorization)).and_then(|identity| self.require(identity, Grant::Admin)).is_ok()
    }

    /// Takes the value of the `authorization` header.
    pub fn identify(&self, authorization: Option<&[u8]>) -> Result<Identity, Error> {
        let parts = authorization.and_then(|value| value.split_at_checked("bearer ".len()));
        let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        self.identify_token(bearer.map(|(_, token)| token.trim_ascii()))
    }

    pub fn identify_token(&self, token: Option<&[u8]>) -> Result<Identity, Error> {
        if self.0.is_none() {
            return Ok(Identity::default());
        }
        match token.and_then(|token| self.owner_of(token)) {
            Some(client) => Ok(Identity(Some(client))),
            None => Err(Error::Unauthenticated),
        }
    }

    pub fn require(&self, identity: Identity, grant: Grant<'_>) -> Result<(), Error> {
        let Some(clients) = &self.0 else { return Ok(()) };
        let client = &clients[identity.0.ok_or(Error::Unauthenticated)?];
        let lists = |names: &[String], namespace| names.iter().any(|name| name == "*" || name.as_bytes() == namespace);
        let granted = match grant {
            Grant::Read(namespace) => lists(&client.read, namespace),
            Grant::Invalidate(namespace) => lists(&client.invalidate, namespace),
            Grant::InvalidateAny => !client.invalidate.is_empty(),
            Grant::Admin => client.admin,
        };
        granted.then_some(()).ok_or(Error::PermissionDenied)
    }

    /// Compares with every token in full, so the time taken tells at most a token's length.
    fn owner_of(&self, token: &[u8]) -> Option<usize> {
        let mut owner = None;
        for (index, client) in self.0.iter().flatten().enumerate() {
            if client.token.expose().as_bytes().ct_eq(token).into() {
                owner = Some(index);
            }
        }
        owner
    }
}
