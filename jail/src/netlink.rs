//! Just enough netlink to send a few requests and see each acknowledged.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

pub const ACKNOWLEDGE: u16 = libc::NLM_F_ACK as u16;
pub const CREATE: u16 = ACKNOWLEDGE | (libc::NLM_F_CREATE | libc::NLM_F_APPEND) as u16;
const HEADER_BYTES: usize = 16;

/// An attribute: length, type and value, padded to four bytes.
pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

pub struct Request {
    pub kind: u16,
    pub flags: u16,
    pub body: Vec<u8>,
}

pub struct Netlink(OwnedFd);

impl Netlink {
    /// `None` is the routing protocol.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    pub fn perform(&self, requests: &[Request]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for Request { kind, flags, body } in requests {
            bytes.extend(((HEADER_BYTES + body.len()) as u32).to_ne_bytes());
            bytes.extend(kind.to_ne_bytes());
            bytes.extend((flags | libc::NLM_F_REQUEST as u16).to_ne_bytes());
            bytes.extend([0; 8]); // The sequence number and the sender.
            bytes.extend(body);
        }
        send(&self.0, &bytes, SendFlags::empty())?;
        for _ in requests.iter().filter(|request| request.flags & ACKNOWLEDGE != 0) {
            // The kernel answers before `send` returns. An acknowledgement is a header and a negated errno.
            let mut reply = [0; HEADER_BYTES + 4];
            recv(&self.0, &mut reply, RecvFlags::DONTWAIT)?;
            let [.., a, b, c, d] = reply;
            match i32::from_ne_bytes([a, b, c, d]) {
                0 => {}
                negated => return Err(io::Error::from_raw_os_error(negated.wrapping_neg())),
            }
        }
        Ok(())
    }
}
