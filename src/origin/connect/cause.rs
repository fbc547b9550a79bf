//! Why connecting failed, in words that say what to do and hold nothing of the password.

use crate::origin::failure::Failure;

/// A piece of what sqlx or rustls says, and what is said in its place.
const CAUSES: &[(&str, &str)] = &[
    // sqlx goes on to quote the character.
    (
        "saslprep password",
        "the password has a character that the driver cannot use in a SCRAM login, such as an emoji or a control \
         character; choose another password",
    ),
    (
        "plugin: client_ed25519",
        "the user logs in with ed25519, which the driver lacks; use one that is identified by mysql_native_password",
    ),
    (
        "mysql_cleartext_plugin disabled",
        "the user logs in with mysql_clear_password (PAM, LDAP or IAM), which is not supported; use one whose \
         password the server itself checks",
    ),
    (
        "UnsupportedCertVersion",
        "a certificate is X.509 version 1, which the TLS library cannot read; issue it again as version 3, with a \
         subjectAltName",
    ),
    (
        "UnknownIssuer",
        "the server's certificate is not signed by a CA in the CA file or, without such a file, by one of the system's",
    ),
];

pub fn explain(error: sqlx::Error) -> Failure {
    let from_server = matches!(error, sqlx::Error::Database(_));
    let mut failure = Failure::from(error);
    if !from_server && let Some((_, cause)) = CAUSES.iter().find(|(words, _)| failure.cause.contains(words)) {
        failure.cause = (*cause).into();
    }
    failure
}
