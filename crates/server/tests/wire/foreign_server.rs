//! Replies that other servers give and ours does not.

use std::{collections::HashMap, io};

use axum::{Router, body::Body, extract};
use deltatap_sharing::{At, Client, ErrorKind, Format, MAX_LINE_BYTES, Query};

use crate::rig::{bearer, client_for, serve, table};

const OPENING: &str = concat!(
    r#"{"protocol":{"minReaderVersion":1}}"#,
    "\r\n",
    r#"{"metaData":{"id":"t","format":{"provider":"parquet"},"schemaString":"{}","partitionColumns":["p"],"new":1}}"#,
    "\r\n",
);

async fn answering(body: String) -> Client {
    let url = serve(Router::new().fallback(async move || ([("Delta-Table-Version", "5")], body))).await;
    client_for(&bearer(&url, "t0ken").to_string()).build().unwrap()
}

fn add(version: u64) -> String {
    format!(r#"{{"add":{{"url":"u","id":"a","partitionValues":{{"p":null}},"size":1,"version":{version}}}}}"#)
}

#[tokio::test]
async fn an_old_server_that_ignores_capabilities_and_the_end_of_a_range_is_understood() {
    let client = answering(format!("{OPENING}{}\n{{\"novelty\":{{}}}}\n{}", add(5), add(6))).await;
    let reply = client.query(&table(), &Query::range(5, Some(5)).id_scheme(Format::Delta)).await.unwrap();
    assert_eq!((reply.format, reply.id_scheme, reply.files.len()), (Format::Parquet, None, 1));
    assert_eq!((reply.files[0].version, &reply.files[0].partition_values["p"]), (Some(5), &None));
}

#[tokio::test]
async fn a_failure_after_the_status_line_fails_the_reply_without_its_secrets() {
    let failure = r#""errorMessage":"t0ken cannot sign https://bucket/f?sig=s3cret""#;
    for (line, transient) in [
        (format!(r#"{{"endStreamAction":{{{failure},"httpStatusErrorCode":503}}}}"#), true),
        (format!(r#"{{"endStreamAction":{{{failure},"httpStatusErrorCode":400}}}}"#), false),
        (format!(r#"{{"queryStatus":{{"status":"failed",{failure}}}}}"#), false),
    ] {
        let client = answering(format!("{OPENING}{}\n{line}\n", add(5))).await;
        let error = client.query(&table(), &Query::range(5, None)).await.unwrap_err();
        assert_eq!(error.is_transient(), transient);
        assert!(error.to_string().ends_with("[redacted] cannot sign https://bucket/f?[redacted]"), "{error}");
    }
}

#[tokio::test]
async fn replies_that_break_the_protocol_are_refused() {
    for (body, query, fault) in [
        (OPENING.to_owned(), Query::snapshot(At::Version(4)), "not version 4"),
        (format!("{OPENING}{}", add(5).replace("version", "v")), Query::range(5, None), "no version"),
        (format!(r#"{OPENING}{{"endStreamAction":{{"nextPageToken":"a"}}}}"#), Query::range(5, None), "next page"),
        ("<html>Sign in</html>".to_owned(), Query::range(5, None), "does not follow"),
        (" ".repeat(MAX_LINE_BYTES + 1), Query::range(5, None), "longer than 64 MiB"),
    ] {
        let error = answering(body).await.query(&table(), &query).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Protocol && error.to_string().contains(fault), "{error}");
    }
}

#[tokio::test]
async fn a_reply_that_never_ends_is_refused_whether_it_is_one_page_or_many() {
    let endless = async || Body::from_stream(futures::stream::repeat_with(|| io::Result::Ok("\n".repeat(1 << 16))));
    let paged = async |extract::Query(asked): extract::Query<HashMap<String, String>>| {
        let next = format!("{}+", asked.get("pageToken").map_or("", String::as_str));
        let end = format!(r#"{{"endStreamAction":{{"nextPageToken":"{next}"}}}}"#);
        ([("Delta-Table-Version", "5")], format!("{OPENING}{}{end}", "\n".repeat(900_000)))
    };
    for server in [Router::new().fallback(endless), Router::new().fallback(paged)] {
        let client = client_for(&bearer(&serve(server).await, "t0ken").to_string()).build().unwrap();
        let error = client.query(&table(), &Query::changes(At::Version(5), At::Latest)).await.unwrap_err();
        assert!(!error.is_transient() && error.to_string().contains("more than 2 million lines"), "{error}");
    }
}

#[tokio::test]
async fn a_store_that_ignores_ranges_still_gives_the_right_bytes() {
    let client = answering("0123456789".into()).await;
    let url = client.profile().endpoint().as_str().into();
    assert_eq!(client.download(&url, Some(3..6)).await.unwrap(), "345");
    assert_eq!(client.file_size(&url).await.unwrap(), 10);
}

#[tokio::test]
async fn temporary_credentials_are_read_and_print_redacted() {
    let reply = r#"{"credentials":{"location":"s3://lake/t","expirationTime":9,
        "awsTempCredentials":{"accessKeyId":"id","secretAccessKey":"s3cret","sessionToken":"s3cret"}}}"#;
    let credentials = answering(reply.into()).await.temporary_credentials(&table(), None).await.unwrap();
    assert!(!format!("{credentials:?}").contains("s3cret"));
    assert_eq!(credentials.aws_temp_credentials.unwrap().secret_access_key.expose(), "s3cret");
}
