//! Listings, queries and downloads that succeed.

use std::fs;

use chrono::DateTime;
use deltatap_server::SharedTable;
use deltatap_sharing::{At, Format, Predicate, Query, TableName, ValueType};
use deltatap_storage::Location;
use deltatap_testkit::services;
use object_store::ObjectStoreExt;
use serde_json::json;

use crate::rig::{Log, Rig, file, metadata, protocol, second, table};

#[tokio::test]
async fn listings_follow_their_pages_and_names_match_in_any_case() {
    let rig = Rig::start_with(|config| {
        let location = config.tables[0].location.clone();
        let names = ["sales.us.Größe?#%", "sales.eu.items", "acme.com.a.b"];
        config.tables.extend(names.map(|name| SharedTable::new(name, location.clone()).unwrap()));
        config.tables.extend((0..1001).map(|n| SharedTable::new(&format!("wide.s.t{n}"), location.clone()).unwrap()));
    })
    .await;
    let client = &rig.client;
    assert_eq!((client.all_tables("wide").await.unwrap().len(), rig.proxy.counts().listings), (1001, 3));
    let tables = client.all_tables("SALES").await.unwrap();
    let names: Vec<_> = tables.iter().map(|table| table.full_name().to_string()).collect();
    assert_eq!(names, ["sales.eu.items", "sales.eu.orders", "sales.us.Größe?#%"]);
    assert_eq!(client.tables("sales", "EU").await.unwrap(), tables[..2]);
    assert_eq!(Vec::from_iter(client.shares().await.unwrap().iter().map(|it| &it.name)), ["acme.com", "sales", "wide"]);
    assert_eq!(Vec::from_iter(client.schemas("sales").await.unwrap().iter().map(|it| &it.name)), ["eu", "us"]);
    assert_eq!(client.share("Acme.com").await.unwrap().name, "acme.com");
    assert_eq!(client.version(&TableName::new("Sales", "US", "größe?#%")).await.unwrap(), 3);
}

#[tokio::test]
async fn every_query_gives_the_same_files_in_either_format_and_any_page_size() {
    let rig = Rig::start().await;
    for (query, metadata_changes, expected) in [
        (Query::snapshot(At::Latest), 0, "3+delta 3+gamma 3+omega 3+packed"),
        (Query::snapshot(At::Version(0)), 0, "0+alpha 0+beta 0+gamma"),
        (Query::snapshot(second(119)), 0, "1+beta 1+delta 1+gamma"),
        (Query::range(0, None), 1, "0+alpha 0+beta 0+gamma 1+delta 1-alpha 3+omega"),
        (Query::range(2, Some(2)), 0, ""),
        (Query::changes(At::Version(0), At::Version(0)), 0, "0+alpha 0+beta 0+gamma"),
        (Query::changes(second(0), second(60)), 0, "0+alpha 0+beta 0+gamma 1~change"),
        (Query::changes(second(60), At::Version(99)), 1, "1~change 3+omega"),
    ] {
        for format in [Format::Parquet, Format::Delta] {
            let query = query.clone().format(format);
            for query in [query.clone().max_files(1), query.clone().max_files(2), query] {
                let reply = rig.client.query(&table(), &query).await.unwrap();
                assert_eq!(rig.contents(&reply).await, expected, "{query:?}");
                assert_eq!((reply.format, reply.metadata_changes.len()), (format, metadata_changes), "{query:?}");
                assert!(reply.metadata.has_change_feed());
            }
        }
    }
    assert_eq!(rig.proxy.counts().files_with_authorization, 0);
}

#[tokio::test]
async fn versions_and_metadata_follow_the_table_even_when_it_is_made_again() {
    let mut rig = Rig::start().await;
    let since = DateTime::from_timestamp(61, 0).unwrap();
    assert_eq!(rig.client.first_version_since(&table(), since).await.unwrap(), 2);
    assert_eq!(rig.client.metadata(&table(), At::Latest).await.unwrap().num_files, Some(4));
    rig.log.commit([metadata("t", false)]);
    assert_eq!(rig.client.version(&table()).await.unwrap(), 4);
    assert!(!rig.client.metadata(&table(), At::Latest).await.unwrap().metadata.has_change_feed());
    assert!(rig.client.metadata(&table(), At::Version(0)).await.unwrap().metadata.has_change_feed());

    let mut again = Log::new();
    again.commit([protocol(&[]), metadata("another", true)]);
    fs::remove_dir_all(&rig.log.folder).unwrap();
    fs::rename(&again.folder, &rig.log.folder).unwrap();
    for at in [At::Latest, At::Version(0)] {
        let reply = rig.client.metadata(&table(), at).await.unwrap();
        assert_eq!((reply.version, reply.metadata.id.as_str()), (0, "another"));
    }
}

#[tokio::test]
async fn a_refresh_token_gives_the_same_snapshot_with_working_urls() {
    let mut rig = Rig::start().await;
    let query = Query::snapshot(At::Latest).max_files(3);
    let token = rig.client.query(&table(), &query.clone().refreshable()).await.unwrap().refresh_token.unwrap();
    rig.log.commit([file("add", "later")]);
    rig.proxy.expire_issued_urls();
    let reply = rig.client.query(&table(), &query.refresh(token)).await.unwrap();
    assert_eq!(rig.contents(&reply).await, "3+delta 3+gamma 3+omega 3+packed");
}

#[tokio::test]
async fn a_pinned_id_scheme_gives_the_same_ids_in_both_formats() {
    let rig = Rig::start().await;
    let first_id = async |query: Query| {
        let reply = rig.client.query(&table(), &query).await.unwrap();
        (reply.id_scheme, reply.files[0].id.clone())
    };
    let [parquet, delta] = [Format::Parquet, Format::Delta].map(|format| Query::snapshot(At::Latest).format(format));
    let (scheme, id) = first_id(parquet).await;
    assert_eq!(scheme, None);
    assert_ne!(first_id(delta.clone()).await.1, id);
    assert_eq!(first_id(delta.id_scheme(Format::Parquet)).await, (Some(Format::Parquet), id));
}

#[tokio::test]
async fn a_limit_shortens_a_snapshot_unless_rows_are_filtered() {
    let rig = Rig::start().await;
    let limited = Query::snapshot(At::Latest).limit(11);
    assert_eq!(rig.client.query(&table(), &limited).await.unwrap().files.len(), 2);
    let filtered = limited.predicate(Predicate::IsNull(Box::new(Predicate::Column("a".into(), ValueType::Int))));
    assert_eq!(rig.client.query(&table(), &filtered).await.unwrap().files.len(), 4);
}

#[tokio::test]
async fn deletion_vectors_arrive_as_urls_or_inline_after_a_protocol_upgrade() {
    let mut rig = Rig::start().await;
    let masked = |action, storage: &str, text: &str| {
        let mut line = file(action, "gamma");
        line[action]["deletionVector"] =
            json!({"storageType": storage, "pathOrInlineDv": text, "sizeInBytes": 1, "cardinality": 1});
        line
    };
    let stored = "deletion_vector_00000000-0000-0000-0000-000000000000.bin";
    fs::write(rig.log.folder.path().join(stored), "vector").unwrap();
    rig.log.commit([
        protocol(&["deletionVectors"]),
        masked("remove", "i", "inline"),
        masked("add", "u", &"0".repeat(20)),
    ]);

    let reply = rig.client.query(&table(), &Query::changes(At::Version(2), At::Latest)).await.unwrap();
    assert_eq!((reply.format, reply.protocol.min_reader_version), (Format::Delta, 1));
    assert_eq!((reply.protocol_changes[0].version, reply.protocol_changes[0].value.min_reader_version), (4, 3));
    let [_, removed, added] = &reply.files[..] else { panic!("{reply:?}") };
    assert_eq!((&removed.id, &removed.url), (&added.id, &added.url));
    let [old, new] = [removed, added].map(|file| file.deletion_vector.clone().unwrap());
    assert_eq!((old.storage_type.as_str(), old.path_or_inline_dv.expose()), ("i", "inline"));
    assert_eq!(new.storage_type, "p");
    assert_eq!(rig.client.download(&new.path_or_inline_dv, None).await.unwrap(), "vector");
}

#[tokio::test]
async fn any_range_of_a_large_file_arrives_exactly() {
    let rig = Rig::start().await;
    let bytes: Vec<u8> = (0..700_000u32).flat_map(u32::to_le_bytes).collect();
    fs::write(rig.log.folder.path().join("delta"), &bytes).unwrap();
    let url = &rig.client.query(&table(), &Query::snapshot(At::Latest)).await.unwrap().files[0].url;
    assert_eq!(rig.client.file_size(url).await.unwrap(), 2_800_000);
    assert!(rig.client.download(url, None).await.unwrap() == bytes);
    assert!(rig.client.download(url, Some(5..2_500_001)).await.unwrap() == bytes[5..2_500_001]);
    for past_the_end in [2_799_999..2_800_001, 2_800_000..2_800_001] {
        assert!(!rig.client.download(url, Some(past_the_end)).await.unwrap_err().is_transient());
    }
}

#[tokio::test]
#[ignore = "needs S3: run tests/run"]
async fn a_table_in_a_bucket_is_served_like_a_local_one() {
    let bucket = services::s3();
    let options = serde_json::from_value(bucket.storage).unwrap();
    let location = Location::open(&bucket.url, &options, &Default::default()).unwrap();
    let commit = format!("{}\n{}\n{}", protocol(&[]), metadata("t", true), file("add", "a%20b"));
    for (path, text) in [(format!("_delta_log/{:020}.json", 0), commit), ("a b".into(), "in a bucket".into())] {
        location.store().put(location.join(&path).unwrap().prefix(), text.into()).await.unwrap();
    }
    let rig = Rig::start_with(|config| config.tables[0].location = location).await;
    let reply = rig.client.query(&table(), &Query::snapshot(At::Latest)).await.unwrap();
    assert_eq!(rig.client.download(&reply.files[0].url, Some(5..11)).await.unwrap(), "bucket");
}
