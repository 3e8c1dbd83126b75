//! One writer's hold on its stream: its producer, its stored record and its transactions. Every call blocks.

use std::sync::Arc;

use arrow::array::RecordBatch;
use deltatap_core::{Advance, Error, ErrorKind, Fence, Mode, Position, Result, TargetState, Write};
use tokio::sync::mpsc;
use tracing::info;

use crate::{
    cluster::{Cluster, new_topic},
    descriptors::Parked,
    messages::{Encoder, Message},
    native::Topic,
    placement::Placement,
    progress::{self, Key, Record},
    progress_topic,
    stale_keys::StaleKeys,
    target::{Takeover, Target, check_cleanup},
    threads::DropLater,
    transaction::Producer,
};

pub(crate) struct Session {
    target: Arc<Target>,
    key: Key,
    fence: Fence,
    /// The producer from the start of a transaction until it commits.
    busy: Option<DropLater<Producer>>,
    /// The producer at other times, unless it had to make room for another.
    parked: Option<Parked>,
    /// While the broker accepts our producer, no other can have changed this.
    stored: Record,
    topic: Option<Topic>,
    /// Set once the session is prepared.
    encoder: Option<Encoder>,
}

/// A batch whose messages are in the open transaction.
pub(crate) struct Sent {
    id: String,
    write: Write,
    placement: Option<Placement>,
}

impl Session {
    pub(crate) fn open(target: &Arc<Target>, key: Key, fence: Fence) -> Result<(Self, TargetState)> {
        target.with_cluster(|cluster| {
            progress_topic::ensure(cluster)?;
            let Takeover { producer, mut ours, others } = target.take_over(cluster, &key, fence)?;
            producer.begin()?;
            producer.commit(&ours)?;
            let parked = Some(Parked::new(producer));
            let topic = target.describe(cluster, &ours, &others)?;
            if !ours.has_progress() {
                ours.follow(progress::predecessor(&others, topic.as_ref()));
            }
            let state = target.state(cluster, topic.as_ref(), &ours, others)?;
            Ok((
                Self { target: target.clone(), key, fence, busy: None, parked, stored: ours, topic, encoder: None },
                state,
            ))
        })
    }

    pub(crate) fn prepare(&mut self, encoder: Encoder) -> Result<()> {
        if let (Some(was), Some(is)) = (&self.stored.key_form, encoder.key_form())
            && *was != is
        {
            return Err(Error::data(format!("the message key was ({was}), and would now be ({is})"))
                .help("old messages would never be replaced; run `deltatap reset` to load the topic again"));
        }
        let topic = self.target.with_cluster(|cluster| {
            let topic = match (&self.topic, encoder.mode()) {
                (Some(_), _) => self.same_topic(cluster)?,
                (None, Mode::Mirror) => {
                    cluster.ensure(&new_topic(&cluster.settings.topic).set("cleanup.policy", "compact"))?
                }
                (None, _) => cluster.ensure(&new_topic(&cluster.settings.topic))?,
            };
            check_cleanup(cluster, &encoder).map(|()| topic)
        })?;
        if let Some(kept) = self.stored.placement.filter(|kept| kept.partitions < topic.partitions) {
            let remedy =
                if encoder.mode() == Mode::Mirror { "`deltatap reset`" } else { "`partitioner: murmur2_random`" };
            info!("keys stay on the topic's first {} partitions; {remedy} spreads them", kept.partitions);
        }
        self.topic = Some(topic);
        self.encoder = Some(encoder);
        Ok(())
    }

    /// Sends a batch in a new transaction, and leaves that open.
    pub(crate) fn send(&mut self, id: String, write: Write, rows: mpsc::Receiver<Result<RecordBatch>>) -> Result<Sent> {
        let mut sent = Sent { id, write, placement: None };
        self.send_rows(&mut sent, rows).inspect_err(|error| self.give_up(&sent, error))?;
        Ok(sent)
    }

    fn send_rows(&mut self, sent: &mut Sent, mut rows: mpsc::Receiver<Result<RecordBatch>>) -> Result<()> {
        let mut encoder = self.encoder.clone().expect("a writer is prepared before its first batch");
        // Reading a topic can take long, so it is done outside any transaction.
        self.park()?;
        let mut stale = None;
        if sent.write == Write::Replace {
            let topic = self.target.with_cluster(|cluster| self.same_topic(cluster))?;
            stale = Some(self.target.with_cluster(|cluster| StaleKeys::read(cluster, topic.partitions))?);
            self.topic = Some(topic);
        }
        sent.placement = self.placement(&encoder, sent.write)?;
        let partitions = self.topic.as_ref().map_or(0, |topic| topic.partitions);

        let producer = self.producer()?;
        producer.find_leaders(partitions)?;
        producer.begin()?;
        while let Some(batch) = rows.blocking_recv() {
            encoder.encode(&batch?, sent.write, |message| {
                let key = message.key.unwrap_or_default();
                let partition = sent.placement.map(|placement| placement.partition(key));
                if let (Some(stale), Some(partition)) = (&mut stale, partition) {
                    stale.replace(key, partition)?;
                }
                producer.send(message, partition)
            })?;
        }
        encoder.finish()?;
        if let Some(stale) = stale {
            stale.for_each(|key, partition| {
                let tombstone = Message { key: Some(key), value: None, headers: encoder.headers() };
                Ok(producer.send(tombstone, Some(partition))?)
            })?;
        }
        producer.flush()
    }

    /// `None` leaves each message's partition to the producer.
    fn placement(&mut self, encoder: &Encoder, write: Write) -> Result<Option<Placement>> {
        let (partitioner, is_mirror) = (self.target.settings.partitioner, encoder.mode() == Mode::Mirror);
        let hash = partitioner.hash.filter(|_| is_mirror || !partitioner.gives_up_order);
        let (Some(hash), Some(topic)) = (hash, &self.topic) else { return Ok(None) };
        let over_all = Placement { hash, partitions: topic.partitions };
        // A reload removes what lies elsewhere, so it need not know where that is.
        let builds_on_old_keys = is_mirror && self.stored.has_progress() && write != Write::Replace;
        if builds_on_old_keys && self.stored.placement.is_none() {
            self.stored.placement = Some(self.target.with_cluster(|cluster| over_all.or_as_found(cluster))?);
        }
        // Only a mirror is harmed for good by a move, so any other stream may choose another hash.
        Ok(Some(self.stored.placement.filter(|kept| is_mirror || kept.hash == hash).unwrap_or(over_all)))
    }

    /// Commits the open transaction.
    pub(crate) fn commit(&mut self, sent: &Sent, advance: Advance) -> Result<()> {
        // Producers go by a topic's name, and would carry on into another that has taken it. This look comes after the
        // brokers have taken the messages, so it proves that they are in the topic that has the earlier ones.
        let looked = self.target.with_cluster(|cluster| {
            self.same_topic(cluster)?;
            let mirror = self.encoder.as_ref().filter(|encoder| encoder.mode() == Mode::Mirror);
            mirror.map_or(Ok(()), |encoder| check_cleanup(cluster, encoder))
        });
        looked.and_then(|()| self.store(advance, sent.placement)).inspect_err(|error| self.give_up(sent, error))
    }

    /// Commits a position with no messages.
    pub(crate) fn advance(&mut self, advance: Advance) -> Result<()> {
        self.producer()?.begin()?;
        self.store(advance, self.stored.placement)
    }

    fn store(&mut self, advance: Advance, placement: Option<Placement>) -> Result<()> {
        let position = self.stored.position.as_ref();
        self.fence.check_commit(self.stored.epoch, position, &advance).map_err(|error| {
            error.about(format!("the stream is at commit {}, not {}", Position::sequence_of(position), advance.from))
        })?;
        let mut record = self.stored.clone();
        record.position = Some(advance.to);
        record.topic_id = self.topic.as_ref().map(|topic| topic.id.clone());
        record.placement = placement;
        if let Some(encoder) = &self.encoder {
            record.key_form = encoder.key_form();
        }
        if !record.has_progress() {
            record.follow(None);
        }
        self.producer()?.commit(&record)?;
        self.stored = record;
        self.park()
    }

    /// The topic as it is now. Opening again decides what follows if it is no longer the same one.
    fn same_topic(&self, cluster: &Cluster<'_>) -> Result<Topic> {
        let name = &cluster.settings.topic;
        let is_same = |now: &Topic| self.topic.as_ref().is_some_and(|opened| opened.id == now.id);
        let topic = cluster.describe_again(name)?.filter(is_same);
        topic.ok_or_else(|| Error::transient(format!("the topic `{name}` was deleted while in use")))
    }

    fn give_up(&mut self, sent: &Sent, error: &Error) {
        if error.is_too_large() {
            self.target.timeout.lock().unwrap().was_exceeded_by(&sent.id, sent.write);
        }
        // The process may now exit, and must not leave consumers waiting for the transaction to time out.
        if error.kind() != ErrorKind::Transient {
            drop(self.park());
        }
    }

    fn producer(&mut self) -> Result<&Producer> {
        let kept = self.busy.take().or_else(|| self.parked.take()?.reclaim());
        let producer = match kept {
            Some(producer) => producer,
            None => self.replace_closed_producer()?,
        };
        Ok(self.busy.insert(producer))
    }

    /// The broker cannot tell the new producer that another writer came in between, so the record must.
    fn replace_closed_producer(&self) -> Result<DropLater<Producer>> {
        let take_over = |cluster: &Cluster<'_>| self.target.take_over(cluster, &self.key, self.fence);
        let Takeover { producer, ours, .. } = self.target.with_cluster(take_over)?;
        if ours.position != self.stored.position {
            return Err(self.fence.refusal(ours.epoch));
        }
        Ok(DropLater::new(producer))
    }

    /// Lets go of the producer, after aborting a transaction that was abandoned.
    fn park(&mut self) -> Result<()> {
        if let Some(producer) = self.busy.take() {
            producer.abort()?;
            self.parked = Some(Parked::new(producer.into_inner()));
        }
        Ok(())
    }
}
