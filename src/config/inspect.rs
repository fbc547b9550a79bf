//! Reads a config file together with its policies.

use super::environment::Variables;
use super::settings::Config;
use super::{folder, gateway, problems};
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
    /// Fields of the config that need a variable which is not set. `config` has a guess or nothing for each.
    pub unchecked: Vec<String>,
}

/// Reads a config file and its policies, and goes on past problems to find them all.
pub fn inspect(file: &Path) -> Inspection {
    inspect_with(file, Variables { value_of: &|name| std::env::var(name).ok(), may_be_unset: false })
}

/// As `inspect`, but a variable that is not set is no problem.
pub fn inspect_without_secrets(file: &Path) -> Inspection {
    inspect_with(file, Variables { value_of: &|name| std::env::var(name).ok(), may_be_unset: true })
}

pub(super) fn inspect_with(file: &Path, variables: Variables) -> Inspection {
    let mut report = problems::Problems::new(file);
    let Some(read) = gateway::read(file, variables, &mut report) else {
        return Inspection { config: None, policies: Vec::new(), problems: report.into_lines(), unchecked: Vec::new() };
    };
    let unchecked = report.excused().to_vec();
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
    Inspection { config, policies, problems, unchecked }
}

/// Reads a config file and its policies. The error lists every problem, one a line.
pub fn load(file: &Path) -> Result<(Config, Vec<Policy>), String> {
    match inspect(file) {
        Inspection { config: Some(config), policies, problems, .. } if problems.is_empty() => Ok((config, policies)),
        Inspection { problems, .. } => Err(problems.join("\n")),
    }
}
