//! The sink against real Kafka, judged by another client.

mod faults;
mod messages;
mod mirror;
mod progress;
mod rig;
mod setup;

use rig::Topic;

deltatap_testkit::conformance!(conformance, Topic, #[ignore = "needs Kafka: run tests/run"]);
