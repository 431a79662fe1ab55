//! The name by which a passthrough connection is judged is the only one that its hello carries.

use std::net::IpAddr;

use policy::Host;
use proxy::parsers::server_name;

use crate::pieces::{Pieces, block_on};

pub fn check(stream: &[u8]) {
    let mut read = Vec::new();
    let named = block_on(server_name(&mut Pieces::of(stream), &mut read));
    assert!(stream.starts_with(&read), "what was read is what the server gets");
    let Ok(named) = named else { return };
    match (named, &names(stream).unwrap()[..]) {
        (None, []) => {}
        // rustls takes an address for no name, and only a host that is an address may go without one.
        (None, [address]) => assert!(address.parse::<IpAddr>().is_ok()),
        (Some(host), [name]) => assert_eq!(Ok(host), Host::parse(name)),
        other => panic!("{other:?}"),
    }
}

/// RFC 8446, section 4.1.2, and RFC 6066, section 3.
fn names(mut stream: &[u8]) -> Option<Vec<String>> {
    let mut handshake = Vec::new();
    while let Some((kind, record)) = stream.split_off(..3).zip(counted(&mut stream, 2)) {
        handshake.extend(record.iter().filter(|_| kind[0] == 0x16));
    }
    let hello = &mut counted(&mut handshake.get(1..)?, 3)?.get(2 + 32..)?;
    let (_session, _suites, _compression) = (counted(hello, 1)?, counted(hello, 2)?, counted(hello, 1)?);
    let (extensions, mut names) = (&mut counted(hello, 2)?, Vec::new());
    while let Some((kind, mut data)) = extensions.split_off(..2).zip(counted(extensions, 2)) {
        if kind == [0, 0] {
            let list = &mut counted(&mut data, 2)?;
            while let Some(0) = list.split_off_first() {
                names.push(String::from_utf8_lossy(counted(list, 2)?).into());
            }
        }
    }
    Some(names)
}

fn counted<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..width)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    bytes.split_off(..length)
}
