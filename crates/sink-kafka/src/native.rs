//! The few calls that the `rdkafka` crate does not wrap.
#![allow(unsafe_code)]

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr,
    time::Duration,
};

use rdkafka::{
    ClientContext,
    bindings::*,
    client::Client,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};

use crate::partitioner::KeyHash;

#[derive(Debug, Clone)]
pub(crate) struct TopicInfo {
    /// Differs between a topic and a later one of the same name, on Kafka 2.8 or newer.
    pub(crate) id: String,
    pub(crate) partitions: i32,
    /// How many replicas its first partition has.
    pub(crate) replicas: i32,
}

/// Runs a function when dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn check(code: rd_kafka_resp_err_t) -> KafkaResult<()> {
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(KafkaError::AdminOp(code)),
    }
}

/// Makes an admin request. `send` sends it, naming the queue for the reply. `read` copies what it needs from the reply.
fn request<T>(
    client: &Client<impl ClientContext>,
    timeout: Duration,
    send: impl FnOnce(*mut rd_kafka_queue_t),
    read: impl FnOnce(*mut rd_kafka_event_t) -> KafkaResult<T>,
) -> KafkaResult<T> {
    // SAFETY: the queue and the event are ours until their guards free them, which is after `send` and `read` return.
    unsafe {
        let queue = rd_kafka_queue_new(client.native_ptr());
        let _queue = Finally(|| rd_kafka_queue_destroy(queue));
        send(queue);
        let event = rd_kafka_queue_poll(queue, timeout.as_millis() as c_int);
        if event.is_null() {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        }
        let _event = Finally(|| rd_kafka_event_destroy(event));
        check(rd_kafka_event_error(event))?;
        read(event)
    }
}

pub(crate) fn describe_topic(
    client: &Client<impl ClientContext>,
    name: &str,
    timeout: Duration,
) -> KafkaResult<TopicInfo> {
    let name = CString::new(name)?;
    // SAFETY: the request copies the names.
    let send = |queue| unsafe {
        let names = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        rd_kafka_DescribeTopics(client.native_ptr(), names, ptr::null(), queue);
        rd_kafka_TopicCollection_destroy(names);
    };
    // SAFETY: the event owns all that is read, and each list is read only as far as its count.
    request(client, timeout, send, |event| unsafe {
        let mut count = 0;
        let topics = rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(event), &mut count);
        if count != 1 {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::BadMessage));
        }
        check(rd_kafka_error_code(rd_kafka_TopicDescription_error(*topics)))?;
        let id = rd_kafka_TopicDescription_topic_id(*topics);
        let high = rd_kafka_Uuid_most_significant_bits(id);
        let low = rd_kafka_Uuid_least_significant_bits(id);
        let partitions = rd_kafka_TopicDescription_partitions(*topics, &mut count);
        if count == 0 {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::LeaderNotAvailable));
        }
        let mut replicas = 0;
        rd_kafka_TopicPartitionInfo_replicas(*partitions, &mut replicas);
        Ok(TopicInfo { id: format!("{high:016x}{low:016x}"), partitions: count as i32, replicas: replicas as i32 })
    })
}

/// A topic's settings. The `rdkafka` crate has such a call, but it drops the broker's error. So it cannot tell a
/// missing permission from a topic that the broker has yet to hear of.
pub(crate) fn topic_config(
    client: &Client<impl ClientContext>,
    name: &str,
    timeout: Duration,
) -> KafkaResult<HashMap<String, String>> {
    let name = CString::new(name)?;
    // SAFETY: the request copies the resource.
    let send = |queue| unsafe {
        let mut topic = rd_kafka_ConfigResource_new(rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, name.as_ptr());
        rd_kafka_DescribeConfigs(client.native_ptr(), &mut topic, 1, ptr::null(), queue);
        rd_kafka_ConfigResource_destroy(topic);
    };
    // SAFETY: the event owns all that is read, and each list is read only as far as its count.
    request(client, timeout, send, |event| unsafe {
        let mut count = 0;
        let topics =
            rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(event), &mut count);
        if count != 1 {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::BadMessage));
        }
        check(rd_kafka_ConfigResource_error(*topics))?;
        let entries = rd_kafka_ConfigResource_configs(*topics, &mut count);
        let text = |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        let pair = |entry| text(rd_kafka_ConfigEntry_name(entry)).zip(text(rd_kafka_ConfigEntry_value(entry)));
        Ok((0..count).filter_map(|index| pair(*entries.add(index))).collect())
    })
}

/// The partition that librdkafka would pick for `key` on a topic of this many.
pub(crate) fn partition(hash: KeyHash, key: &[u8], partitions: i32) -> i32 {
    let partitioner = match hash {
        KeyHash::Murmur2 => rd_kafka_msg_partitioner_murmur2,
        KeyHash::Crc32 => rd_kafka_msg_partitioner_consistent,
        KeyHash::Fnv1a => rd_kafka_msg_partitioner_fnv1a,
    };
    let unused = ptr::null_mut();
    // SAFETY: these three read the key and no other pointer, and divide by the count.
    unsafe { partitioner(ptr::null(), key.as_ptr().cast(), key.len(), partitions.max(1), unused, unused) }
}

/// A partition's end offset, as the broker gave it in reply to the last fetch.
pub(crate) fn fetched_end(client: &Client<impl ClientContext>, topic: &CStr, partition: i32) -> i64 {
    let mut low = -1;
    let mut high = -1;
    // SAFETY: every pointer outlives the call, which only reads the client's cache.
    unsafe { rd_kafka_get_watermark_offsets(client.native_ptr(), topic.as_ptr(), partition, &mut low, &mut high) };
    high
}

/// Sends what is queued without waiting out `linger.ms`, which the `rdkafka` crate's `flush` cannot do. It waits for up
/// to `time`, and returns whether every message has been reported on.
pub(crate) fn hurry(client: &Client<impl ClientContext>, time: Duration) -> bool {
    // SAFETY: the client outlives the call.
    let code = unsafe { rd_kafka_flush(client.native_ptr(), time.as_millis() as c_int) };
    code == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
}

/// Clients close in the background, and would crash the process if OpenSSL freed its state under them at exit.
pub(crate) fn keep_openssl_at_exit() {
    const OPENSSL_INIT_NO_ATEXIT: u64 = 0x0008_0000;
    unsafe extern "C" {
        fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
    }
    // SAFETY: OpenSSL allows this call from any thread, any number of times, with no settings.
    unsafe { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, ptr::null()) };
}
