//! The world's name server. It shares no code with the product's, so the two cannot agree on a mistake.

use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;

use super::{Internet, RESOLVER, WEB, World};

const HEADER: usize = 12;
const A: u16 = 1;
const AAAA: u16 = 28;
const NXDOMAIN: u8 = 3;

impl World {
    /// Points `name` at `addresses`. With none, the name does not exist.
    pub fn resolve(&self, name: &str, addresses: &[&str]) {
        let addresses = addresses.iter().map(|address| address.parse().expect("an IP address")).collect();
        self.internet.answers.lock().push((name.into(), addresses));
    }

    /// Each name that the server was asked about, in lower case, once, in order.
    pub fn questions(&self) -> Vec<String> {
        self.internet.questions.lock().clone()
    }
}

pub fn serve(internet: Arc<Internet>) {
    let socket = UdpSocket::bind((RESOLVER, 53)).expect("the world owns the resolver's address");
    std::thread::spawn(move || {
        let mut query = [0; 4096];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            if let Some(reply) = answer(&internet, &query[..length]) {
                socket.send_to(&reply, client).ok();
            }
        }
    });
}

fn answer(internet: &Internet, query: &[u8]) -> Option<Vec<u8>> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..at + 1 + length)?).to_lowercase());
        at += 1 + length;
    }
    let name = labels.join(".");
    let question = query.get(HEADER..at + 5)?;
    let kind = u16::from_be_bytes([query[at + 1], query[at + 2]]);

    let set = internet.answers.lock().iter().rfind(|(known, _)| *known == name).map(|(_, all)| all.clone());
    let addresses = set.unwrap_or(vec![WEB.parse().ok()?]);
    let mut questions = internet.questions.lock();
    if !questions.contains(&name) {
        questions.push(name);
    }
    let records: Vec<Vec<u8>> = addresses
        .iter()
        .filter_map(|address| match (address, kind) {
            (IpAddr::V4(v4), A) => Some(v4.octets().to_vec()),
            (IpAddr::V6(v6), AAAA) => Some(v6.octets().to_vec()),
            _ => None,
        })
        .collect();

    let code = if addresses.is_empty() { NXDOMAIN } else { 0 };
    let mut reply = vec![query[0], query[1], 0x81, 0x80 | code, 0, 1, 0, records.len() as u8, 0, 0, 0, 0];
    reply.extend(question);
    for record in records {
        // A pointer to the question's name, then type, class IN, and a lifetime of 0 so that changes show.
        reply.extend([0xc0, HEADER as u8, 0, kind as u8, 0, 1, 0, 0, 0, 0, 0, record.len() as u8]);
        reply.extend(record);
    }
    Some(reply)
}
