//! Connecting to Postgres: TLS, libpq's environment variables and files, and the errors that poolers answer with.

use std::{fs, os::unix::fs::PermissionsExt};

use deltatap_testkit::services::Pooler;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::*;

impl Scene {
    /// Runs once, with the project's folder as the home folder.
    async fn once_with(&self, url: &str, variables: &[(&str, &str)]) -> Output {
        self.sink(json!({"url": url}));
        let mut command = self.project.command(&["run", "--once", "p.yaml"]);
        command.env("HOME", self.project.path("")).envs(variables.iter().copied());
        self.project.spawn(command).wait().await
    }

    /// The server's `host:port`, and the database's name.
    fn server_and_database(&self) -> (&str, &str) {
        self.db.url.split_once('@').and_then(|(_, rest)| rest.split_once('/')).unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer: run tests/run"]
async fn the_certificates_of_the_postgres_manual_are_used_and_verified_as_by_libpq() {
    let scene = Scene::new("", json!({})).await;
    let authority = Postgres::ca_file();
    let self_signed = authority.with_file_name("self-signed.pem");
    for (pooler, right, wrong) in [
        (Pooler::Usual, &authority, &self_signed),
        (Pooler::OldTls, &authority, &self_signed),
        (Pooler::SelfSigned, &self_signed, &authority),
    ] {
        let by_name = pooler.url(&scene.db.url);
        let right = right.display();
        let wrong = wrong.display();
        let by_address = by_name.replace("localhost", "127.0.0.1");
        for (url, works) in [
            (by_name.clone(), true),
            (format!("{by_name}?sslmode=verify-full&sslrootcert={right}"), true),
            (format!("{by_name}?sslmode=verify-ca&sslrootcert={wrong}"), false),
            (format!("{by_address}?sslmode=verify-ca&sslrootcert={right}"), true),
            (format!("{by_address}?sslmode=verify-full&sslrootcert={right}"), false),
        ] {
            let by_libpq = Postgres::program("psql").args([&url, "-c", "SELECT"]).output().unwrap();
            assert_eq!(by_libpq.status.success(), works, "{url}");
            let output = scene.once_with(&url, &[]).await;
            if works {
                output.succeeds()
            } else {
                output.ends(2, &["cannot set up TLS"])
            };
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_failed_handshake_is_never_followed_by_plain_text() {
    let scene = Scene::new("", json!({})).await;
    let other = deltatap_testkit::tls::Identity::generate();
    let url = format!("{}?sslrootcert={}", scene.db.url, other.ca_file.path().display());
    scene.once_with(&url, &[]).await.ends(2, &["cannot set up TLS"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn the_variables_and_files_of_libpq_fill_in_what_the_url_leaves_out() {
    let scene = Scene::new("", json!({})).await;
    let url = &scene.db.url;
    let authority = Postgres::ca_file();
    let (server, database) = scene.server_and_database();
    let port = server.split_once(':').unwrap().1;
    scene.once_with(url, &[("PGSSLMODE", "verify-full")]).await.ends(2, &["cannot set up TLS"]);
    scene.once_with(&format!("{url}?sslmode=require"), &[("PGSSLMODE", "verify-full")]).await.succeeds();
    scene.once_with(url, &[("PGSSLCERT", "absent.crt")]).await.succeeds();
    scene.once_with(url, &[("PGSSLCRL", "revoked.pem")]).await.ends(2, &["PGSSLCRL"]);
    let variables = [
        ("PGHOST", "localhost"),
        ("PGPORT", port),
        ("PGUSER", "postgres"),
        ("PGPASSWORD", "test-password"),
        ("PGSSLMODE", "verify-full"),
        ("PGSSLROOTCERT", authority.to_str().unwrap()),
    ];
    scene.once_with(&format!("postgres:///{database}"), &variables).await.succeeds();

    scene.project.write(".pg_service.conf", format!("[shop]\nhost=localhost\nport={port}\ndbname={database}\n"));
    scene.project.write(".pgpass", format!("other:*:*:*:wrong\nlocalhost:{port}:*:postgres:test-password\n"));
    fs::create_dir(scene.project.path(".postgresql")).unwrap();
    fs::copy(&authority, scene.project.path(".postgresql/root.crt")).unwrap();
    let from_files = format!("service=shop host=localhost port={port} user=postgres sslmode=verify-full");
    fs::set_permissions(scene.project.path(".pgpass"), PermissionsExt::from_mode(0o644)).unwrap();
    scene.once_with(&from_files, &[]).await.ends(4, &["chmod 600"]);
    fs::set_permissions(scene.project.path(".pgpass"), PermissionsExt::from_mode(0o600)).unwrap();
    let output = scene.once_with(&from_files, &[]).await.succeeds();
    assert!(output.stderr.contains(database) && !output.stderr.contains("test-password"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn the_primary_may_be_asked_for_among_several_hosts() {
    let scene = Scene::new("", json!({})).await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = scene.db.url.replace('@', &format!("@{},", closed.local_addr().unwrap()));
    scene.once_with(&format!("{url}?target_session_attrs=primary"), &[]).await.succeeds();
    scene.once_with(&format!("{url}?target_session_attrs=standby"), &[]).await.ends(2, &["takes no writes"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer: run tests/run"]
async fn what_pgbouncer_will_always_refuse_stops_the_stream() {
    let scene = Scene::new("", json!({})).await;
    let url = Pooler::SelfSigned.url(&scene.db.url);
    scene.once_with(&format!("{url}?password=wrong"), &[]).await.ends(4, &["check the user and password"]);
    scene.once_with(&format!("{url}?user=nobody"), &[]).await.ends(4, &["check the user and password"]);
    scene.once_with(&format!("{url}?sslmode=disable"), &[]).await.ends(2, &["sslmode=require"]);
    scene.once_with(&format!("{url}?options=-cjit%3Doff"), &[]).await.ends(2, &["`options`"]);
    scene.once_with(&format!("{url}?sslmode=allow"), &[]).await.succeeds();
}

/// Refuses the first login with the error code XX000 and `message`. Later logins are passed on to `server`.
async fn refuse_once(server: String, message: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut first, _) = listener.accept().await.unwrap();
        let mut login = vec![0; first.read_u32().await.unwrap() as usize - 4];
        first.read_exact(&mut login).await.unwrap();
        let fields = format!("SFATAL\0CXX000\0M{message}\0\0");
        let length = (fields.len() as u32 + 4).to_be_bytes();
        first.write_all(&[b"E", &length[..], fields.as_bytes()].concat()).await.unwrap();
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&server).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    address
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_poolers_internal_error_is_retried_unless_it_is_about_the_login() {
    let scene = Scene::new("", json!({})).await;
    let server = scene.server_and_database().0;
    for (message, code) in [("Max client connections reached", 0), ("Tenant or user not found", 4)] {
        let url = scene.db.url.replace(server, &refuse_once(server.into(), message).await);
        scene.once_with(&format!("{url}?sslmode=disable"), &[]).await.ends(code, &[]);
    }
    scene.assert_mirrored().await;
}
