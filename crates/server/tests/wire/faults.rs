//! The client behind a proxy that cuts, delays and fails replies.

use std::time::Duration;

use deltatap_sharing::{At, ErrorKind, Query, RetryPolicy};
use deltatap_testkit::proxy::{Faults, Rate};

use crate::rig::{Rig, client_for, table};

const SNAPSHOT: &str = "3+delta 3+gamma 3+omega 3+packed";

#[tokio::test]
async fn a_reply_cut_short_is_retried_and_never_taken_for_a_whole_one() {
    let cuts: [fn(Rate) -> Faults; 2] = [
        |cut_mid_line| Faults { cut_mid_line, ..Faults::default() },
        |cut_at_line_end| Faults { cut_at_line_end, ..Faults::default() },
    ];
    for cut in cuts {
        let rig = Rig::start().await;
        rig.proxy.set(cut(Rate::Next(3)));
        let reply = rig.client.query(&table(), &Query::snapshot(At::Latest)).await.unwrap();
        assert_eq!((rig.contents(&reply).await.as_str(), rig.proxy.counts().queries), (SNAPSHOT, 4));

        rig.proxy.set(cut(Rate::Always));
        for _ in 0..10 {
            let error = rig.client.query(&table(), &Query::changes(At::Version(0), At::Latest)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Transport, "{error}");
        }
    }
}

#[tokio::test]
async fn a_file_cut_short_is_completed() {
    let rig = Rig::start().await;
    let url = &rig.client.query(&table(), &Query::snapshot(At::Latest)).await.unwrap().files[0].url;
    for (range, expected) in [(None, "delta"), (Some(1..5), "elta")] {
        rig.proxy.set(Faults { cut_files: Rate::Next(2), ..Faults::default() });
        assert_eq!(rig.client.download(url, range).await.unwrap(), expected);
    }
    assert_eq!(rig.proxy.counts().files, 6);
    rig.proxy.set(Faults { cut_files: Rate::Always, ..Faults::default() });
    let error = rig.client.download(url, Some(0..5)).await.unwrap_err();
    assert!(error.is_transient() && !format!("{error} {error:?}").contains("sig="), "{error}");
}

#[tokio::test]
async fn a_server_that_falls_silent_is_left_and_asked_again() {
    let mut rig = Rig::start().await;
    let impatient = deltatap_net::http_client_builder(None).unwrap().read_timeout(Duration::from_millis(500));
    rig.client = client_for(&rig.proxy.profile()).http(impatient.build().unwrap()).build().unwrap();
    rig.proxy.set(Faults { hang_replies: Rate::Next(1), hang_files: Rate::Next(1), ..Faults::default() });
    let reply = rig.client.query(&table(), &Query::snapshot(At::Latest)).await.unwrap();
    assert_eq!((rig.contents(&reply).await.as_str(), rig.proxy.counts().hung), (SNAPSHOT, 2));

    rig.proxy.set(Faults { hang_files: Rate::Always, ..Faults::default() });
    let error = rig.client.download(&reply.files[0].url, None).await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("timed out"), "{error}");
}

#[tokio::test]
async fn an_overloaded_server_is_retried_and_its_delay_is_reported() {
    let rig = Rig::start().await;
    rig.proxy.set(Faults { throttle: Rate::Next(1), unavailable: Rate::Next(2), ..Faults::default() });
    assert_eq!((rig.client.version(&table()).await.unwrap(), rig.proxy.counts().versions), (3, 4));

    rig.proxy.set(Faults { throttle: Rate::Always, retry_after_seconds: 7, ..Faults::default() });
    let once = client_for(&rig.proxy.profile()).retry(RetryPolicy { retries: 0, ..RetryPolicy::default() });
    let error = once.build().unwrap().version(&table()).await.unwrap_err();
    assert_eq!((error.status(), error.retry_after()), (Some(429), Some(Duration::from_secs(7))));
}

#[tokio::test]
async fn an_expired_url_asks_for_a_refresh_whichever_status_the_store_uses() {
    for (expire_with_400, status) in [(false, 403), (true, 400)] {
        let rig = Rig::start().await;
        rig.proxy.set(Faults { expire_urls: Rate::Next(1), expire_with_400, ..Faults::default() });
        let query = Query::snapshot(At::Version(3));
        let url = &rig.client.query(&table(), &query).await.unwrap().files[0].url;
        for _ in 0..2 {
            let error = rig.client.download(url, Some(0..5)).await.unwrap_err();
            assert_eq!((error.kind(), error.status()), (ErrorKind::UrlRefused, Some(status)));
        }
        assert_eq!(rig.proxy.counts().files, 2);
        assert_eq!(rig.contents(&rig.client.query(&table(), &query).await.unwrap()).await, SNAPSHOT);
    }
}

#[tokio::test]
async fn an_asynchronous_query_is_polled_and_then_paged() {
    let mut rig = Rig::start().await;
    rig.client = client_for(&rig.proxy.profile()).asynchronous(true).build().unwrap();
    rig.proxy.set(Faults { asynchronous: Rate::Always, ..Faults::default() });
    let reply = rig.client.query(&table(), &Query::snapshot(At::Latest).max_files(3).refreshable()).await.unwrap();
    assert_eq!(rig.contents(&reply).await, SNAPSHOT);
    assert_eq!((rig.proxy.counts().queries, rig.proxy.counts().polls), (1, 3));
}

#[tokio::test]
async fn a_range_is_exact_under_all_passing_faults_at_once() {
    let mut rig = Rig::start().await;
    let patient = RetryPolicy { retries: 50, first_delay: Duration::ZERO, longest_delay: Duration::ZERO };
    rig.client = client_for(&rig.proxy.profile()).retry(patient).build().unwrap();
    rig.proxy.set(Faults { expire_urls: Rate::Never, ..Faults::passing(0.2) });
    for _ in 0..10 {
        let query = Query::range(0, Some(3)).max_files(4);
        let client = rig.client.clone();
        let name = table();
        let reply = tokio::spawn(async move { client.query(&name, &query).await }).await.unwrap().unwrap();
        assert_eq!(rig.contents(&reply).await, "0+alpha 0+beta 0+gamma 1+delta 1-alpha 3+omega");
        assert_eq!(Vec::from_iter(reply.metadata_changes.iter().map(|change| change.version)), [3]);
    }
    let counts = rig.proxy.counts();
    let struck = [counts.shuffled, counts.throttled, counts.unavailable, counts.cut_replies, counts.cut_files];
    assert!(!struck.contains(&0) && counts.deferred > 0, "{counts:?}");
}
