//! Reads a config file together with its policies.

use super::settings::Config;
use super::{environment, folder, gateway, problems};
use crate::policy::Policy;
use std::path::Path;

/// What could be made of a config file and its policies.
pub struct Inspection {
    /// `None` when the config file itself has a problem.
    pub config: Option<Config>,
    /// Those without a problem.
    pub policies: Vec<Policy>,
    /// Each as `FILE:LINE: FIELD: what is wrong`.
    pub problems: Vec<String>,
}

/// Reads a config file and its policies, and goes on past problems to find them all.
pub fn inspect(file: &Path) -> Inspection {
    inspect_with(file, &|name| std::env::var(name).ok())
}

pub(super) fn inspect_with(file: &Path, variables: environment::Variables) -> Inspection {
    let mut report = problems::Problems::new(file);
    let Some(read) = gateway::read(file, variables, &mut report) else {
        return Inspection { config: None, policies: Vec::new(), problems: report.into_lines() };
    };
    let mut problems = report.into_lines();
    let config = problems.is_empty().then_some(read.config);
    let mut policies = Vec::new();
    if let Some(path) = read.namespaces_dir {
        let mut folder = folder::Folder::new(path, read.origin_drivers, Vec::new());
        folder.read_all();
        let (good, bad) = folder.resolve();
        policies = good;
        problems.extend(bad);
    }
    Inspection { config, policies, problems }
}

/// Reads a config file and its policies. The error lists every problem, one a line.
pub fn load(file: &Path) -> Result<(Config, Vec<Policy>), String> {
    match inspect(file) {
        Inspection { config: Some(config), policies, problems } if problems.is_empty() => Ok((config, policies)),
        Inspection { problems, .. } => Err(problems.join("\n")),
    }
}
