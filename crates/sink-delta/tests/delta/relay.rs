//! Stands between a sink and the S3 server, to count requests and to lose a reply.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::TestTarget;

#[derive(Default)]
pub(crate) struct Relay {
    pub(crate) bytes_sent: AtomicUsize,
    /// The next commit lands, and is answered with a fault.
    pub(crate) lose_reply: AtomicBool,
}

impl Relay {
    pub(crate) async fn before(target: &mut TestTarget) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = &mut target.bucket.storage["endpoint"];
        let server = endpoint.as_str().unwrap().replace("http://", "");
        *endpoint = format!("http://{}", listener.local_addr().unwrap()).into();
        let relay = Arc::new(Self::default());
        let accepting = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().pass(client, TcpStream::connect(&server).await.unwrap()));
            }
        });
        relay
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream, mut server: TcpStream) -> std::io::Result<()> {
        let mut request = vec![0; 1 << 16];
        let mut reply = vec![0; 1 << 16];
        let mut loses = false;
        loop {
            tokio::select! {
                read = client.read(&mut request) => {
                    let count @ 1.. = read? else { return Ok(()) };
                    self.bytes_sent.fetch_add(count, SeqCst);
                    let text = String::from_utf8_lossy(&request[..count]);
                    let is_commit = text.starts_with("PUT") && text.contains("_delta_log");
                    loses |= is_commit && self.lose_reply.swap(false, SeqCst);
                    server.write_all(&request[..count]).await?;
                }
                read = server.read(&mut reply) => match read? {
                    0 => return Ok(()),
                    _ if loses => return client.write_all(b"HTTP/1.0 503 Busy\r\n\r\n").await,
                    count => client.write_all(&reply[..count]).await?,
                },
            }
        }
    }
}
