//! The services around the pipeline, and what goes wrong with them.

use std::{collections::BTreeMap, fs, io, path::PathBuf, process::Command, time::Duration};

use deltatap_testkit::{
    kafka::PrivateBroker,
    proxy::{Faults, Proxy},
    services::{Postgres, postgres},
};
use serde_json::json;
use tokio::time::sleep;

use super::{endpoint::Endpoint, relay::Relay};
use crate::project::{Project, Running, eventually, signal};

/// The folder of the lake and the checkpoint.
pub(super) const DISK: &str = "disk";
/// Long enough for batches to run into a trouble.
const A_WHILE: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    FullDisk,
    PostgresCrash,
    PostgresStall,
    KafkaRestart,
    KafkaStall,
    LostCheckpoint,
}

impl Trouble {
    pub(super) const ALL: [Self; 6] = [
        Self::FullDisk,
        Self::PostgresCrash,
        Self::PostgresStall,
        Self::KafkaRestart,
        Self::KafkaStall,
        Self::LostCheckpoint,
    ];
}

pub(super) struct Services {
    pub(super) postgres_url: String,
    pub(super) relay: Relay,
    pub(super) kafka: PrivateBroker,
    pub(super) endpoint: Endpoint,
    proxy: Proxy,
    disk: PathBuf,
    /// Whether `disk` is a small file system of its own. That needs the permission to mount one.
    is_mounted: bool,
    counts: BTreeMap<Trouble, usize>,
}

impl Services {
    pub(super) async fn start(project: &Project) -> Self {
        let postgres_url = postgres().await.url;
        let kafka = PrivateBroker::start().await;
        kafka.broker.create_topic("feed", 3, json!({})).await;
        let proxy = project.proxy(31).await;
        let disk = project.path(DISK);
        proxy.set(Faults::passing(0.02));
        fs::create_dir(&disk).unwrap();
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=400m", "soak"]).arg(&disk).output();
        let relay = Relay::before(&postgres_url).await;
        let endpoint = Endpoint::start().await;
        let is_mounted = mounted.is_ok_and(|output| output.status.success());
        Self { postgres_url, relay, kafka, endpoint, proxy, disk, is_mounted, counts: BTreeMap::new() }
    }

    pub(super) async fn cause(&mut self, trouble: Trouble, running: &Running) {
        // Let the first edit get under way.
        sleep(Duration::from_millis(fastrand::u64(30..120))).await;
        match trouble {
            Trouble::FullDisk if !self.is_mounted => return,
            Trouble::FullDisk => self.fill_disk(running).await,
            Trouble::PostgresCrash => self.crash_postgres().await,
            Trouble::PostgresStall => self.relay.stall(),
            Trouble::KafkaRestart => self.kafka.restart().await,
            Trouble::KafkaStall => {
                signal(self.kafka.id(), "STOP");
                sleep(A_WHILE).await;
                signal(self.kafka.id(), "CONT");
            }
            Trouble::LostCheckpoint => self.lose_checkpoint(),
        }
        *self.counts.entry(trouble).or_default() += 1;
    }

    async fn fill_disk(&self, running: &Running) {
        let complaints = || running.stderr().matches("No space left").count();
        let before = complaints();
        let path = self.disk.join("ballast");
        let mut ballast = tokio::fs::File::create(&path).await.unwrap();
        let error = tokio::io::copy(&mut tokio::io::repeat(0), &mut ballast).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        eventually(async || complaints() > before).await;
        sleep(A_WHILE).await;
        fs::remove_file(path).unwrap();
    }

    /// When one of its backends is killed, Postgres ends all the others and recovers from its log.
    async fn crash_postgres(&self) {
        let db = Postgres::connect(self.postgres_url.clone()).await;
        signal(db.rows("SELECT pg_backend_pid()").await[0].parse().unwrap(), "KILL");
        sleep(A_WHILE).await;
        let is_ready = || Postgres::program("pg_isready").args(["-q", "-d", &self.postgres_url]).status().unwrap();
        eventually(async || is_ready().success()).await;
    }

    /// The HTTP sink's file is spared, since it is that stream's only position.
    fn lose_checkpoint(&self) {
        for file in fs::read_dir(self.disk.join("checkpoint")).unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            if name.ends_with(".json") && !name.contains("-http-") {
                fs::remove_file(file.path()).unwrap();
            }
        }
    }

    pub(super) fn print_counts(&self) {
        println!("troubles: {:?}", self.counts);
        if !self.is_mounted {
            println!("the full disk was left out, because this user may not mount a tmpfs");
        }
        println!("sharing server: {:?}", self.proxy.counts());
        println!("HTTP requests replayed under the same key: {}", self.endpoint.replays());
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        if self.is_mounted {
            drop(Command::new("umount").arg("--lazy").arg(&self.disk).status());
        }
    }
}
