//! Commits that are in the log and not yet visible, because they wait for a standby that does not exist.

use super::Database;
use cachegate::config::Driver;

impl Database {
    /// It may restart the server, and PostgreSQL holds commits from here on.
    pub async fn prepare_to_hold_commits(&mut self) {
        if self.driver == Driver::Postgres {
            // A reload would reach the process that enforces the setting only a little later.
            return self.restart_with(&["--synchronous_standby_names=absent"]).await;
        }
        if !self.is_mariadb().await {
            self.execute("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'").await;
        }
        self.set_semi_sync("wait_point = AFTER_SYNC").await;
        self.set_semi_sync("timeout = 100000").await;
    }

    pub async fn hold_commits(&self) {
        if self.driver == Driver::MySql {
            self.set_semi_sync("enabled = 1").await;
        }
    }

    /// Lets those go that are waiting.
    pub async fn release_commits(&self) {
        if self.driver == Driver::MySql {
            self.set_semi_sync("enabled = 0").await;
        } else {
            self.execute("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await;
        }
    }

    async fn set_semi_sync(&self, setting: &str) {
        let role = if self.is_mariadb().await { "master" } else { "source" };
        self.execute(&format!("SET GLOBAL rpl_semi_sync_{role}_{setting}")).await;
    }
}
