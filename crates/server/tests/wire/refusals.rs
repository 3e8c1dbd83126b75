//! What the server refuses, and the errors that the client then gives.

use std::{fs, time::Duration};

use deltatap_server::{Config, Server, SharedTable};
use deltatap_sharing::{At, ErrorKind, Format, Query, TableName};

use crate::rig::{Rig, bearer, client_for, file, metadata, protocol, second, table};

async fn assert_refused(rig: &Rig, query: Query, code: &str, phrase: &str) {
    let error = rig.client.query(&table(), &query).await.unwrap_err();
    assert_eq!((error.status(), error.code()), (Some(400), Some(code)), "{error}");
    assert!(error.to_string().contains(phrase), "{error}");
    assert!(!error.to_string().contains(rig.log.folder.path().to_str().unwrap()), "{error}");
}

const INVALID: &str = "INVALID_PARAMETER_VALUE";

#[tokio::test]
async fn a_wrong_token_and_an_unknown_table_are_refused_at_once() {
    let rig = Rig::start().await;
    let stranger = client_for(&bearer(rig.server.endpoint(), "wrong").to_string()).build().unwrap();
    assert_eq!(stranger.shares().await.unwrap_err().kind(), ErrorKind::Unauthorized);
    assert_eq!(stranger.version(&table()).await.unwrap_err().status(), Some(401));
    let error = rig.client.version(&TableName::new("sales", "eu", "order")).await.unwrap_err();
    assert_eq!((error.status(), error.code()), (Some(404), Some("RESOURCE_DOES_NOT_EXIST")));
    assert_eq!(rig.proxy.counts().versions, 1);
}

#[tokio::test]
async fn history_that_is_not_shared_is_not_served() {
    let rig = Rig::start_with(|config| config.tables[0].history = false).await;
    for query in [Query::snapshot(At::Version(3)), Query::snapshot(second(0)), Query::range(0, None)] {
        assert_refused(&rig, query, INVALID, "history sharing is not enabled").await;
    }
    assert_refused(&rig, Query::changes(At::Version(0), At::Latest), INVALID, "cdf is not enabled").await;
    assert_eq!(rig.client.query(&table(), &Query::snapshot(At::Latest).max_files(1)).await.unwrap().files.len(), 4);
}

#[tokio::test]
async fn versions_that_the_log_cannot_give_are_errors_and_never_gaps() {
    let mut rig = Rig::start().await;
    let from = |version| Query::changes(At::Version(version), At::Latest);
    assert_refused(&rig, from(4), INVALID, "Start version cannot be greater than the latest").await;
    assert_refused(&rig, Query::range(0, Some(4)), INVALID, "End version cannot be greater than the latest").await;
    assert_refused(&rig, Query::snapshot(At::Version(4)), "MALFORMED_REQUEST", "does not exist").await;
    assert_refused(&rig, Query::snapshot(second(181)), INVALID, "is after the latest").await;

    rig.log.commit([metadata("t", false)]);
    rig.log.commit([metadata("t", true)]);
    assert_refused(&rig, from(0), INVALID, "change data was not recorded for version 4").await;

    fs::remove_file(rig.log.folder.path().join(format!("_delta_log/{:020}.json", 2))).unwrap();
    assert_refused(&rig, Query::range(0, Some(3)), INVALID, "Cannot time travel").await;
    assert_refused(&rig, Query::snapshot(At::Version(3)), "MALFORMED_REQUEST", "truncated").await;
    fs::remove_dir_all(&rig.log.folder).unwrap();
    assert_refused(&rig, from(0), "RESOURCE_DOES_NOT_EXIST", "table files missing").await;
}

#[tokio::test]
async fn a_table_is_refused_to_a_client_that_would_misread_it() {
    let mut rig = Rig::start().await;
    rig.log.commit([protocol(&["deletionVectors"])]);
    for query in [Query::snapshot(At::Latest), Query::range(0, None)] {
        assert_refused(&rig, query.format(Format::Parquet), "UNSUPPORTED_OPERATION", "deletionvectors").await;
    }
    rig.client = client_for(&rig.server.profile()).reader_features(["columnMapping"]).build().unwrap();
    assert_refused(&rig, Query::snapshot(At::Latest), "UNSUPPORTED_OPERATION", "deletionvectors").await;
    rig.log.commit([protocol(&["novelty"])]);
    assert_refused(&rig, Query::snapshot(At::Latest), "UNSUPPORTED_OPERATION", "novelty").await;
}

#[tokio::test]
async fn a_url_reaches_only_the_file_that_was_signed_and_only_in_time() {
    let rig = Rig::start().await;
    let reply = rig.client.query(&table(), &Query::snapshot(At::Latest)).await.unwrap();
    let [(path, signature), (other_path, _)] = [0, 1].map(|at| reply.files[at].url.expose().split_once('?').unwrap());
    let extended = signature.replace("expires=", "expires=9");
    for altered in [format!("{other_path}?{signature}"), format!("{path}?{extended}"), path.to_owned()] {
        assert_eq!(rig.client.download(&altered.into(), None).await.unwrap_err().status(), Some(403));
    }
    fs::remove_file(rig.log.folder.path().join("delta")).unwrap();
    assert_eq!(rig.client.download(&reply.files[0].url, Some(0..1)).await.unwrap_err().kind(), ErrorKind::FileNotFound);

    let rig = Rig::start_with(|config| config.url_lifetime = Duration::ZERO).await;
    let reply = rig.client.query(&table(), &Query::snapshot(At::Latest)).await.unwrap();
    assert_eq!(rig.client.download(&reply.files[0].url, None).await.unwrap_err().kind(), ErrorKind::UrlRefused);
}

#[tokio::test]
async fn a_log_cannot_share_a_file_outside_its_table() {
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    let name = elsewhere.path().file_name().unwrap().display();
    for path in [format!("../{name}"), format!("%2E%2E/{name}"), format!("file://{}", elsewhere.path().display())] {
        let mut rig = Rig::start().await;
        rig.log.commit([file("add", &path)]);
        assert_refused(&rig, Query::snapshot(At::Latest), "UNSUPPORTED_OPERATION", "outside its own folder").await;
    }
}

#[tokio::test]
async fn a_token_of_one_table_does_not_open_the_history_of_another() {
    let rig = Rig::start_with(|config| {
        let twin = SharedTable::new("sales.eu.twin", config.tables[0].location.clone());
        config.tables.push(twin.unwrap());
    })
    .await;
    let query = Query::snapshot(At::Latest).refreshable();
    let reply = rig.client.query(&TableName::new("sales", "eu", "twin"), &query).await.unwrap();
    assert_refused(&rig, query.refresh(reply.refresh_token.unwrap()), INVALID, "Query parameter mismatch").await;
}

#[tokio::test]
async fn a_server_does_not_start_open_to_all_or_with_a_name_taken_twice() {
    let open = Config { token: "".into(), ..Config::new([]) };
    assert!(Server::bind("127.0.0.1:0", open).await.unwrap_err().to_string().contains("token is empty"));
    let twice = Config::new(["a.b.c", "A.B.C"].map(|name| SharedTable::local(name, "table").unwrap()));
    assert!(Server::bind("127.0.0.1:0", twice).await.unwrap_err().to_string().contains("shared twice"));
}

#[tokio::test]
async fn a_dropped_server_stops_answering() {
    let Rig { server, client, .. } = Rig::start().await;
    let direct = client_for(&server.profile()).build().unwrap();
    direct.shares().await.unwrap();
    drop((server, client));
    tokio::task::yield_now().await;
    assert_eq!(direct.shares().await.unwrap_err().kind(), ErrorKind::Transport);
}
