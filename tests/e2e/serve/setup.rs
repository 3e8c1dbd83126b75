//! The provider's side of `serve`: its configuration file, the profiles that it issues, and the audit log.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::{FILE, ORDERS, Provider, fetch};
use crate::project::Project;

const SHARES: &str = "\
# Ask finance before adding to this.
shares:
  shop:
    sales:
      orders:
        location: orders
recipients:
  acme:
    grants: [shop]
";

#[tokio::test]
async fn a_mistake_stops_the_start_and_is_given_its_line() {
    let project = Project::new();
    for (text, phrases) in [
        (SHARES.split("recipients").next().unwrap().to_owned(), ["never open to all", "token issue"]),
        (SHARES.replace("[shop]", "[shop.sale]"), ["shares.yaml:9", "did you mean `shop.sales`?"]),
        (SHARES.replace("[shop]", "['*']"), ["shares.yaml:9", "is no share"]),
        (SHARES.replace("[shop]", "['']"), ["shares.yaml:9", "is no share"]),
        (SHARES.replace("location: orders", "locaton: orders"), ["shares.yaml:6", "`location`"]),
        (SHARES.replace("location: orders", "location: ftp://x/y"), ["shares.yaml:5", "not supported"]),
        (SHARES.replace("sales:", "eu.sales:"), ["shares.yaml:4", "no space"]),
        (format!("{SHARES}  ACME: {{grants: []}}"), ["recipients.ACME", "taken"]),
        (format!("{SHARES}listen: everywhere"), ["shares.yaml:10", "a port"]),
        (format!("{SHARES}url_lifetime: 8d"), ["shares.yaml:10", "7 days"]),
        (format!("{SHARES}public_url: share.example.com"), ["shares.yaml:10", "https://"]),
        (format!("{SHARES}audit_log: no/such/folder"), ["shares.yaml:10", "cannot write"]),
        (format!("{SHARES}tls: {{key: {FILE}}}"), ["shares.yaml:10", "both"]),
        (format!("{SHARES}tls:\n  key: {FILE}\n  certificate: {FILE}"), ["shares.yaml:12", "PEM"]),
    ] {
        project.write(FILE, text);
        project.run(&["serve", FILE]).await.ends(2, &phrases);
    }
    project.write(FILE, format!("\u{feff}{SHARES}listen: '80'").replace('\n', "\r\n").replace("grants", "Grants"));
    project.run(&["serve", FILE, "--check"]).await.ends(0, &["no Delta table", "token issue"]);
}

#[tokio::test]
async fn a_profile_is_private_and_never_replaced_and_only_its_hash_is_kept() {
    let project = Project::new();
    project.write(FILE, SHARES);
    let issued = project.run(&["token", "issue", FILE, "acme"]).await.succeeds();
    let text = project.read("config.share");
    let kept = project.read("shares.tokens.json");
    let profile: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(profile["endpoint"], "http://127.0.0.1:8080/delta-sharing");
    assert_eq!(fs::metadata(project.path("config.share")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!format!("{issued:?}{kept}").contains(profile["bearerToken"].as_str().unwrap()));
    assert_eq!(project.read(FILE), SHARES);

    project.run(&["token", "issue", FILE, "acme"]).await.ends(2, &["exists already", "--output"]);
    project.run(&["token", "issue", FILE, "acne", "-o", "other"]).await.ends(2, &["did you mean `acme`?"]);
    project.run(&["token", "issue", FILE, "acme", "-o", "other", "--expires-in", "9999999y"]).await.ends(2, &["100"]);
    project.run(&["token", "revoke", FILE, "acme", "--id", "0"]).await.ends(2, &["no token"]);
    project.write(FILE, format!("{SHARES}listen: 0.0.0.0:8080"));
    project.run(&["token", "issue", FILE, "acme", "-o", "other"]).await.ends(2, &["public_url"]);
    assert_eq!((project.read("config.share"), project.read("shares.tokens.json")), (text, kept));

    project.write(FILE, SHARES);
    project.write("shares.tokens.json", "{");
    project.run(&["token", "issue", FILE, "acme", "-o", "other"]).await.ends(2, &["shares.tokens.json"]);
    assert!(!project.path("other").exists());
}

#[tokio::test]
async fn tokens_issued_at_the_same_time_are_all_kept() {
    let project = Project::new();
    project.write(FILE, SHARES);
    let issue =
        |number: u8| project.spawn(project.command(&["token", "issue", FILE, "acme", "-o", &number.to_string()]));
    for running in (0..12).map(issue).collect::<Vec<_>>() {
        running.wait().await.succeeds();
    }
    assert_eq!(project.run(&["token", "list", FILE, "--format", "json"]).await.succeeds().json_lines().len(), 12);
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_is_served_while_the_file_is_broken_and_revoking_still_works() {
    let mut provider = Provider::start(json!({})).await;
    let url = provider.url("acme", ORDERS).await;
    provider.project.write(FILE, "shares: [");
    provider.call("acme", "shares", None).await.is_refused(503, "cannot answer just now");
    fetch(&url).await.is_refused(503, "cannot answer just now");
    provider.server.logs("not valid YAML").await;
    provider.project.run(&["token", "revoke", FILE, "zenith"]).await.succeeds();

    provider.edit(json!({"recipients": {"newcomer": {"grants": "hr.*"}}}));
    provider.issue("newcomer", "newcomer", &[]).await;
    for (profile, status) in [("acme", 200), ("newcomer", 200), ("zenith", 401)] {
        assert_eq!(provider.call(profile, "shares", None).await.status, status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_audit_log_tells_who_did_what_and_holds_no_secret() {
    let provider = Provider::start(json!({})).await;
    let url = provider.url("acme", ORDERS).await;
    let token = provider.token("acme");
    fetch(&url).await;
    provider.query("acme", "hr.pay.sal%0A%22aries", json!({})).await;
    provider.call("zenith", &format!("{token}?token={token}"), None).await;
    provider.project.run(&["token", "revoke", FILE, "acme"]).await.succeeds();
    provider.call("acme", "shares/shop/schemas", None).await;
    fetch(&url.replace("sig=", "sig=x")).await;

    let output = provider.server.stop("TERM").await.succeeds();
    let lines = output.json_lines();
    let facts = |line: &Value| json!(["recipient", "action", "object", "status", "error"].map(|field| &line[field]));
    let expected = [
        json!(["acme", "query", ORDERS, 200, null]),
        json!(["acme", "download", ORDERS, 200, null]),
        json!(["acme", "query", "hr.pay.sal\n\"aries", 404, "RESOURCE_DOES_NOT_EXIST"]),
        json!([null, "unknown", null, 404, "RESOURCE_DOES_NOT_EXIST"]),
        json!(["acme", "list", "shop", 401, "UNAUTHENTICATED"]),
        json!([null, "download", null, 403, "PERMISSION_DENIED"]),
    ];
    assert_eq!(lines.iter().map(facts).collect::<Vec<_>>(), expected);
    assert_eq!((&lines[0]["client"], &lines[0]["version"]), (&json!("127.0.0.1"), &json!(3)));
    assert!(provider.orders.path().join(lines[1]["file"].as_str().unwrap()).is_file());
    assert!(lines[0]["time"].as_str().unwrap().parse::<deltatap_core::Timestamp>().is_ok());
    assert_eq!(lines.iter().filter_map(|line| line["token_id"].as_str()).collect::<BTreeSet<_>>().len(), 1);
    for secret in [token.as_str(), url.split("sig=").nth(1).unwrap()] {
        assert!(!format!("{output:?}").contains(secret));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_audit_file_can_be_rotated_and_nothing_is_served_unrecorded() {
    let provider = Provider::start(json!({"audit_log": "audit.jsonl"})).await;
    let project = &provider.project;
    provider.call("acme", "shares", None).await;
    fs::rename(project.path("audit.jsonl"), project.path("old.jsonl")).unwrap();
    provider.call("zenith", "shares", None).await;
    assert!(project.read("old.jsonl").contains("acme") && project.read("audit.jsonl").contains("zenith"));

    fs::remove_file(project.path("audit.jsonl")).and_then(|()| fs::create_dir(project.path("audit.jsonl"))).unwrap();
    provider.query("acme", ORDERS, json!({})).await.is_refused(503, "cannot answer just now");
}
