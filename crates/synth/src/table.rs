//! The operations that make a history. Each is one commit.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use deltatap_core::ChangeType;
use deltatap_delta_log::{Action, Add, Metadata, Protocol, Remove};
use roaring::RoaringTreemap;

use crate::{Change, Order, files, order};

#[derive(Debug, Clone, Copy)]
pub struct Features {
    pub change_feed: bool,
    /// Whether updates and deletes mark rows in a deletion vector. Otherwise they rewrite the files.
    pub deletion_vectors: bool,
}

impl Features {
    pub const CHANGE_FEED: Self = Self { change_feed: true, deletion_vectors: false };
}

/// A Delta table of orders on the local disk, with a record of the rows and changes that it should hold.
///
/// A clone serves as a backup for [`restore`](Self::restore).
#[derive(Clone)]
pub struct Orders {
    root: PathBuf,
    features: Features,
    random: fastrand::Rng,
    metadata: Metadata,
    version: u64,
    extras: usize,
    last_id: i64,
    files: Vec<DataFile>,
    changes: Vec<Change>,
}

#[derive(Clone)]
struct DataFile {
    add: Add,
    orders: Vec<Order>,
    deleted: RoaringTreemap,
}

impl DataFile {
    fn live(&self) -> impl Iterator<Item = &Order> {
        (0..).zip(&self.orders).filter(|(position, _)| !self.deleted.contains(*position)).map(|(_, order)| order)
    }

    fn remove(&self, data_change: bool) -> Action {
        Action::Remove(Remove {
            path: self.add.path.clone(),
            size: Some(self.add.size),
            deletion_vector: self.add.deletion_vector.clone(),
            deletion_timestamp: Some(chrono::Utc::now().timestamp_millis()),
            extended_file_metadata: Some(true),
            partition_values: Some(BTreeMap::new()),
            data_change,
        })
    }
}

impl Orders {
    /// Commits version 0, which has no rows. The same `seed` and calls give the same rows.
    pub fn create(root: impl Into<PathBuf>, features: Features, seed: u64) -> io::Result<Self> {
        let root = root.into();
        ["_delta_log", "_change_data"].into_iter().try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
        let flags = [
            ("delta.enableChangeDataFeed", features.change_feed),
            ("delta.enableDeletionVectors", features.deletion_vectors),
        ];
        let metadata = Metadata {
            id: uuid::Uuid::new_v4().to_string(),
            schema_string: order::schema_string(0),
            configuration: flags.into_iter().map(|(name, on)| (name.into(), on.to_string())).collect(),
            ..Metadata::default()
        };
        let protocol = if features.deletion_vectors {
            Protocol {
                min_reader_version: 3,
                min_writer_version: 7,
                reader_features: Some(vec!["deletionVectors".into()]),
                writer_features: Some(vec!["deletionVectors".into(), "changeDataFeed".into()]),
            }
        } else {
            Protocol { min_reader_version: 1, min_writer_version: 4, ..Protocol::default() }
        };
        files::write_commit(&root, 0, &[Action::Protocol(protocol), Action::Metadata(metadata.clone())])?;
        Ok(Self {
            root,
            features,
            random: fastrand::Rng::with_seed(seed),
            metadata,
            version: 0,
            extras: 0,
            last_id: 0,
            files: Vec::new(),
            changes: Vec::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// How many columns have been added. They are called `extra_1`, `extra_2` and so on.
    pub fn extras(&self) -> usize {
        self.extras
    }

    /// The current rows, by id.
    pub fn rows(&self) -> Vec<Order> {
        let mut rows: Vec<_> = self.files.iter().flat_map(DataFile::live).cloned().collect();
        rows.sort();
        rows
    }

    /// Every change so far. Without a change feed, a reader sees an update's images as a delete and an insert.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn append(&mut self, count: usize) -> io::Result<()> {
        let orders = self.new_orders(count);
        self.insert(orders)
    }

    /// Appends exactly these rows, even if other rows have their ids.
    pub fn insert(&mut self, orders: Vec<Order>) -> io::Result<()> {
        self.apply(Vec::new(), orders, Vec::new())
    }

    pub fn update(&mut self, count: usize) -> io::Result<()> {
        let mut updates = Vec::new();
        for old in self.pick(count) {
            let new = self.order(old.id);
            updates.push((old, new));
        }
        self.apply(Vec::new(), Vec::new(), updates)
    }

    pub fn delete(&mut self, count: usize) -> io::Result<()> {
        let deleted = self.pick(count);
        self.apply(deleted, Vec::new(), Vec::new())
    }

    /// Picks `count` rows and shifts their ids along. For example, ids 4, 9 and 2 become 9, 2 and a new id.
    pub fn change_keys(&mut self, count: usize) -> io::Result<()> {
        let old = self.pick(count);
        self.last_id += 1;
        let ids: Vec<_> = old.iter().skip(1).map(|order| order.id).chain([self.last_id]).collect();
        let updates = old.into_iter().zip(ids).map(|(old, id)| (old, self.order(id))).collect();
        self.apply(Vec::new(), Vec::new(), updates)
    }

    /// Replaces every row. Half of the ids come back.
    pub fn overwrite(&mut self) -> io::Result<()> {
        self.overwrite_with(Vec::new())
    }

    /// An overwrite that also gives the table a new id, as `CREATE OR REPLACE TABLE` does.
    pub fn replace(&mut self) -> io::Result<()> {
        self.metadata.id = uuid::Uuid::new_v4().to_string();
        self.overwrite_with(vec![Action::Metadata(self.metadata.clone())])
    }

    /// Deletes the commits since `backup`, so that their versions are written again with other rows.
    pub fn restore(&mut self, backup: &Self) -> io::Result<()> {
        for version in (backup.version + 1..=self.version).rev() {
            fs::remove_file(self.root.join(format!("_delta_log/{version:020}.json")))?;
        }
        *self = Self { random: self.random.fork(), ..backup.clone() };
        Ok(())
    }

    fn overwrite_with(&mut self, mut actions: Vec<Action>) -> io::Result<()> {
        let old = self.rows();
        let mut new = self.new_orders(old.len() / 2 + 1);
        new.extend(old.iter().step_by(2).map(|order| self.order(order.id)));
        actions.extend(self.files.drain(..).map(|file| file.remove(true)));
        self.add_file(new.clone(), true, &mut actions)?;
        let changes = self.label(ChangeType::Delete, old).chain(self.label(ChangeType::Insert, new)).collect();
        self.commit(&actions, changes)
    }

    /// Rewrites all files as one, which changes no row.
    pub fn compact(&mut self) -> io::Result<()> {
        let rows = self.rows();
        let mut actions: Vec<_> = self.files.drain(..).map(|file| file.remove(false)).collect();
        self.add_file(rows, false, &mut actions)?;
        self.commit(&actions, Vec::new())
    }

    pub fn add_column(&mut self) -> io::Result<()> {
        self.extras += 1;
        self.metadata.schema_string = order::schema_string(self.extras);
        self.commit(&[Action::Metadata(self.metadata.clone())], Vec::new())
    }

    /// An append, update, delete or change of keys, of up to `size` rows.
    pub fn random_edit(&mut self, size: usize) -> io::Result<()> {
        let count = self.random.usize(1..=size);
        match self.random.u8(..10) {
            0..3 => self.append(count),
            3..7 => self.update(count),
            7..9 => self.delete(count),
            _ => self.change_keys(count),
        }
    }

    /// Mostly a [`random_edit`](Self::random_edit), and sometimes an overwrite, a compaction or a new column.
    pub fn random_step(&mut self, size: usize) -> io::Result<()> {
        match self.random.u8(..14) {
            0 => self.overwrite(),
            1 => self.compact(),
            2 if self.extras < 3 => self.add_column(),
            _ => self.random_edit(size),
        }
    }

    fn order(&mut self, id: i64) -> Order {
        Order::random(id, self.version + 1, self.extras, &mut self.random)
    }

    fn new_orders(&mut self, count: usize) -> Vec<Order> {
        let first = self.last_id + 1;
        self.last_id += count as i64;
        (first..=self.last_id).map(|id| self.order(id)).collect()
    }

    fn pick(&mut self, count: usize) -> Vec<Order> {
        let rows = self.rows();
        self.random.choose_multiple(rows, count)
    }

    fn label(&self, kind: ChangeType, orders: Vec<Order>) -> impl Iterator<Item = Change> + use<> {
        let version = self.version + 1;
        orders.into_iter().map(move |order| Change { version, kind, order })
    }

    fn apply(&mut self, deleted: Vec<Order>, inserted: Vec<Order>, updates: Vec<(Order, Order)>) -> io::Result<()> {
        let (before, after): (Vec<_>, Vec<_>) = updates.into_iter().unzip();
        let mut actions = Vec::new();
        let mut written = self.take_out(&[&deleted[..], &before].concat(), &mut actions)?;
        written.extend([&inserted[..], &after].concat());
        self.add_file(written, true, &mut actions)?;
        // As Spark does, write no change file where the data files and their vectors already tell the changes.
        let needs_change_file = !before.is_empty() || !(deleted.is_empty() || self.features.deletion_vectors);
        let mut changes: Vec<_> = (self.label(ChangeType::Delete, deleted))
            .chain(self.label(ChangeType::Insert, inserted))
            .chain(self.label(ChangeType::UpdatePreimage, before))
            .chain(self.label(ChangeType::UpdatePostimage, after))
            .collect();
        if self.features.change_feed && needs_change_file {
            self.random.clone().shuffle(&mut changes);
            for part in changes.chunks(changes.len().div_ceil(2)) {
                actions.push(Action::Cdc(files::write_changes(&self.root, part, self.extras)?));
            }
        }
        self.commit(&actions, changes)
    }

    /// Takes `gone` out of their files. Returns the other rows of those files, if they must be written again.
    fn take_out(&mut self, gone: &[Order], actions: &mut Vec<Action>) -> io::Result<Vec<Order>> {
        let gone: std::collections::BTreeSet<_> = gone.iter().collect();
        let mut survivors = Vec::new();
        for mut file in std::mem::take(&mut self.files) {
            let hit = (0..).zip(&file.orders).filter(|(_, order)| gone.contains(order)).map(|(position, _)| position);
            let deleted = hit.collect::<RoaringTreemap>() | &file.deleted;
            if deleted != file.deleted {
                actions.push(file.remove(true));
                file.deleted = deleted;
                if !self.features.deletion_vectors {
                    survivors.extend(file.live().cloned());
                    continue;
                }
                file.add.deletion_vector = Some(files::write_deletion_vector(&self.root, &file.deleted)?);
                actions.push(Action::Add(Add { data_change: true, ..file.add.clone() }));
            }
            self.files.push(file);
        }
        Ok(survivors)
    }

    fn add_file(&mut self, orders: Vec<Order>, data_change: bool, actions: &mut Vec<Action>) -> io::Result<()> {
        if !orders.is_empty() {
            let add = Add { data_change, ..files::write_data(&self.root, &orders, self.extras)? };
            actions.push(Action::Add(add.clone()));
            self.files.push(DataFile { add, orders, deleted: RoaringTreemap::new() });
        }
        Ok(())
    }

    fn commit(&mut self, actions: &[Action], changes: Vec<Change>) -> io::Result<()> {
        self.version += 1;
        self.changes.extend(changes);
        files::write_commit(&self.root, self.version, actions)
    }
}
