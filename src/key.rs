//! Keys: what callers may send, and the one spelling under which each is cached.

mod composite;
mod fold;
mod hiding;
mod part;
mod pattern;
mod rules;
mod spellings;

pub use fold::{Folded, NamespaceId};
pub use hiding::{salt, set_salt};
pub use part::{KeyPart, KeyType, KeyValue, KeyValues};
pub use pattern::Pattern;
pub use rules::{Key, KeyRules, MAX_KEY_BYTES, Parsed};
pub use spellings::{Equality, Spellings};

#[cfg(test)]
mod tests;
