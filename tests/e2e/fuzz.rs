//! Gives mutated inputs to the parsers, in this process. None may panic.
//!
//! Invariant: nothing connects to a mutated address.

use std::{fs, path::Path};

use arrow::{
    array::{RecordBatch, new_null_array},
    datatypes::SchemaRef,
};
use deltatap::{Pipeline, Registry};
use deltatap_core::{
    Context, Cursor, Options, PlanRequest, Position, Result, Scan, SinkFactory, Source, SourceFactory, Start, Version,
    change::change_schema,
};
use deltatap_delta_log::{DeletionVector, DeltaLog, Schema};
use deltatap_sink_postgres::PostgresFactory;
use deltatap_source::DeltaFactory;
use deltatap_storage::Location;
use deltatap_synth::{Features, Orders};
use deltatap_testkit::fuzz::{self, SECRET, accepted};
use deltatap_transform::sql::{Query, Transform};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const PIPELINES: [&str; 2] = [
    "name: orders
source: {type: delta, table: ./orders, poll: 0.5s, start: {timestamp: 2026-01-31 08:00}}
where: status <> 'draft'
sinks:
  dashboard: &common
    type: postgres
    url: postgres://loader:hunter2@localhost:5432/sales
    table: ${DELTATAP_UNSET:-public.orders}
    key: [id]
    batch: {max_size: 64MB, every: 1 minute}
  totals:
    <<: *common
    key: []
    group_by: status
    aggregate: {orders: count(*)}
  files: {type: parquet, path: 'out/{table}', mode: changes}
",
    r#"name: "shop"
source:
  type: sharing
  profile: {shareCredentialsVersion: 1, endpoint: "https://share.example", bearerToken: hunter2}
  table: shop.*.*
  exclude: [tmp_*]
tables:
  orders: {key: id, select: [id, amount * 2 AS twice]}
sinks:
  hook:
    type: http
    url: https://hooks.example/hunter2
    headers: {Authorization: Bearer hunter2}
    max_rows: 10
  events:
    type: kafka
    brokers: [localhost:9092]
    topic: "{schema}.{table}"
    properties: {sasl.password: hunter2, linger.ms: 5}
"#,
];

fn schema_json() -> String {
    let field = |name, kind: Value| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    let plain = [("id", "long"), ("name", "string"), ("amount", "decimal(12,2)"), ("at", "timestamp"), ("x", "double")];
    let nested = [
        field("home", json!({"type": "struct", "fields": [field("zip", "varchar(9)".into())]})),
        field("tags", json!({"type": "array", "elementType": "string", "containsNull": true})),
        field("notes", json!({"type": "map", "keyType": "string", "valueType": "integer"})),
    ];
    let fields = [plain.map(|(name, kind)| field(name, kind.into())).as_slice(), &nested].concat();
    json!({"type": "struct", "fields": fields}).to_string()
}

#[test]
fn no_pipeline_file_panics_or_shows_a_secret() {
    let folder = TempDir::new().unwrap();
    let registry = Registry::default();
    fuzz::bytes(&PIPELINES, 1000, move |text| {
        fs::write(folder.path().join("p.yaml"), text).unwrap();
        accepted(Pipeline::load(&folder.path().join("p.yaml"), &registry))
    });
}

#[test]
fn no_sql_panics_when_it_is_planned_or_run() {
    let samples = [
        "id BETWEEN 1 AND 9 AND NOT (name LIKE 'a%' OR id IN (1, 2, 3)) AS wanted",
        "CASE WHEN x = 0 THEN NULL ELSE amount / 3 - id % 2 END AS ratio, -id * 1.5 AS other",
        "* EXCEPT (x, `at`), home.zip, tags[0] AS tag, notes['a'] AS note",
        "if(isnull(name), concat(name, \"-\", id), substr(name, 1, 2)) AS label, coalesce(x, amount, 1e3) AS y",
        "TRY_CAST(amount AS DECIMAL(20, 4)) / amount AS a, CAST(at AS BIGINT) AS b, CAST(id AS TIMESTAMP) AS c",
        "year(at) > 2020 OR at < TIMESTAMP '2026-01-31' - INTERVAL '1' DAY OR name RLIKE '^a|b$' AS recent",
    ];
    let table = Schema::parse(&schema_json()).unwrap().to_arrow();
    let run = move |sql: &str| -> Result<RecordBatch> {
        let transform = Transform::compile(&[Query::parse(None, &[sql.into()])?], &table)?;
        let scanned = table.project(&transform.scan().columns)?;
        let changes = change_schema(&scanned);
        let columns = changes.fields().iter().map(|field| (field.name(), new_null_array(field.data_type(), 1), true));
        transform.apply_to_data(&RecordBatch::try_from_iter_with_nullable(columns)?)
    };
    fuzz::text(&samples, 1000, move |sql| run(sql).is_ok());
}

#[test]
fn no_postgres_url_panics_or_shows_its_password() {
    let samples = [
        format!("postgres://me:{SECRET}@[::1]:6432,other/my%20db?sslmode=disable&options=-c%20a%3Db"),
        format!("postgresql://host/db?user=me&password={SECRET}&connect_timeout=5&sslmode=disable"),
        format!(r"host=localhost port = 5432 user=me password='it\'s {SECRET}' dbname=db sslmode=disable"),
    ];
    fuzz::text(&samples, 3000, |url| {
        let options = Options::new(json!({"url": url, "table": "copy"})).unwrap();
        accepted(options.parse().and_then(|config| PostgresFactory::default().build(config, &Context::default())))
    });
}

#[test]
fn no_schema_panics_and_each_that_is_read_can_be_stored() {
    fuzz::text(&[schema_json()], 3000, |text| {
        let Ok(schema) = Schema::parse(text) else { return false };
        assert_eq!(Schema::parse(&serde_json::to_string(&schema).unwrap()).unwrap().to_arrow(), schema.to_arrow());
        true
    });
}

#[test]
fn no_deletion_vector_panics() {
    let mut rows: roaring::RoaringTreemap = (0..5000).map(|row| row * 2).chain([70_000, 1 << 33]).collect();
    let mut bitmaps = Vec::new();
    for keep_from in [0, 9990] {
        rows.remove_range(..keep_from);
        let mut bitmap = [&rows.len().to_le_bytes()[..], &1_681_511_377u32.to_le_bytes()].concat();
        rows.serialize_into(&mut bitmap).unwrap();
        bitmaps.push(bitmap);
    }
    // Each sample starts with its cardinality. Inline vectors have no checksum to stop a mutation early.
    fuzz::bytes(&bitmaps, 1000, |input| {
        let Some((cardinality, bitmap)) = input.split_first_chunk() else { return false };
        let mut padded = bitmap.to_vec();
        padded.resize(bitmap.len().next_multiple_of(4), 0);
        let vector = DeletionVector {
            storage_type: "i".into(),
            path_or_inline_dv: z85::encode(padded),
            offset: None,
            size_in_bytes: bitmap.len() as u32,
            cardinality: u64::from_le_bytes(*cardinality),
        };
        assert!(DeletionVector { storage_type: "p".into(), ..vector.clone() }.decode(input).is_err());
        vector.decode(&[]).is_ok()
    });
}

#[test]
fn no_commit_panics() {
    let vector = json!({"storageType": "u", "pathOrInlineDv": format!("ab{}", z85::encode([7; 16])), "offset": 1,
        "sizeInBytes": 34, "cardinality": 1});
    let features = ["deletionVectors"];
    let actions = [
        json!({"commitInfo": {"inCommitTimestamp": 5, "operation": "MERGE", "operationMetrics": {}}}),
        json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features}}),
        json!({"metaData": {"id": "t", "schemaString": schema_json(), "partitionColumns": ["at"]}}),
        json!({"add": {"path": "at=1/a%20b", "size": 9, "dataChange": true, "partitionValues": {"at": "2026-01-31"},
            "stats": json!({"numRecords": 2}).to_string(), "deletionVector": vector}}),
        json!({"remove": {"path": "old", "dataChange": true, "deletionTimestamp": 4}}),
        json!({"cdc": {"path": "_change_data/c", "size": 9}}),
        json!({"txn": {"appId": "a", "version": 1}}),
    ];
    let folder = TempDir::new().unwrap();
    let runtime = Runtime::new().unwrap();
    fs::create_dir(folder.path().join("_delta_log")).unwrap();
    let read = async |folder: &Path| -> Result<()> {
        let log = DeltaLog::new(Location::local(folder)?);
        log.commit(Version(0)).await?.unwrap().changes().count();
        let snapshot = log.snapshot(None).await?;
        let vectors = snapshot.files().filter_map(|file| file.deletion_vector.as_ref());
        vectors.map(|vector| (vector.range(), vector.path())).try_for_each(|(_, path)| path.map(drop))?;
        source(folder).describe().await.map(drop)
    };
    fuzz::bytes(&[actions.map(|action| format!("{action}\n")).concat()], 1000, move |commit| {
        fs::write(folder.path().join("_delta_log/00000000000000000000.json"), commit).unwrap();
        runtime.block_on(read(folder.path())).is_ok()
    });
}

fn source(table: &Path) -> std::sync::Arc<dyn Source> {
    DeltaFactory.browse(Options::new(json!({"table": table})).unwrap(), &Context::default()).unwrap().source()
}

/// Plans what follows `after`, and returns the cursor at the end of the plan's first part.
async fn step(source: &dyn Source, after: &Cursor, until: Option<&Cursor>) -> Result<Option<Cursor>> {
    let scan_for = &|schema: &SchemaRef| Ok(Scan { columns: (0..schema.fields().len()).collect(), ..Scan::default() });
    let request = PlanRequest { after, head: &source.head().await?, until, scan_for, part_bytes: 1, parallelism: 1 };
    Ok(source.plan(request).await?.and_then(|plan| Some(plan.parts.first()?.cursor.clone())))
}

#[test]
fn no_stored_position_panics_when_a_stream_resumes_from_it() {
    let folder = TempDir::new().unwrap();
    let runtime = Runtime::new().unwrap();
    let mut orders = Orders::create(folder.path().join("orders"), Features::CHANGE_FEED, 1).unwrap();
    (0..3).for_each(|_| orders.append(2).unwrap());
    let source = source(orders.path());
    let samples = [Start::Snapshot, Start::Version(1)].map(|start| {
        runtime.block_on(async {
            let begun = source.begin(start, &source.describe().await.unwrap()).await.unwrap();
            let cursor = step(&*source, &begun, None).await.unwrap().unwrap();
            let within = json!({"batch": "b", "end": step(&*source, &cursor, None).await.unwrap(), "rows": 1});
            let recipe = json!({"mode": "append", "key": [], "order_by": [], "transform": ""});
            json!({"format": 1, "sequence": 1, "source": "delta", "table_id": "t", "recipe": recipe, "cursor": cursor,
                "within": within})
            .to_string()
        })
    });
    let head = runtime.block_on(source.head()).unwrap();
    fuzz::text(&samples, 2000, move |text| {
        let Ok(Position { cursor: Some(cursor), partial_batch, .. }) = Position::from_json(text) else { return false };
        // Skip a cursor that is past the table's end. The source would wait for that version, in case the server lags.
        let is_ahead = source.is_behind(&head, &cursor).unwrap_or(false);
        !is_ahead
            && runtime.block_on(step(&*source, &cursor, partial_batch.as_ref().map(|partial| &partial.end))).is_ok()
    });
}
