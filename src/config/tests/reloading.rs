//! The folder of policies, one look at a time.

use super::POLICY;
use crate::config::Driver;
use crate::config::folder::Folder;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use tempfile::TempDir;

struct Watched {
    root: TempDir,
    folder: Folder,
}

impl Watched {
    /// Begins as the watcher does: with the policy `a` in force, and no file read.
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let path = root.path().join("namespaces");
        fs::create_dir(&path).unwrap();
        let initial = crate::policy::Policy { namespace: "a".into(), ..super::policy(&with_ttl(1)) };
        let folder = Folder::new(path, [("shop".into(), Some(Driver::MySql))].into(), vec![initial]);
        let watched = Self { root, folder };
        watched.write("a.yaml", &with_ttl(1));
        watched
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("namespaces").join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Each namespace with its ttl, and how many problems there are.
    fn after(&mut self, looks: usize) -> (String, usize) {
        for _ in 0..looks {
            self.folder.look();
        }
        let (policies, problems) = self.folder.resolve();
        let shown: Vec<_> = policies.iter().map(|each| format!("{}={}", each.namespace, each.ttl.as_secs())).collect();
        (shown.join(" "), problems.len())
    }
}

/// Files of different lengths, so that no test rests on the resolution of timestamps.
fn with_ttl(seconds: usize) -> String {
    format!("{POLICY}ttl: {seconds}s{}", "\n".repeat(seconds))
}

#[test]
fn files_are_added_changed_and_removed() {
    let mut watched = Watched::new();
    assert_eq!(watched.after(2), ("a=1".into(), 0));
    assert!(!watched.folder.look(), "an idle folder is not read again");
    watched.write("a.yaml", &with_ttl(2));
    watched.write("b.yml", &with_ttl(3));
    assert_eq!(watched.after(2), ("a=2 b=3".into(), 0));
    fs::remove_file(watched.path("a.yaml")).unwrap();
    assert!(!watched.folder.look() && watched.folder.look());
    assert_eq!(watched.after(0), ("b=3".into(), 0));
}

#[test]
fn a_broken_file_keeps_its_policy_and_holds_up_no_other() {
    let mut watched = Watched::new();
    watched.write("a.yaml", "ttl: [");
    watched.write("b.yaml", &with_ttl(3));
    assert_eq!(watched.after(2), ("a=1 b=3".into(), 1));
    watched.write("a.yaml", &with_ttl(2));
    assert_eq!(watched.after(2), ("a=2 b=3".into(), 0));
}

#[test]
fn a_file_that_is_being_written_or_replaced_is_left_alone() {
    let mut watched = Watched::new();
    watched.after(2);
    watched.write("a.yaml", POLICY);
    assert_eq!(watched.after(1), ("a=1".into(), 0), "this half is valid");
    fs::remove_file(watched.path("a.yaml")).unwrap();
    assert_eq!(watched.after(1), ("a=1".into(), 0));
    watched.write("a.yaml", &with_ttl(2));
    assert_eq!(watched.after(1), ("a=1".into(), 0));
    assert_eq!(watched.after(1), ("a=2".into(), 0));
}

#[test]
fn an_unreadable_folder_or_file_keeps_the_policies() {
    let mut watched = Watched::new();
    watched.after(2);
    let aside = watched.root.path().join("aside");
    fs::rename(watched.path(""), &aside).unwrap();
    assert!(watched.folder.look());
    assert_eq!(watched.after(3), ("a=1".into(), 1));
    fs::rename(&aside, watched.path("")).unwrap();
    assert!(watched.folder.look());
    assert_eq!(watched.after(0), ("a=1".into(), 0));
    fs::remove_file(watched.path("a.yaml")).unwrap();
    symlink("nowhere", watched.path("a.yaml")).unwrap();
    assert_eq!(watched.after(3), ("a=1".into(), 1));
}

#[test]
fn a_config_maps_swap_is_seen() {
    let mut watched = Watched::new();
    fs::remove_file(watched.path("a.yaml")).unwrap();
    symlink("..data/a.yaml", watched.path("a.yaml")).unwrap();
    for ttl in [2, 3] {
        let version = format!("..version{ttl}");
        fs::create_dir(watched.path(&version)).unwrap();
        watched.write(&format!("{version}/a.yaml"), &format!("{POLICY}ttl: {ttl}s"));
        symlink(&version, watched.path("..data_tmp")).unwrap();
        fs::rename(watched.path("..data_tmp"), watched.path("..data")).unwrap();
        assert_eq!(watched.after(2), (format!("a={ttl}"), 0));
    }
}

#[test]
fn a_policy_waits_for_the_namespace_that_it_follows() {
    let mut watched = Watched::new();
    watched.write("a.yaml", &format!("{}invalidate_with: [{{namespace: b, scope: key}}]", with_ttl(2)));
    assert_eq!(watched.after(2), ("a=1".into(), 1));
    watched.write("b.yaml", &with_ttl(3));
    assert_eq!(watched.after(2), ("a=2 b=3".into(), 0));
}
