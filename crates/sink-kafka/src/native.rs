//! The few calls that the `rdkafka` crate does not wrap.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_int, c_void},
    ptr,
    time::Duration,
};

use rdkafka::{
    ClientContext,
    bindings::*,
    client::Client,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};

#[derive(Debug, Clone)]
pub(crate) struct Topic {
    /// Differs between a topic and a later one of the same name, on Kafka 2.8 or newer.
    pub(crate) id: String,
    pub(crate) partitions: i32,
}

/// Runs a function when dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

pub(crate) fn describe_topic(client: &Client<impl ClientContext>, name: &str, timeout: Duration) -> KafkaResult<Topic> {
    let name = CString::new(name)?;
    let check = |code: rd_kafka_resp_err_t| match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(KafkaError::AdminOp(code)),
    };
    // SAFETY: the request copies the names. The queue and the event are ours until their guards free them, and all
    // that is read from the event, which owns it, is copied before then.
    unsafe {
        let queue = rd_kafka_queue_new(client.native_ptr());
        let _queue = Finally(|| rd_kafka_queue_destroy(queue));
        let names = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        rd_kafka_DescribeTopics(client.native_ptr(), names, ptr::null(), queue);
        rd_kafka_TopicCollection_destroy(names);

        let event = rd_kafka_queue_poll(queue, timeout.as_millis() as c_int);
        if event.is_null() {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        }
        let _event = Finally(|| rd_kafka_event_destroy(event));
        check(rd_kafka_event_error(event))?;
        let mut count = 0;
        let topics = rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(event), &mut count);
        if count != 1 {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::BadMessage));
        }
        check(rd_kafka_error_code(rd_kafka_TopicDescription_error(*topics)))?;
        let id = rd_kafka_TopicDescription_topic_id(*topics);
        let (high, low) = (rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id));
        rd_kafka_TopicDescription_partitions(*topics, &mut count);
        Ok(Topic { id: format!("{high:016x}{low:016x}"), partitions: count as i32 })
    }
}

/// The offset at which the last fetch from a partition said that it ends.
pub(crate) fn fetched_end(client: &Client<impl ClientContext>, topic: &CStr, partition: i32) -> i64 {
    let (mut low, mut high) = (-1, -1);
    // SAFETY: every pointer outlives the call, which only reads the client's cache.
    unsafe { rd_kafka_get_watermark_offsets(client.native_ptr(), topic.as_ptr(), partition, &mut low, &mut high) };
    high
}

/// For up to `time`, sends what is queued without regard to `linger.ms`, which the wrapper's `flush` cannot. Says
/// whether every message has been reported on.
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
