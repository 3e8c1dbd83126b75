//! A newcomer's first hour: the manual's jobs as they are written, and the usual mistakes.

use deltatap_synth::Features;

use crate::project::{ORDERS, Project};

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_is_given_the_wrong_thing_says_what_it_takes() {
    let (project, _orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    project.pipeline(serde_json::json!({"sinks": {"screen": {"type": "console"}}}));
    project.write("shares.yaml", "shares: {}");
    for (command, phrase) in [
        ("describe missing.share", "cannot read the profile missing.share"),
        ("describe config.share#shop.sales", "`deltatap ls` takes a schema"),
        ("describe config.share#shop --version 0", "only a table has versions"),
        ("read shop.sales.orders", "needs its profile"),
        ("read p.yaml", "a Delta table's folder"),
        ("init config.share#shop.*.* --to delta", "takes one table"),
        ("ls config.share#sales.orders", "does not start with the name of a share"),
        ("changes orders --from first", "or a version's number"),
        ("changes orders --from 0 --where _change_type='insert'", "after `where` and `select`"),
        ("run config.share", "is a profile"),
        ("run .", "is a shares file"),
        ("status p.yaml --sink console", "its sinks are: screen"),
        ("status p.yaml --table prices", "matches `prices`"),
        ("token revoke share.yaml acme", "share.tokens.json"),
    ] {
        project.run(&command.split(' ').collect::<Vec<_>>()).await.ends(2, &[phrase]);
    }
    for address in [ORDERS, "config.share#shop.*.ord*"] {
        assert_eq!(project.run(&["ls", address, "--format", "json"]).await.succeeds().json_lines().len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn files_from_init_keep_their_key_run_together_and_can_move() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    orders.append(3).unwrap();
    project.run(&["init", ORDERS, "--to", "delta", "-o", "lake.yaml"]).await.succeeds();
    project.run(&["init", ORDERS, "--to", "console", "--key", "ID", "-o", "screen.yaml"]).await.succeeds();
    assert!(project.read("lake.yaml").contains(&format!("table: \"{ORDERS}\"")));
    assert!(project.run(&["check", "screen.yaml"]).await.succeeds().stdout.contains("changes by id"));
    std::fs::create_dir(project.path("more")).unwrap();
    project.run(&["init", "orders", "--to", "parquet", "-o", "more/files.yaml"]).await.succeeds();
    project.run(&["run", "--once", ".", "more"]).await.succeeds();
}
