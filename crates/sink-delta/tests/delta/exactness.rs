//! The sink reads the table's own files by the same rules as the source.

use arrow::{
    array::{ArrayRef, Decimal128Array, Float64Array, Int64Array, StringArray},
    compute::cast,
    datatypes::DataType,
};
use deltatap_core::{ErrorKind, Write};
use deltatap_delta_log::Add;
use parquet::arrow::ArrowWriter;

use crate::*;

/// Arrow's own casts would give 1, 1.01 and 7, and the merge would write those in place of the file's values.
#[tokio::test]
async fn a_merge_refuses_to_rewrite_a_value_that_it_cannot_read_exactly() {
    let thousandths = Decimal128Array::from(vec![1005; 2]).with_precision_and_scale(10, 3).unwrap();
    let cases: [(ArrayRef, DataType); 3] = [
        (Arc::new(Float64Array::from(vec![1.5; 2])), DataType::Int64),
        (Arc::new(thousandths), DataType::Decimal128(10, 2)),
        (Arc::new(StringArray::from(vec!["007"; 2])), DataType::Int64),
    ];
    for (in_file, in_table) in cases {
        let target = TestTarget::new(DISK);
        let keys: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
        let rows = batch([("id", keys.clone()), ("amount", cast(&keys, &in_table).unwrap())]);
        let mut driver = target.driver(json!({}), &mirroring(&rows)).await;

        let theirs = batch([("id", keys), ("amount", in_file)]);
        let mut writer = ArrowWriter::try_new(Vec::new(), theirs.schema(), None).unwrap();
        writer.write(&theirs).unwrap();
        let bytes = writer.into_inner().unwrap();
        let add = Add { path: "theirs.parquet".into(), size: bytes.len() as u64, ..Add::default() };
        deltatap_lake::objects::overwrite(&target.location().join(&add.path).unwrap(), bytes).await.unwrap();
        target.commit_by_hand(&[json!({"add": add})]).await;

        let error = driver.write(Write::Merge, &all(MergeOp::Upsert, &rows.slice(0, 1))).await.unwrap_err();
        assert!(error.to_string().contains("cannot read the column `amount`"), "{error}");
        // A `Data` error would put the blame on the incoming row, and `dead_letter` would set that row aside.
        assert_eq!(error.kind(), ErrorKind::Failed);
        let paths: Vec<_> = target.snapshot().await.into_files().map(|file| file.path).collect();
        assert_eq!(paths, ["theirs.parquet"]);
    }
}
