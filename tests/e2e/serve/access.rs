//! A recipient cannot list, query or fetch what was not granted.

use std::{fs, os::unix::fs::symlink, time::SystemTime};

use serde_json::json;

use super::{FILE, ORDERS, Provider, fetch, http, path_of};
use crate::{model, project::eventually};

const BAD_URL: &str = "has expired, or its signature is wrong";

async fn listed(provider: &Provider, profile: &str) -> Vec<String> {
    let listing = provider.project.run(&["ls", &format!("{profile}.share"), "--format", "json"]).await.succeeds();
    let name =
        |item: &serde_json::Value| ["share", "schema", "table"].map(|part| item[part].as_str().unwrap()).join(".");
    model::sorted(listing.json_lines().iter().map(name))
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_not_granted_looks_the_same_as_what_does_not_exist() {
    let mut provider = Provider::start(json!({})).await;
    assert_eq!(listed(&provider, "acme").await, ["shop.sales.latest", ORDERS]);
    assert_eq!(listed(&provider, "zenith").await, ["hr.pay.salaries", ORDERS]);
    assert_eq!(provider.rows("zenith", "HR.pay.salaries").await, model::rows(&provider.orders));

    let ask = async |provider: &Provider| {
        let mut replies = Vec::new();
        for path in ["hr", "hr/schemas", "hr/all-tables", "hr/schemas/pay/tables", "shop/schemas/costs/tables"] {
            replies.push(provider.call("acme", &format!("shares/{path}"), None).await);
        }
        for table in ["hr.pay.salaries", "shop.costs.margins"] {
            replies.push(provider.query("acme", table, json!({})).await);
            for call in ["version", "metadata", "changes?startingVersion=0"] {
                replies.push(provider.call("acme", &format!("{}/{call}", path_of(table)), None).await);
            }
        }
        replies.iter().for_each(|reply| reply.is_refused(404, "does not exist"));
        for path in ["shares?maxResults=1", "shares?pageToken=1", "shares/shop/schemas", "shares/shop/all-tables"] {
            replies.push(provider.call("acme", path, None).await);
        }
        replies
    };
    let hidden = ask(&provider).await;
    provider.edit(json!({"shares": {"hr": null, "shop": {"costs": null}}, "recipients": {"zenith": {"grants": []}}}));
    assert_eq!(listed(&provider, "zenith").await, [""; 0]);
    assert_eq!(ask(&provider).await, hidden);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_without_a_token_or_with_its_stored_hash_is_refused() {
    let provider = Provider::start(json!({})).await;
    let stored: serde_json::Value = serde_json::from_str(&provider.project.read("shares.tokens.json")).unwrap();
    let shares = format!("http://{}/delta-sharing/shares", provider.address);
    fetch(&shares).await.is_refused(401, "missing or wrong");
    for token in ["", stored["tokens"][0]["token"]["sha256"].as_str().unwrap(), &provider.token("acme")[1..]] {
        assert_eq!(http().get(&shares).bearer_auth(token).send().await.unwrap().status(), 401);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn history_is_served_only_where_and_while_it_is_shared() {
    let mut provider = Provider::start(json!({})).await;
    let changes = provider.project.run(&["changes", "acme.share#shop.sales.orders", "--from", "0", "--format", "json"]);
    let changes = model::sorted(changes.await.succeeds().json_lines().iter().map(model::json_change));
    assert_eq!(changes, model::changes(&provider.orders, 0));

    let latest = "shop.sales.latest";
    for body in [json!({"version": 1}), json!({"timestamp": "2020-01-01T00:00:00Z"}), json!({"startingVersion": 0})] {
        provider.query("acme", latest, body).await.is_refused(400, "history sharing is not enabled");
    }
    for call in ["metadata?version=1", "version?startingTimestamp=2020-01-01T00:00:00Z", "changes?startingVersion=0"] {
        provider.call("acme", &format!("{}/{call}", path_of(latest)), None).await.is_refused(400, "is not enabled");
    }

    let first = provider.query("acme", ORDERS, json!({"version": 2, "maxFiles": 1})).await;
    let next = json!({"version": 2, "pageToken": first.field("endStreamAction", "nextPageToken")});
    assert_eq!(provider.query("acme", ORDERS, next.clone()).await.status, 200);
    provider.edit(json!({"shares": {"shop": {"sales": {"orders": {"history": false}}}}}));
    provider.query("acme", ORDERS, next).await.is_refused(400, "history sharing is not enabled");
}

#[tokio::test(flavor = "multi_thread")]
async fn page_and_refresh_tokens_work_only_for_their_own_recipient() {
    let provider = Provider::start(json!({})).await;
    for (first, mut next, given, sent) in [
        (json!({"version": 2, "maxFiles": 1}), json!({"version": 2}), "nextPageToken", "pageToken"),
        (json!({"startingVersion": 0, "maxFiles": 1}), json!({"startingVersion": 0}), "nextPageToken", "pageToken"),
        (json!({"includeRefreshToken": true}), json!({}), "refreshToken", "refreshToken"),
    ] {
        next[sent] = provider.query("acme", ORDERS, first).await.field("endStreamAction", given);
        assert_eq!(provider.query("acme", ORDERS, next.clone()).await.status, 200);
        provider.query("zenith", ORDERS, next).await.is_refused(400, "mismatch");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_with_any_part_altered_is_refused() {
    let provider = Provider::start(json!({})).await;
    let url = provider.url("acme", ORDERS).await;
    assert!(fetch(&url).await.text.starts_with("PAR1"));
    // Every part but `sp=r` is replaced by that of another good URL, for another file, table and recipient.
    let mut other = provider.query("zenith", ORDERS, json!({"version": 1})).await.field("file", "url").to_string();
    let parts = |url: &str| url.trim_matches('"').split(['/', '?', '&']).map(str::to_owned).collect::<Vec<_>>();
    other = other.replace(&parts(&other)[4], &parts(&provider.url("zenith", "hr.pay.salaries").await)[4]);
    let differing: Vec<_> =
        parts(&url).into_iter().zip(parts(&other)).filter(|(ours, theirs)| ours != theirs).collect();
    assert_eq!(differing.len(), 5);
    for (ours, theirs) in differing {
        fetch(&url.replace(&ours, &theirs)).await.is_refused(403, BAD_URL);
    }
    fetch(url.split('?').next().unwrap()).await.is_refused(403, BAD_URL);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_ends_with_its_lifetime() {
    let provider = Provider::start(json!({"url_lifetime": "1s"})).await;
    let reply = provider.query("acme", ORDERS, json!({})).await;
    let expiry = reply.field("file", "expirationTimestamp").as_u64().unwrap();
    eventually(async || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() > expiry.into()).await;
    fetch(reply.field("file", "url").as_str().unwrap()).await.is_refused(403, BAD_URL);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_ends_when_it_expires_and_no_url_outlives_it() {
    let provider = Provider::start(json!({})).await;
    provider.issue("acme", "brief", &["--expires-in", "10m"]).await;
    let reply = provider.query("brief", ORDERS, json!({})).await;
    assert_eq!(reply.field("file", "expirationTimestamp"), provider.token_expiry("brief").0.timestamp_millis());

    provider.issue("acme", "lapsed", &["--expires-in", "1ms"]).await;
    provider.project.run(&["ls", "lapsed.share"]).await.ends(4, &["the bearer token is expired"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn revoking_a_token_or_a_grant_ends_its_requests_and_its_urls_at_once() {
    let mut provider = Provider::start(json!({})).await;
    provider.issue("ACME", "second", &[]).await;
    let tokens = async |provider: &Provider| {
        provider.project.run(&["token", "list", FILE, "--format", "json"]).await.succeeds().json_lines()
    };
    let url = provider.url("acme", ORDERS).await;
    let id = tokens(&provider).await[0]["id"].clone();
    provider.project.run(&["token", "revoke", FILE, "acme", "--id", id.as_str().unwrap()]).await.succeeds();
    provider.project.run(&["ls", "acme.share"]).await.ends(4, &["revoked"]);
    fetch(&url).await.is_refused(403, BAD_URL);

    let kept = provider.url("second", ORDERS).await;
    let lost = provider.url("second", "shop.sales.latest").await;
    provider.edit(json!({"recipients": {"acme": {"grants": ORDERS}}}));
    assert_eq!(fetch(&kept).await.status, 200);
    fetch(&lost).await.is_refused(403, BAD_URL);

    provider.project.run(&["token", "revoke", FILE, "acme"]).await.succeeds();
    provider.call("second", "shares", None).await.is_refused(401, "revoked");
    assert_eq!(provider.call("zenith", "shares", None).await.status, 200);
    provider.settings["recipients"].as_object_mut().unwrap().remove("zenith");
    provider.edit(json!({}));
    provider.call("zenith", "shares", None).await.is_refused(401, "missing or wrong");
    let states: Vec<_> = tokens(&provider).await.iter().map(|token| token["state"].clone()).collect();
    assert_eq!(states, ["revoked", "unlisted", "revoked"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_log_nor_a_link_leads_outside_the_table() {
    let provider = Provider::start(json!({})).await;
    let project = &provider.project;
    let table = provider.orders.path();
    fs::create_dir(project.path("orders-private")).unwrap();
    project.write("orders-private/pay", "confidential");
    let mut version = provider.orders.version();
    let mut commit = async |path: &str| {
        version += 1;
        let add = json!({"add": {"path": path, "size": 12, "dataChange": true}});
        fs::write(table.join(format!("_delta_log/{version:020}.json")), add.to_string()).unwrap();
        provider.query("acme", ORDERS, json!({"startingVersion": version})).await
    };
    let outside = project.path("orders-private/pay").display().to_string();
    for path in ["../orders-private/pay", "%2e%2e%2forders-private/pay", &outside, &format!("file://{outside}"), "."] {
        commit(path).await.is_refused(400, "outside its own folder");
    }

    symlink(&outside, table.join("linked-file")).unwrap();
    symlink(project.path("orders-private"), table.join("linked-folder")).unwrap();
    for path in ["linked-file", "linked-folder/pay"] {
        let url = commit(path).await.field("add", "url");
        fetch(url.as_str().unwrap()).await.is_refused(400, "outside its own folder");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tables_own_folder_may_be_a_link() {
    let mut provider = Provider::start(json!({})).await;
    symlink(provider.orders.path(), provider.project.path("current")).unwrap();
    provider.edit(json!({"shares": {"shop": {"sales": {"new": {"location": "current"}}}}}));
    assert_eq!(provider.rows("acme", "shop.sales.new").await, model::rows(&provider.orders));
}
