//! How each database server is set up and started. `CACHEGATE_TEST_MYSQLD` names a MySQL to use in MariaDB's place.

use crate::support::process::{Process, run};
use cachegate::config::Driver;
use sqlx::{Connection, Executor, MySqlConnection, PgConnection};
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Each server runs the comment that is meant for it.
pub const UNCAPPED_RECURSION: &str =
    "SET @unused = 0 /*!80000 , cte_max_recursion_depth = 100000000 */ /*M! , max_recursive_iterations = 100000000 */;";

const NOBODY: u32 = 65534;

const TLS_FILES: [&str; 3] = ["server.pem", "server.key", "clients.pem"];

const FOLLOWABLE: &str = "wal_level = logical\nmax_slot_wal_keep_size = 1GB\n";

/// PostgreSQL's `reader`, `hashed` and `plain` need a password, and `certified` a certificate if TLS is on.
const LOGINS: &str = "local all reader scram-sha-256\nhost all reader all scram-sha-256\n\
                      host all hashed all md5\nhost all plain all password\nhost replication all all trust\n\
                      hostssl all certified all trust clientcert=verify-ca\nlocal all all trust\nhost all all all trust\n";

/// Makes the server's files in `folder`.
pub async fn install(driver: Driver, folder: &Path) {
    let mut command;
    if driver == Driver::Postgres {
        command = postgres("initdb", folder);
        command.args(["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]);
    } else if let Some(mysqld) = mysqld() {
        command = mysql(mysqld, folder);
        command.arg("--initialize-insecure");
    } else {
        command = mysql(find("mariadb-install-db"), folder);
        command.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
    }
    run(command).await;
    if driver == Driver::Postgres {
        std::fs::write(folder.join("data/pg_hba.conf"), LOGINS).unwrap();
        // As by ALTER SYSTEM, which could not undo an option on the command line.
        std::fs::write(folder.join("data/postgresql.auto.conf"), FOLLOWABLE).unwrap();
    }
}

/// Makes in `folder` the files of a standby of the PostgreSQL at `port`.
pub async fn install_standby(folder: &Path, port: u16) {
    let mut command = postgres("pg_basebackup", folder);
    command.args(["--host=127.0.0.1", "--username=postgres", "--write-recovery-conf", "--checkpoint=fast"]);
    command.arg("--no-sync").arg(format!("--port={port}"));
    run(command).await;
}

/// The next `spawn` serves TLS with them.
pub fn write_tls_files(folder: &Path, texts: [&str; 3]) {
    for (name, text) in TLS_FILES.iter().zip(texts) {
        let file = folder.join(name);
        std::fs::write(&file, text).unwrap();
        // PostgreSQL insists that its key is its own.
        std::fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(&file, Some(folder.metadata().unwrap().uid()), None).unwrap();
    }
}

pub fn spawn(driver: Driver, folder: &Path, port: u16, options: &[&str]) -> Process {
    let mut command;
    if driver == Driver::Postgres {
        command = postgres("postgres", folder);
        command.args(["--listen_addresses=127.0.0.1", "--fsync=off"]);
        command.arg(format!("--unix_socket_directories={}", folder.display()));
        command.args(["--shared_buffers=32MB", "--log_statement=all", "--log_parameter_max_length=0"]);
    } else {
        command = mysql(mysqld().unwrap_or_else(|| find("mariadbd")), folder);
        command.args(["--bind-address=127.0.0.1", "--socket=server.sock", "--loose-mysqlx=off"]);
        command.args(["--innodb-flush-log-at-trx-commit=2", "--max-allowed-packet=256M"]);
        command.args(["--character-set-server=utf8mb4", "--performance-schema=off"]);
        command.args(["--log-bin=binlog", "--binlog-format=ROW", "--sync-binlog=0"]);
        command.arg(format!("--server-id={port}"));
        if mysqld().is_some() {
            command.arg(format!("--gtid-mode={}", gtid_mode())).arg("--enforce-gtid-consistency=ON");
        }
    }
    if folder.join(TLS_FILES[0]).exists() {
        let options = match driver {
            Driver::Postgres => ["--ssl_cert_file", "--ssl_key_file", "--ssl_ca_file"],
            _ => ["--ssl-cert", "--ssl-key", "--ssl-ca"],
        };
        for (option, name) in options.iter().zip(TLS_FILES) {
            command.arg(format!("{option}={}", folder.join(name).display()));
        }
        command.args((driver == Driver::Postgres).then_some("--ssl=on"));
    }
    Process::spawn(&format!("{driver:?}"), command.arg(format!("--port={port}")).args(options))
}

/// Succeeds once the database in `url` can be used.
pub async fn ready(driver: Driver, url: &str) -> sqlx::Result<()> {
    if driver == Driver::Postgres {
        return PgConnection::connect(&format!("{url}?sslmode=disable")).await?.close().await;
    }
    let mut connection = MySqlConnection::connect(&url.replace("/shop", "/")).await?;
    connection.execute("CREATE DATABASE IF NOT EXISTS shop").await?;
    connection.close().await
}

fn mysqld() -> Option<PathBuf> {
    std::env::var_os("CACHEGATE_TEST_MYSQLD").map(PathBuf::from)
}

/// `CACHEGATE_TEST_GTIDS` is `on` or `off`. Without it, MySQL has none, as 8.4 does by default.
fn gtid_mode() -> String {
    std::env::var("CACHEGATE_TEST_GTIDS").unwrap_or("off".into())
}

fn mysql(program: PathBuf, folder: &Path) -> Command {
    let mut command = Command::new(program);
    // A server that starts deletes the temporary tables that it finds, so none may share that folder.
    command.arg("--no-defaults").arg(format!("--tmpdir={}", folder.display()));
    command.arg(format!("--datadir={}", folder.join("data").display())).arg("--loose-innodb-log-file-size=16M");
    command.args(is_root().then_some("--user=root"));
    command
}

/// PgBouncer in transaction mode, with one connection that all its clients share.
pub fn spawn_pooler(folder: &Path, port: u16, server_port: u16, setting: &str) -> Process {
    let config = format!(
        "[databases]\n* = host=127.0.0.1 port={server_port} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
         default_pool_size = 1\n{setting}\n"
    );
    std::fs::write(folder.join("pgbouncer.ini"), config).unwrap();
    Process::spawn("PgBouncer", unprivileged("pgbouncer", folder).arg("pgbouncer.ini"))
}

fn postgres(program: &str, folder: &Path) -> Command {
    let mut command = unprivileged(program, folder);
    command.arg("-D").arg(folder.join("data"));
    command
}

/// For a program that refuses to run as root. Its user gets the folder.
fn unprivileged(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(find(program));
    command.current_dir(folder);
    if is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn is_root() -> bool {
    tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0
}

/// Debian keeps servers off a user's PATH.
fn find(program: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let mut candidates = folders.chain(versions.map(|version| version.path().join("bin"))).map(|bin| bin.join(program));
    candidates.find(|file| file.is_file()).unwrap_or_else(|| panic!("{program} is missing; scripts/test installs it"))
}
