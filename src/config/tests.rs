mod format_v1;
mod mistakes;
mod reloading;
mod spellings;

use super::environment::Variables;
use super::inspect::{Inspection, inspect_with};
use crate::policy::Policy;
use std::fs;
use std::path::Path;

const CONFIG: &str = "origins:\n  shop:\n    url: mysql://db/shop\n";
const POLICY: &str = "origin: shop\nquery: SELECT name FROM product WHERE id = :key\nkey: {type: int}\n";

fn inspect(file: &Path) -> Inspection {
    let value_of = &|name: &str| match name {
        "EMPTY" => Some(String::new()),
        "TRICKY" => Some(" a: [b] # ${UNSET}".into()),
        "EIGHT" => Some("8".into()),
        _ if name.ends_with("PASSWORD") || name.ends_with("TOKEN") => Some("hunter2".into()),
        _ => None,
    };
    inspect_with(file, Variables { value_of, may_be_unset: false })
}

/// The problems come without the folder's path.
fn inspect_files(config: impl AsRef<[u8]>, policies: &[(&str, &str)]) -> Inspection {
    let folder = tempfile::tempdir().unwrap();
    let namespaces = folder.path().join("namespaces");
    fs::create_dir(&namespaces).unwrap();
    fs::write(folder.path().join("cachegate.yaml"), config).unwrap();
    policies.iter().for_each(|(name, text)| fs::write(namespaces.join(name), text).unwrap());
    let mut found = inspect(&folder.path().join("cachegate.yaml"));
    for prefix in [&namespaces, folder.path()].map(|path| format!("{}/", path.display())) {
        found.problems = found.problems.iter().map(|problem| problem.replace(&prefix, "")).collect();
    }
    found
}

fn policy(text: &str) -> Policy {
    let mut found = inspect_files(CONFIG, &[("product.yaml", text)]);
    assert_eq!(found.problems, [""; 0], "{text}");
    found.policies.remove(0)
}
