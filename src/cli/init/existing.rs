//! Finds the origin of an existing config to which `init` is to add a table.

use crate::config::{self, Config, FollowConfig, Inspection, OriginConfig};
use crate::origin::Origin;
use std::path::Path;

pub struct Existing {
    pub config: Config,
    pub name: String,
    /// With a login that can be used here.
    pub origin: OriginConfig,
}

impl Existing {
    /// `given` is the database that the command line names.
    pub fn read(file: &Path, given: Option<OriginConfig>) -> Result<Self, String> {
        let Inspection { config, problems, unchecked, .. } = config::inspect_without_secrets(file);
        let refusal = |why: &str| format!("{} already exists, and {why}; nothing was written", file.display());
        let config = config.ok_or_else(|| format!("{}\n{}", refusal("has problems"), problems.join("\n")))?;
        let lacks_secret = |name: &str| unchecked.iter().any(|field| field.starts_with(&format!("origins.{name}.")));
        let mut candidates = config.origins.iter();
        let (name, origin) = match &given {
            Some(given) => {
                let wanted = database_of(given)?;
                let found = candidates.find(|(_, origin)| database_of(origin).is_ok_and(|known| known == wanted));
                found.ok_or_else(|| refusal("no origin of it is that database and user: add one under `origins`"))?
            }
            None => {
                let only = candidates.next().filter(|(name, _)| config.origins.len() == 1 && !lacks_secret(name));
                only.ok_or_else(|| refusal("has several origins, or needs a variable that is not set: give --url"))?
            }
        };
        let origin = match given.filter(|_| lacks_secret(name)) {
            Some(given) => {
                let log_in = |follow| FollowConfig { url: given.url.clone(), password: None, ..follow };
                OriginConfig { follow: origin.follow.clone().map(log_in), ..given }
            }
            None => origin.clone(),
        };
        Ok(Self { name: name.clone(), origin, config })
    }
}

/// The same for each spelling of a SQLite file's path.
fn database_of(config: &OriginConfig) -> Result<String, String> {
    let identity = Origin::new("--url", config)?.identity().to_owned();
    let file = identity.strip_prefix("sqlite:").and_then(|path| Path::new(path).canonicalize().ok());
    Ok(file.map_or(identity, |file| file.display().to_string()))
}
