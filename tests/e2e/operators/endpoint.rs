//! An HTTP receiver that accepts a set number of requests, and refuses the rest.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub(super) struct Endpoint {
    url: String,
    state: Arc<Mutex<EndpointState>>,
}

#[derive(Default)]
pub(super) struct EndpointState {
    /// How many more requests are accepted.
    pub(super) quota: usize,
    pub(super) accepted: Vec<Request>,
    pub(super) refused: Vec<Request>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Request {
    pub(super) key: String,
    ids: Vec<i64>,
}

impl Endpoint {
    /// Answers with `refusal` once `quota` is used up.
    pub(super) async fn start(quota: usize, refusal: StatusCode) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(EndpointState { quota, ..EndpointState::default() }));
        let endpoint = Self { url, state: state.clone() };
        let receive = async move |headers: HeaderMap, Json(rows): Json<Vec<Value>>| {
            let key = headers["idempotency-key"].to_str().unwrap().to_owned();
            let request = Request { key, ids: rows.iter().map(|row| row["id"].as_i64().unwrap()).collect() };
            let mut state = state.lock().unwrap();
            if state.quota == 0 {
                state.refused.push(request);
                return refusal;
            }
            state.quota -= 1;
            state.accepted.push(request);
            StatusCode::OK
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        endpoint
    }

    pub(super) fn sink(&self, max_rows: u32) -> Value {
        json!({"type": "http", "url": self.url, "max_rows": max_rows})
    }

    pub(super) fn state(&self) -> MutexGuard<'_, EndpointState> {
        self.state.lock().unwrap()
    }

    /// The ids of the accepted rows, sorted, with any repeats.
    pub(super) fn ids(&self) -> Vec<i64> {
        let mut ids: Vec<_> = self.state().accepted.iter().flat_map(|request| request.ids.clone()).collect();
        ids.sort();
        ids
    }
}
