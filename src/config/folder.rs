//! The folder of policies: which files it has, what each said when last read, and the last good policy of each.

use super::policy::{self, OriginDrivers, Unlinked};
use super::problems::{FieldPlace, Problems, suggest};
use super::scalar::{NAME_RULE, is_name};
use super::yaml;
use crate::file_stamp::FileStamp;
use crate::key::{KeyRules, KeyType};
use crate::policy::{Policy, Scope};
use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// `None` for what is not a regular file. Links are followed.
fn stamp_of(file: &Path) -> Option<FileStamp> {
    fs::metadata(file).ok().filter(fs::Metadata::is_file).as_ref().map(FileStamp::of)
}

type Listing = BTreeMap<OsString, Option<FileStamp>>;

struct File {
    /// `None` if reading failed, so that it is tried again.
    stamp: Option<FileStamp>,
    parsed: Option<Unlinked>,
    problems: Vec<String>,
}

pub struct Folder {
    path: PathBuf,
    origins: OriginDrivers,
    /// What the previous look saw.
    listing: Option<Listing>,
    listing_problem: Option<String>,
    files: BTreeMap<OsString, File>,
    good: BTreeMap<String, Policy>,
}

impl Folder {
    pub fn new(path: PathBuf, origins: OriginDrivers, good: Vec<Policy>) -> Self {
        let good = good.into_iter().map(|policy| (policy.namespace.clone(), policy)).collect();
        Self { path, origins, listing: None, listing_problem: None, files: BTreeMap::new(), good }
    }

    /// The namespace of each file, whatever it holds. `None` if the folder cannot be read.
    pub fn namespaces_in(path: &Path) -> Option<Vec<String>> {
        let listing = Self::new(path.into(), OriginDrivers::new(), Vec::new()).list()?;
        Some(listing.keys().map(namespace_of).collect())
    }

    pub fn read_all(&mut self) {
        self.listing = self.list();
        for name in self.listing.iter().flat_map(Listing::keys) {
            self.files.insert(name.clone(), self.read(name));
        }
    }

    /// Takes in each change that the previous look also saw, and says whether there was any.
    ///
    /// The wait is for files that are being written or replaced: half a query can be valid, and wrong.
    pub fn look(&mut self) -> bool {
        let had_problem = self.listing_problem.is_some();
        let now = self.list();
        let before = std::mem::replace(&mut self.listing, now);
        let (Some(before), Some(now)) = (&before, &self.listing) else { return had_problem != self.listing.is_none() };
        let count = self.files.len() + self.good.len();
        self.files.retain(|name, _| before.contains_key(name) || now.contains_key(name));
        let listed: HashSet<_> =
            before.keys().chain(now.keys()).filter_map(|name| Path::new(name).file_stem()).collect();
        self.good.retain(|namespace, _| listed.contains(OsStr::new(namespace)));
        let mut changed = self.files.len() + self.good.len() != count;
        for (name, stamp) in now {
            let current = stamp.is_some() && self.files.get(name).is_some_and(|file| file.stamp == *stamp);
            if !current && before.get(name) == Some(stamp) {
                let file = self.read(name);
                if stamp_of(&self.path.join(name)) == *stamp {
                    self.files.insert(name.clone(), file);
                    changed = true;
                }
            }
        }
        changed
    }

    /// The last good policy of each namespace, and what is wrong with the files.
    pub fn resolve(&mut self) -> (Vec<Policy>, Vec<String>) {
        let mut lines = Vec::from_iter(self.listing_problem.clone());
        let mut namespaces = BTreeMap::<_, Vec<_>>::new();
        for (name, file) in &self.files {
            namespaces.entry(namespace_of(name)).or_default().push((name, file));
        }
        let mut keys: BTreeMap<_, _> =
            self.good.iter().map(|(name, good)| (name.clone(), Some(good.key.clone()))).collect();
        for (namespace, files) in &namespaces {
            let sound = files[0].1.parsed.as_ref().filter(|_| files[0].1.problems.is_empty());
            keys.insert(namespace.clone(), sound.map(|parsed| parsed.policy.key.clone()));
        }
        for (namespace, files) in namespaces {
            for (name, file) in &files {
                let mut problems = Problems::new(&self.path.join(name));
                if files.len() > 1 {
                    problems
                        .add(&FieldPlace::default(), "another file has this name with a different ending; keep one");
                }
                if let Some(parsed) = &file.parsed {
                    check_links(parsed, &keys, &mut problems);
                    if problems.is_empty() && file.problems.is_empty() {
                        self.good.insert(namespace.clone(), parsed.policy.clone());
                    }
                }
                lines.extend(file.problems.iter().cloned().chain(problems.into_lines()));
            }
        }
        (self.good.values().cloned().collect(), lines)
    }

    pub fn file_of(&self, namespace: &str) -> PathBuf {
        let name = self.files.keys().find(|name| namespace_of(name) == namespace);
        self.path.join(name.map_or(OsStr::new(namespace), OsString::as_os_str))
    }

    fn list(&mut self) -> Option<Listing> {
        let listing = fs::read_dir(&self.path).and_then(|entries| {
            let names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            let names = names.into_iter().filter(|name| is_policy_file(Path::new(name)));
            Ok(names.map(|name| (name.clone(), stamp_of(&self.path.join(name)))).collect())
        });
        let describe = |error| format!("{}: cannot read `namespaces_dir`: {error}", self.path.display());
        self.listing_problem = listing.as_ref().err().map(describe);
        listing.ok()
    }

    fn read(&self, name: &OsString) -> File {
        let (path, namespace) = (self.path.join(name), namespace_of(name));
        let mut problems = Problems::new(&path);
        if !is_name(&namespace) {
            problems
                .add(&FieldPlace::default(), format!("the file's name is its namespace, which must be {NAME_RULE}"));
        }
        let stamp = stamp_of(&path);
        let bytes =
            stamp.ok_or_else(|| io::Error::other("it is no file, or a link to none")).and_then(|_| yaml::read(&path));
        let (stamp, parsed) = match bytes {
            Ok(bytes) => (stamp, policy::parse(&namespace, &bytes, &self.origins, &mut problems)),
            Err(error) => {
                problems.add(&FieldPlace::default(), format!("cannot read the file: {error}"));
                (None, None)
            }
        };
        File { stamp, parsed, problems: problems.into_lines() }
    }
}

/// Hidden files are editors' and Kubernetes's own.
fn is_policy_file(name: &Path) -> bool {
    !name.as_os_str().as_encoded_bytes().starts_with(b".")
        && name
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
}

fn namespace_of(name: &OsString) -> String {
    Path::new(name).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// `keys` has every namespace, with its key rules unless its file is broken.
fn check_links(parsed: &Unlinked, keys: &BTreeMap<String, Option<KeyRules>>, problems: &mut Problems) {
    let sound = keys.get(&parsed.policy.namespace).is_some_and(Option::is_some);
    for (rule, place) in parsed.policy.invalidate_with.iter().zip(&parsed.rule_places) {
        let other = &rule.namespace;
        match keys.get(other) {
            None => {
                let advice = suggest(other, &keys.keys().map(String::as_str).collect::<Vec<_>>());
                problems.add(place, format!("there is no namespace `{other}`; {advice}"));
            }
            Some(Some(key)) if sound && rule.scope == Scope::Key && !spelt_alike(key, &parsed.policy.key) => {
                problems.add(place, format!("keys of `{other}` have another form than keys here; use `scope: all`"));
            }
            Some(_) => {}
        }
    }
}

/// Whether a group of one namespace can also be a group of the other.
fn spelt_alike(one: &KeyRules, other: &KeyRules) -> bool {
    if !one.composite && !other.composite {
        return one.parts.len() == other.parts.len();
    }
    let ints = |rules: &KeyRules| -> Vec<bool> { rules.group_parts().map(|part| part.kind == KeyType::Int).collect() };
    // A plain key may name a group of one part.
    (one.composite == other.composite || one.has_variants() || other.has_variants()) && ints(one) == ints(other)
}
