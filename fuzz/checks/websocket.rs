//! Both relays deliver the same messages, without the secret, however the frames and the reads are cut.

use std::sync::{Arc, LazyLock};

use policy::{Host, Layer, Policy};
use proxy::parsers::{ClientChecks, Remedy, Scrubbers, copy_checked, copy_scrubbed, scan_context};
use proxy::{Config, Event, Log, Proxy, Secret, Vault};

use crate::pieces::{Pieces, block_on};
use crate::{VALUE, holds, planted};

/// An opcode and a payload.
type Message = (u8, Vec<u8>);

struct Unlogged;

impl Log for Unlogged {
    fn record(&self, _: &Event) {}
}

pub(crate) static PROXY: LazyLock<Arc<Proxy>> = LazyLock::new(|| {
    let policy = Policy::new(vec![Layer::parse("p", "secret.KEY.hosts = 'a'").unwrap()]).unwrap();
    let vault = Vault::new(b"salt");
    Proxy::new(Config {
        secrets: vec![Secret::new(policy.secrets()[0].clone(), vault.hold("KEY", VALUE).unwrap())],
        policy: policy.into(),
        authority: certs::Authority::new().unwrap().into(),
        vault,
        company: Default::default(),
        log: Arc::new(Unlogged),
        ssh: None,
        approver: None,
        discovery: None,
        token_endpoint: None,
        project: None,
    })
});
static SCRUBBERS: LazyLock<Scrubbers> = LazyLock::new(|| Scrubbers::new(&PROXY.vault().values()).unwrap());

pub fn check(input: &[u8]) {
    for stream in [input, &framed(input)] {
        let (scrubber, mut down) = (SCRUBBERS.on(true).unwrap(), Vec::new());
        let scrubbed = block_on(copy_scrubbed(&mut Pieces::of(stream), &mut down, scrubber));

        let scan_context = scan_context(&PROXY, &Host::parse("b").unwrap());
        let remedy = if input.len().is_multiple_of(2) { Remedy::Strip } else { Remedy::OnlyStrip };
        let mut up = Vec::new();
        let checked = block_on(copy_checked(
            Pieces::of(stream),
            &mut up,
            &ClientChecks { scan_context, remedy, check: None },
        ));

        let Some(sent) = messages(stream) else { continue };
        let clean = |(opcode, text): &Message| (*opcode, scrubber.replace(text).unwrap_or(text.clone()));
        scrubbed.unwrap();
        assert_eq!(messages(&down), Some(sent.iter().map(clean).collect()));
        if let Err(error) = checked {
            assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied);
            continue;
        }
        let arrived = messages(&up).unwrap();
        assert_eq!(arrived.len(), sent.len());
        for (sent, arrived) in sent.iter().zip(&arrived) {
            assert!(sent.0 == arrived.0 && sent.1.len() == arrived.1.len() && !holds(&arrived.1, VALUE));
            assert!(sent == arrived || holds(&arrived.1, &scan::MARKER[..4]));
        }
    }
}

/// Makes a frame of each line. Its first byte says whether it is a ping, ends its message and is masked.
fn framed(input: &[u8]) -> Vec<u8> {
    let (mut stream, mut opcode) = (Vec::new(), 2);
    for (bits, text) in input.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first) {
        let (mut payload, mask) = (planted(text), [*bits, 1, 2, 3]);
        if bits & 4 != 0 {
            payload.truncate(125);
            stream.push(0x89);
        } else {
            stream.push((bits & 1) << 7 | opcode);
            opcode = bits & 1;
        }
        stream.push((bits & 2) << 6 | 127);
        stream.extend((payload.len() as u64).to_be_bytes());
        if bits & 2 != 0 {
            stream.extend(mask);
            payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        }
        stream.extend(payload);
    }
    stream.extend([0x80 | opcode, 0]);
    stream
}

/// In the order in which they end. `None` unless all are whole, and as RFC 6455 has them.
fn messages(mut stream: &[u8]) -> Option<Vec<Message>> {
    let (mut all, mut open) = (Vec::new(), None::<Message>);
    while let Some(&first) = stream.split_off_first() {
        let second = *stream.split_off_first()?;
        let length = match second & 0x7f {
            126 => u16::from_be_bytes(stream.split_off(..2)?.try_into().ok()?).into(),
            127 => usize::from_be_bytes(stream.split_off(..8)?.try_into().ok()?),
            length => length.into(),
        };
        let mask = if second >= 0x80 { stream.split_off(..4)? } else { &[0] };
        let payload =
            stream.split_off(..length)?.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
        match (first & 0x7f, &mut open) {
            (opcode @ 8..=10, _) if first >= 0x80 && length <= 125 => {
                all.push((opcode, payload.collect()));
                continue;
            }
            (opcode @ (1 | 2), None) => open = Some((opcode, payload.collect())),
            (0, Some((_, text))) => text.extend(payload),
            _ => return None,
        }
        all.extend(open.take_if(|_| first >= 0x80));
    }
    open.is_none().then_some(all)
}
