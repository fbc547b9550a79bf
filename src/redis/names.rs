//! Every key and channel name. Replicas of different versions must agree on them.

use crate::key::Folded;

pub const SHARDS: usize = 32;

/// Hash tags whose slots are spread evenly over a cluster, one in each run of 512.
const TAGS: [&str; SHARDS] = [
    "6u", "by", "25", "f9", "tf", "db", "o2", "gg", "8c", "06", "po", "4v", "ed", "m1", "fa", "iq", "k4", "ca", "4h",
    "x5", "63", "ez", "2s", "yk", "z6", "rc", "ab", "i7", "c9", "tx", "gy", "p8",
];

/// The keys that one command may name together. Outside a cluster there is only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard(pub usize);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ShardSet([bool; SHARDS]);

impl ShardSet {
    pub fn contains(&self, shard: Shard) -> bool {
        self.0[shard.0]
    }

    pub fn set(&mut self, shard: Shard, is_in: bool) {
        self.0[shard.0] = is_in;
    }

    pub fn iter(self) -> impl Iterator<Item = Shard> {
        (0..SHARDS).map(Shard).filter(move |shard| self.contains(*shard))
    }
}

impl FromIterator<Shard> for ShardSet {
    fn from_iter<Shards: IntoIterator<Item = Shard>>(shards: Shards) -> Self {
        let mut set = Self::default();
        shards.into_iter().for_each(|shard| set.set(shard, true));
        set
    }
}

#[derive(Clone, Copy)]
pub enum NameKind {
    Token,
    Entry,
    Pieces,
}

pub struct Names {
    prefix: String,
    clustered: bool,
    control: String,
    appended_channel: String,
    settled_channel: String,
}

impl Names {
    pub fn new(prefix: &str, clustered: bool) -> Self {
        Self {
            prefix: prefix.into(),
            clustered,
            control: format!("{prefix}:control"),
            appended_channel: format!("{prefix}:appended"),
            settled_channel: format!("{prefix}:settled"),
        }
    }

    pub fn is_clustered(&self) -> bool {
        self.clustered
    }

    pub fn control(&self) -> &str {
        &self.control
    }

    /// Told when the log grows.
    pub fn appended_channel(&self) -> &str {
        &self.appended_channel
    }

    /// Told when every replica has applied more of the log.
    pub fn settled_channel(&self) -> &str {
        &self.settled_channel
    }

    /// Both the key of an origin's follower, and the channel of its asks and answers.
    pub fn follower(&self, origin: &str) -> String {
        format!("{}:follow:{origin}", self.prefix)
    }

    /// Of the hashes that stand for hidden keys. In a cluster it is beside `control`, whose shard has to be up.
    pub fn salt(&self) -> String {
        if self.clustered {
            format!("{}:salt{{{}}}", self.prefix, self.control)
        } else {
            format!("{}:salt", self.prefix)
        }
    }

    pub fn shards(&self) -> impl Iterator<Item = Shard> + use<> {
        (0..if self.clustered { SHARDS } else { 1 }).map(Shard)
    }

    pub fn shard(&self, fold_hash: u64) -> Shard {
        Shard(if self.clustered { (fold_hash % SHARDS as u64) as usize } else { 0 })
    }

    /// A key of the shard that never holds anything, since no namespace has an empty name.
    pub fn unused_key(&self, shard: Shard) -> String {
        self.namer(NameKind::Token, shard, "").into_stem()
    }

    pub fn namer(&self, kind: NameKind, shard: Shard, namespace: &str) -> Namer {
        let kind = match kind {
            NameKind::Token => ":t:",
            NameKind::Entry => ":e:",
            NameKind::Pieces => ":p:",
        };
        // The tag comes before the caller's key, so braces in the key cannot choose the slot.
        let tag = if self.clustered { [":{", TAGS[shard.0], "}"] } else { [""; 3] };
        let name = [&self.prefix, tag[0], tag[1], tag[2], kind, namespace, ":"].concat();
        Namer { stem: name.len(), name }
    }
}

/// Names one key after another in the same buffer.
pub struct Namer {
    name: String,
    stem: usize,
}

impl Namer {
    /// What all its names begin with.
    pub fn into_stem(mut self) -> String {
        self.name.truncate(self.stem);
        self.name
    }

    pub fn name(&mut self, key: &Folded) -> &str {
        self.name.truncate(self.stem);
        self.name.push_str(key.as_str());
        &self.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use redis::cluster_routing::Slot;

    #[test]
    fn names_are_pinned() {
        let key = Folded::of("A{b}");
        for (clustered, kind, name) in [
            (false, NameKind::Entry, "cachegate:e:product:a{b}"),
            (false, NameKind::Token, "cachegate:t:product:a{b}"),
            (true, NameKind::Pieces, "cachegate:{by}:p:product:a{b}"),
        ] {
            let names = Names::new("cachegate", clustered);
            assert_eq!(names.namer(kind, names.shard(33), "product").name(&key), name);
        }
    }

    #[test]
    fn tags_are_spread_over_the_slots() {
        for (index, tag) in (0..).zip(TAGS) {
            let run = index * 512..(index + 1) * 512;
            assert!(run.filter_map(Slot::new).any(|slot| slot == Slot::for_key(tag)), "{tag}");
        }
    }
}
