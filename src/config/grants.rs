//! Grants that name no namespace. Only `check` reports them: a running gateway may be given the policy later.

use super::folder::Folder;
use super::problems::suggest;
use super::settings::Config;

/// One problem for each such grant. A policy that has problems of its own still counts as a namespace.
pub fn unknown_grants(config: &Config) -> Vec<String> {
    let Some(namespaces) = Folder::namespaces_in(&config.namespaces_dir) else { return Vec::new() };
    let known: Vec<_> = namespaces.iter().map(String::as_str).collect();
    let mut problems = Vec::new();
    for client in config.auth.iter().flatten() {
        for (right, grants) in [("read", &client.read), ("invalidate", &client.invalidate)] {
            for grant in grants.iter().filter(|grant| *grant != "*" && !namespaces.contains(grant)) {
                let (name, advice) = (&client.name, suggest(grant, &known));
                problems.push(format!("client `{name}`: `{right}` names `{grant}`, which is no namespace; {advice}"));
            }
        }
    }
    problems
}
