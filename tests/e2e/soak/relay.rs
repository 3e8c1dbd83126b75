//! A relay in front of Postgres. It stalls connections as a dead network does: neither side hears that the other is
//! gone.

use std::{sync::Arc, time::Duration};

use reqwest::Url;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::Notify,
};

/// A stalled transaction keeps its locks this long, unless the next process ends it.
const STALL: Duration = Duration::from_secs(8);

pub(super) struct Relay {
    pub(super) url: String,
    stall: Arc<Notify>,
}

impl Relay {
    pub(super) async fn before(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = Url::parse(url).unwrap();
        let server = url.socket_addrs(|| None).unwrap()[0];
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let relay = Self { url: url.into(), stall: Arc::default() };
        let stall = relay.stall.clone();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let stall = stall.clone();
                tokio::spawn(async move {
                    let mut server = TcpStream::connect(server).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    tokio::select! {
                        ended = copy_bidirectional(&mut client, &mut server) => return ended.map(drop),
                        () = stall.notified() => {}
                    }
                    tokio::time::sleep(STALL).await;
                    Ok(())
                });
            }
        });
        relay
    }

    /// Stalls the connections that are open now.
    pub(super) fn stall(&self) {
        self.stall.notify_waiters();
    }
}
