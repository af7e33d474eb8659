//! Accepts connections, so that no peer's idle ones can crowd out another's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::k8s::{FairSemaphore, Permit};

/// For a connection's turn, and again for its TLS handshake and for its first message.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// All the reloaders of a replica return at once. One that the kernel drops waits out a timeout and its back-off.
const BACKLOG: u32 = 2048;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How many connections a port serves at once.
#[derive(Clone, Copy)]
pub struct Caps {
    pub all: usize,
    /// From one address.
    pub per_peer: usize,
    /// Beyond those, so many wait for their turn, and any more are closed. Many clients may share an address.
    pub waiting: usize,
}

pub struct Port {
    listener: TcpListener,
    slots: Arc<FairSemaphore>,
    waiting: Arc<Semaphore>,
}

impl Port {
    /// On every address of the family of `own`.
    pub fn open(own: IpAddr, port: u16, caps: Caps) -> anyhow::Result<Self> {
        let bind = || {
            let (socket, any) = match own {
                IpAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
                IpAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
            };
            socket.set_reuseaddr(true)?;
            socket.bind(SocketAddr::new(any, port))?;
            socket.listen(BACKLOG)
        };
        let listener =
            bind().with_context(|| format!("cannot listen on port {port}; choose another in the chart's `ports`"))?;
        Ok(Self::of(listener, caps))
    }

    pub fn of(listener: TcpListener, caps: Caps) -> Self {
        let slots = Arc::new(FairSemaphore::new(caps.all, caps.per_peer));
        Self { listener, slots, waiting: Arc::new(Semaphore::new(caps.waiting)) }
    }

    /// Runs for ever. A connection counts until `serve` drops its permit.
    pub async fn serve<Work>(self, serve: impl Fn(TcpStream, Permit) -> Work + Send + Sync + 'static)
    where
        Work: Future<Output = ()> + Send + 'static,
    {
        let serve = Arc::new(serve);
        loop {
            let (socket, peer) = match self.listener.accept().await {
                Ok((socket, peer)) if socket.set_nodelay(true).is_ok() => (socket, peer.ip().to_string()),
                Ok(_) => continue,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            if let Some(permit) = self.slots.try_take(&peer, 1) {
                tokio::spawn(serve(socket, permit));
            } else if let Ok(place) = self.waiting.clone().try_acquire_owned() {
                let (slots, serve) = (self.slots.clone(), serve.clone());
                tokio::spawn(async move {
                    let turn = timeout(HANDSHAKE_TIMEOUT, slots.take(&peer)).await;
                    drop(place);
                    if let Ok(permit) = turn {
                        tokio::spawn(serve(socket, permit));
                    }
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_peer_at_its_cap_waits_or_is_closed_and_holds_up_no_other() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let greet_and_idle = async |mut socket: TcpStream, _permit: Permit| {
            socket.write_all(b"!").await.unwrap();
            drop(socket.read_u8().await);
        };
        tokio::spawn(Port::of(listener, Caps { all: 4, per_peer: 2, waiting: 1 }).serve(greet_and_idle));
        let connect = async |from: &str| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(format!("{from}:0").parse().unwrap()).unwrap();
            socket.connect(address).await.unwrap()
        };
        let (first, _second) = (connect("127.0.0.2").await, connect("127.0.0.2").await);
        let (mut waiting, mut surplus) = (connect("127.0.0.2").await, connect("127.0.0.2").await);

        assert!(surplus.read_u8().await.is_err());
        assert!(connect("127.0.0.3").await.read_u8().await.is_ok());
        assert!(waiting.try_read(&mut [0]).is_err());
        drop(first);
        assert!(waiting.read_u8().await.is_ok());
    }
}
