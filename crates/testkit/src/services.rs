//! The throw-away services that `tests/run` starts. Asking for one that is not running fails the test.

use std::{path::PathBuf, process::Command};

use serde_json::{Value, json};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this test through tests/run"))
}

/// A name that no other test has.
pub fn unique_name() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple())
}

/// An interpreter with the packages of `tests/requirements.txt`.
pub fn python() -> Command {
    let mut command = Command::new(variable("DELTATAP_TEST_PYTHON"));
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// An empty database of a test's own, and a superuser's connection to it.
pub struct Postgres {
    pub url: String,
    pub client: Client,
}

pub async fn postgres() -> Postgres {
    let server = variable("DELTATAP_TEST_POSTGRES");
    let database = unique_name();
    Postgres::connect(format!("{server}/postgres")).await.execute(&format!("CREATE DATABASE {database}")).await;
    Postgres::connect(format!("{server}/{database}")).await
}

impl Postgres {
    pub async fn connect(url: String) -> Self {
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.expect("Postgres is running");
        tokio::spawn(connection);
        client.batch_execute("SET timezone = 'UTC'").await.expect("UTC is a zone");
        Self { url, client }
    }

    /// The authority that signed the server's certificate, which names `localhost` and not `127.0.0.1`.
    pub fn ca_file() -> PathBuf {
        variable("DELTATAP_TEST_POSTGRES_CA").into()
    }

    /// Makes a user with no privileges, and returns its name and a URL of this database for it.
    pub async fn new_user(&self) -> (String, String) {
        let user = unique_name();
        self.execute(&format!("CREATE USER {user} PASSWORD 'test-password'")).await;
        let url = self.url.replace("postgres:test-password", &format!("{user}:test-password"));
        (user, url)
    }

    /// One of the server's own programs, such as `pg_dump`.
    pub fn program(name: &str) -> Command {
        Command::new(PathBuf::from(variable("DELTATAP_TEST_POSTGRES_BIN")).join(name))
    }

    pub async fn execute(&self, sql: &str) {
        self.client.batch_execute(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    }

    /// Each row as Postgres's own text, with `|` between cells and `NULL` for null.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let messages = self.client.simple_query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        let text = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|cell| row.get(cell).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        messages.into_iter().filter_map(text).collect()
    }

    pub async fn has_table(&self, name: &str) -> bool {
        self.rows(&format!("SELECT to_regclass('{name}') IS NOT NULL")).await == ["t"]
    }
}

/// The PgBouncers in front of Postgres. All pool by transaction, and insist on TLS with a certificate that names
/// `localhost` only as its common name.
#[derive(Debug, Clone, Copy)]
pub enum Pooler {
    /// Its certificate is of X.509 version 1, from the authority of [`Postgres::ca_file`].
    Usual,
    /// The same certificate, and only TLS 1.2.
    OldTls,
    /// Its certificate is its own authority, and is in `self-signed.pem` beside [`Postgres::ca_file`].
    SelfSigned,
}

impl Pooler {
    /// The URL that leads through this pooler to the database of `url`.
    pub fn url(self, url: &str) -> String {
        let ports = variable("DELTATAP_TEST_PGBOUNCER_PORTS");
        let port = ports.split_whitespace().nth(self as usize).expect("each pooler has a port");
        let (login, server) = url.split_once('@').expect("the URL has a user");
        let (_, database) = server.split_once('/').expect("the URL has a database");
        format!("{login}@localhost:{port}/{database}")
    }
}

/// An unused prefix in an object store, and the `storage` options that reach it.
#[derive(Debug, Clone)]
pub struct Bucket {
    pub url: String,
    pub storage: Value,
}

pub fn s3() -> Bucket {
    let storage = json!({
        "endpoint": variable("DELTATAP_TEST_S3"),
        "region": "us-east-1",
        "access_key_id": "test-key",
        "secret_access_key": "test-secret",
        "allow_http": "true",
    });
    Bucket { url: format!("s3://lake/{}", unique_name()), storage }
}

pub fn azure() -> Bucket {
    let storage = json!({"connection_string": variable("DELTATAP_TEST_AZURE")});
    Bucket { url: format!("az://lake/{}", unique_name()), storage }
}
