//! Ends an epoch whose log is outdated although its node has kept its `master_replid`.
//!
//! That happens when Sentinel fails over and back before it has demoted the first primary, whose log and entries then
//! lack what was invalidated on the second.

use super::{Coherence, control_script};
use crate::redis::{Connection, Failure, Script};
use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

static REPLACE: LazyLock<Script> = LazyLock::new(|| control_script(include_str!("replace.lua")));

const REMEMBERED_EPOCHS: usize = 64;

/// The latest epochs that this replica has followed and left.
#[derive(Default)]
pub struct LeftEpochs(VecDeque<Arc<str>>);

impl LeftEpochs {
    pub fn add(&mut self, epoch: Arc<str>) {
        self.0.push_front(epoch);
        self.0.truncate(REMEMBERED_EPOCHS);
    }

    pub fn contains(&self, epoch: &str) -> bool {
        self.0.iter().any(|left| **left == *epoch)
    }
}

impl Coherence {
    /// The `config-epoch` goes into a field of its own. As part of `node`, it would make versions that do not know it
    /// and versions that do end each other's epochs without end.
    pub(super) async fn replace_epoch(
        &self,
        connection: &Connection,
        epoch: &str,
        config_epoch: u64,
    ) -> Result<(), Failure> {
        connection.run(&REPLACE, self.command(&REPLACE).arg(epoch).arg(config_epoch)).await
    }
}
