//! The only place that connects out: resolve, guard every address, dial one that was checked.

use std::io;
use std::net::IpAddr;

use nix::sys::socket::{setsockopt, sockopt};
use policy::{AddressPermit, Permit};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Proxy;
use crate::company::Hop;
use crate::limits::{DIAL_WAIT, KEEPALIVE_SECONDS, MAX_ADDRESSES, NEXT_ADDRESS_WAIT, PROXIED_LOOKUP_WAIT};
use crate::refusal::Refusal;

pub async fn dial(proxy: &Proxy, permit: &Permit) -> Result<TcpStream, Refusal> {
    let lookup = proxy.resolver.lookup(permit);
    if let Some(hop) = proxy.company.hop(permit)? {
        // Often only the company's proxy can resolve outside names. Those that resolve here are guarded.
        if let Ok(Ok(addresses)) = timeout(PROXIED_LOOKUP_WAIT, lookup).await {
            guard(proxy, permit, addresses)?;
        }
        return through(hop, permit).await;
    }
    let checked = guard(proxy, permit, lookup.await?)?;
    let connected = async { timeout(DIAL_WAIT, race(alternate(checked))).await? };
    connected.await.map_err(|error| Refusal::upstream("cannot connect", &error))
}

pub fn guard(proxy: &Proxy, permit: &Permit, addresses: Vec<IpAddr>) -> Result<Vec<AddressPermit>, Refusal> {
    let own =
        own_addresses().map_err(|error| Refusal::upstream("cannot list this machine's addresses", &error))?;
    let check =
        |address| proxy.policy().guard(permit, address, &own).map_err(|why| Refusal::blocked(address, why));
    addresses.into_iter().map(check).collect()
}

/// The user chose this proxy, so its own address is not guarded, and libc finds it, search domains included.
async fn through(hop: &Hop, permit: &Permit) -> Result<TcpStream, Refusal> {
    let open = async {
        let mut stream = tuned(TcpStream::connect((&*hop.host, hop.port)).await?)?;
        io::Result::Ok(hop.open(&mut stream, permit).await?.map(|()| stream))
    };
    let opened = async { timeout(DIAL_WAIT, open).await? };
    opened.await.map_err(|error| hop.failed(format!("cannot be used: {error}")))?
}

/// Read at each dial, since a VPN or a new lease changes them.
fn own_addresses() -> nix::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}

/// IPv4 and IPv6 in turn, so that one dead family costs one wait.
fn alternate(addresses: Vec<AddressPermit>) -> impl Iterator<Item = AddressPermit> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|permit| permit.address().is_ipv4());
    let (mut v4, mut v6) = (v4.into_iter(), v6.into_iter());
    (0..MAX_ADDRESSES).flat_map(move |_| [v4.next(), v6.next()]).flatten().take(MAX_ADDRESSES)
}

/// Starts the next attempt when one fails or is slow. The first to connect wins.
async fn race(mut addresses: impl Iterator<Item = AddressPermit>) -> io::Result<TcpStream> {
    let (mut attempts, mut failure) = (JoinSet::new(), None);
    loop {
        let started = addresses.next().map(|address| attempts.spawn(connect(address))).is_some();
        tokio::select! {
            ended = attempts.join_next() => match ended.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = failure.or(Some(error)),
                None => return Err(failure.unwrap_or_else(|| io::Error::other("the name has no address"))),
            },
            () = sleep(NEXT_ADDRESS_WAIT), if started => {}
        }
    }
}

async fn connect(permit: AddressPermit) -> io::Result<TcpStream> {
    tuned(TcpStream::connect(permit.address()).await?)
}

fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &KEEPALIVE_SECONDS)?;
    Ok(stream)
}
