//! Files to checked values.
//!
//! `yaml` parses, `checked` holds a document against its table in `fields`, and `gateway` and `policy` add the rules
//! that span fields. The same tables give the JSON Schemas and the manual's reference.

mod checked;
mod environment;
mod fields;
mod folder;
mod gateway;
mod grants;
mod inspect;
mod key;
mod policy;
mod problems;
mod reference;
mod scalar;
mod settings;
mod spec;
mod urls;
mod watch;
mod yaml;

pub use crate::sql::Driver;
pub use grants::unknown_grants;
pub use inspect::{Inspection, inspect, inspect_without_secrets, load};
pub use problems::suggest;
pub use reference::FileKind;
pub use scalar::{is_identifier, is_name, parse_duration};
pub use settings::{
    BreakerConfig, ClientConfig, Config, ConnectionsConfig, DEFAULT_PUBLICATION, FollowConfig, OriginConfig,
    RedisConfig, RedisTls, RefreshConfig, Secret, ShutdownConfig, TlsConfig, Topology,
};
pub use urls::{SEVERAL_HOSTS, origin as origin_url};
pub use watch::{PolicyUser, watch_policies};

#[cfg(test)]
mod tests;
