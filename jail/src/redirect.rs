//! The nftables rules that bring every port to the supervisor's listeners.
//!
//! They are a convenience and no wall: without them a connection has nowhere to go.
//!
//! ```text
//! table ip jail { chain out { type nat hook output priority -100
//!     ip daddr != 127.0.0.0/8 udp dport 53 redirect to :DNS_UDP
//!     ip daddr OWN_ADDRESS tcp dport 53 redirect to :DNS_TCP
//!     ip daddr != 127.0.0.0/8 ip daddr != OWN_ADDRESS ip protocol tcp redirect to :TCP
//! } }
//! ```
//!
//! The numbers of attributes are those of `linux/netfilter/nf_tables.h`.

use std::io;

use libc::{NFT_CMP_EQ, NFT_CMP_NEQ, NFT_PAYLOAD_NETWORK_HEADER, NFT_PAYLOAD_TRANSPORT_HEADER, NFT_REG_1};

use crate::OWN_ADDRESS;
use crate::netlink::{CREATE, Netlink, Request, attribute, nested};

pub const DNS_PORT: u16 = 53;
const TABLE: &[u8] = b"jail\0";
const CHAIN: &[u8] = b"out\0";

pub struct Ports {
    pub tcp: u16,
    pub dns_udp: u16,
    pub dns_tcp: u16,
}

pub fn install(ports: &Ports) -> io::Result<Netlink> {
    let protocol = |number: i32| test(NFT_PAYLOAD_NETWORK_HEADER, 9, NFT_CMP_EQ, &[number as u8]);
    let destination = |comparison, prefix: &[u8]| test(NFT_PAYLOAD_NETWORK_HEADER, 16, comparison, prefix);
    let dns = || test(NFT_PAYLOAD_TRANSPORT_HEADER, 2, NFT_CMP_EQ, &DNS_PORT.to_be_bytes());
    let not_loopback = || destination(NFT_CMP_NEQ, &[127]);
    let own = OWN_ADDRESS.octets();
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, libc::NF_IP_PRI_NAT_DST)]);

    let socket = Netlink::open(Some(rustix::net::netlink::NETFILTER))?;
    socket.perform(&[
        batch(libc::NFNL_MSG_BATCH_BEGIN),
        create(libc::NFT_MSG_NEWTABLE, &[attribute(1, TABLE)]),
        create(
            libc::NFT_MSG_NEWCHAIN,
            &[attribute(1, TABLE), attribute(3, CHAIN), hook, attribute(7, b"nat\0")],
        ),
        rule([not_loopback(), protocol(libc::IPPROTO_UDP), dns()], ports.dns_udp),
        rule([destination(NFT_CMP_EQ, &own), protocol(libc::IPPROTO_TCP), dns()], ports.dns_tcp),
        rule([not_loopback(), destination(NFT_CMP_NEQ, &own), protocol(libc::IPPROTO_TCP)], ports.tcp),
        batch(libc::NFNL_MSG_BATCH_END),
    ])?;
    Ok(socket)
}

/// Whether the error means that the kernel lacks nftables, NAT or one of the expressions.
pub fn unsupported(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EPROTONOSUPPORT | libc::EOPNOTSUPP | libc::ENOENT | libc::EAFNOSUPPORT)
    )
}

fn batch(edge: i32) -> Request {
    Request { kind: edge as u16, flags: 0, body: vec![0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8] }
}

fn create(what: i32, attributes: &[Vec<u8>]) -> Request {
    let body = [vec![libc::NFPROTO_IPV4 as u8, 0, 0, 0], attributes.concat()].concat();
    Request { kind: (libc::NFNL_SUBSYS_NFTABLES << 8 | what) as u16, flags: CREATE, body }
}

fn rule(tests: [Vec<u8>; 3], port: u16) -> Request {
    let load_port = expression(b"immediate\0", &[number(1, NFT_REG_1), value(2, &port.to_be_bytes())]);
    let redirect = expression(b"redir\0", &[number(1, NFT_REG_1)]);
    let expressions = nested(4, &[tests.concat(), load_port, redirect]);
    create(libc::NFT_MSG_NEWRULE, &[attribute(1, TABLE), attribute(2, CHAIN), expressions])
}

/// Loads bytes of one of the packet's headers, and compares them.
fn test(header: i32, offset: i32, comparison: i32, bytes: &[u8]) -> Vec<u8> {
    let load = [number(1, NFT_REG_1), number(2, header), number(3, offset), number(4, bytes.len() as i32)];
    let compare = [number(1, NFT_REG_1), number(2, comparison), value(3, bytes)];
    [expression(b"payload\0", &load), expression(b"cmp\0", &compare)].concat()
}

fn expression(name: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, name), nested(2, attributes)])
}

fn number(kind: u16, number: i32) -> Vec<u8> {
    attribute(kind, &number.to_be_bytes())
}

fn value(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, bytes)])
}
