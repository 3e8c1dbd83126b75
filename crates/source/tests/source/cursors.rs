//! What the source tells the runtime about its cursors, and which rows a predicate must not hide.

use deltatap_core::{Comparison, Cursor, Exempt, Label, Literal, Predicate, Start, Version};
use serde_json::json;

use crate::{
    rig::{Follower, ROUTES, Route},
    table::{Table, add, ids_only, remove, with},
};

async fn cursor_at(follower: &mut Follower, start: Start) -> Cursor {
    follower.begin(start).await.unwrap();
    follower.cursor.clone().unwrap()
}

#[tokio::test]
async fn a_cursor_is_behind_by_the_versions_that_it_has_not_read_whole() {
    let table = Table::of_ids(&[&[1], &[2], &[3]]);
    let mut follower = Follower::open(Route::Direct, table.path()).await;
    let source = follower.table.source();
    let head = source.head().await.unwrap();
    assert_eq!(source.label(&head).unwrap(), Some(Label::Version(Version(3))));
    assert_eq!(source.behind(None, &head).unwrap(), 4);
    for (start, last_read, behind) in [
        (Start::Snapshot, None, 4),
        (Start::Version(0), None, 4),
        (Start::Version(2), Some(1), 2),
        (Start::Latest, Some(3), 0),
    ] {
        let cursor = cursor_at(&mut follower, start).await;
        assert_eq!(source.label(&cursor).unwrap(), last_read.map(Version).map(Label::Version), "{start:?}");
        assert_eq!(source.behind(Some(&cursor), &head).unwrap(), behind, "{start:?}");
        assert_eq!(source.behind(Some(&head), &cursor).unwrap(), 0, "{start:?}");
    }
}

#[tokio::test]
async fn versions_are_split_in_half_until_one_is_left() {
    let table = Table::of_ids(&[&[1], &[2], &[3], &[4]]);
    let mut follower = Follower::open(Route::Direct, table.path()).await;
    let source = follower.table.source();
    let after = cursor_at(&mut follower, Start::Version(1)).await;
    let mut end = source.head().await.unwrap();
    for middle in [2, 1] {
        end = source.split(&after, &end).unwrap().unwrap();
        assert_eq!(source.label(&end).unwrap(), Some(Label::Version(Version(middle))));
    }
    assert_eq!(source.split(&after, &end).unwrap(), None);

    let without_history = Follower::direct(json!({"table": table.path(), "follow": "snapshots"})).table.source();
    assert_eq!(without_history.split(&after, &source.head().await.unwrap()).unwrap(), None);
}

#[tokio::test]
async fn exempt_changes_are_read_although_the_predicate_rules_out_their_files() {
    let mut table = Table::new(ids_only(false));
    let [one, two, nine] = [1, 2, 9].map(|id| {
        let stats = json!({"numRecords": 1, "minValues": {"id": id}, "maxValues": {"id": id}});
        with(table.ids(&[id]), "stats", stats.to_string().into())
    });
    table.commit([add(&one), add(&two)]);
    table.commit([remove(&one), add(&nine)]);
    for route in ROUTES {
        let mut follower = Follower::open(route, table.path()).await;
        follower.predicate =
            Some(Predicate::Compare { column: "id".into(), comparison: Comparison::Gt, value: Literal::Int(5) });
        for (exempt, wanted) in [
            (Exempt::Nothing, &["9 insert 2"][..]),
            (Exempt::Rewrites, &["1 delete 2", "9 insert 2"]),
            (Exempt::Changes, &["1 delete 2", "1 insert 1", "2 insert 1", "9 insert 2"]),
        ] {
            follower.exempt = exempt;
            assert_eq!(follower.from(Start::Version(1)).await.unwrap(), wanted, "{exempt:?}, {route:?}");
            assert_eq!(follower.from(Start::Snapshot).await.unwrap(), ["9 insert 2"], "{exempt:?}, {route:?}");
        }
    }
}
