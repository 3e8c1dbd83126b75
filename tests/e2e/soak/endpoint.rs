//! An HTTP receiver that takes each `Idempotency-Key` once. Now and then it takes a request and reports a failure.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use serde_json::Value;
use tokio::net::TcpListener;

pub(super) struct Endpoint {
    pub(super) url: String,
    /// Every request's body, by its key.
    bodies: Arc<Mutex<HashMap<String, Vec<String>>>>,
}

impl Endpoint {
    pub(super) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Self { url: format!("http://{}/hook", listener.local_addr().unwrap()), bodies: Arc::default() };
        let bodies = endpoint.bodies.clone();
        let receive = move |headers: HeaderMap, body: String| async move {
            let key = headers["idempotency-key"].to_str().unwrap().to_owned();
            bodies.lock().unwrap().entry(key).or_default().push(body);
            if fastrand::u8(..40) == 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        endpoint
    }

    /// Asserts that every replay had the same body.
    pub(super) fn rows(&self) -> Vec<Value> {
        let once = |bodies: &Vec<String>| {
            assert!(bodies.iter().all(|body| *body == bodies[0]), "one key came with different bodies");
            serde_json::from_str::<Vec<Value>>(&bodies[0]).unwrap()
        };
        self.bodies.lock().unwrap().values().flat_map(once).collect()
    }

    pub(super) fn replays(&self) -> usize {
        self.bodies.lock().unwrap().values().map(|bodies| bodies.len() - 1).sum()
    }
}
