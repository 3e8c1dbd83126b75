//! The Parquet sink's tests: the conformance suite on each store, and the helpers that the other modules share.

mod protocol;
mod readers;
#[path = "../../../lake/tests/support/mod.rs"]
mod support;

use std::sync::Arc;

use deltatap_core::{Mode, Sink};
use deltatap_sink_parquet::ParquetFactory;
use deltatap_testkit::{conformance, conformance::Rig};
use serde_json::{Value, json};
use support::{AZURE, DISK, S3, TestTarget, read_rows};

impl TestTarget {
    fn sink(&self, options: Value) -> Arc<dyn Sink> {
        self.try_sink(ParquetFactory, options).unwrap()
    }

    /// What a plain glob finds.
    async fn visible(&self) -> Vec<(i64, String)> {
        let root = self.location();
        read_rows(self.files(".parquet").await.iter().map(|path| root.join(path).unwrap())).await
    }
}

struct RigOn<const STORE: u8>(TestTarget);

impl<const STORE: u8> Rig for RigOn<STORE> {
    async fn start() -> Self {
        Self(TestTarget::new(STORE))
    }

    fn sink(&self) -> Arc<dyn Sink> {
        self.0.sink(json!({}))
    }

    async fn visible(&self, _: Mode) -> Vec<(i64, String)> {
        self.0.visible().await
    }
}

conformance!(disk, RigOn<DISK>);
conformance!(s3, RigOn<S3>, #[ignore = "needs S3: run tests/run"]);
conformance!(azure, RigOn<AZURE>, #[ignore = "needs Azure: run tests/run"]);
conformance!(gcs, RigOn<{ support::GCS }>, #[ignore = "needs the GCS emulator: run tests/run"]);
