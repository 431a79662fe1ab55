//! What makes the search quick must hide nothing from it.

use egressjail_scan::{Keep, Stream};
use fastrand::Rng;

use crate::disguises::{BASE62, ENCODINGS, PACKINGS, in_a_file, random, values, watching};
use crate::{clean, holds, prose};

#[test]
fn no_place_in_a_block_hides_a_secret() {
    let value = random(&mut Rng::with_seed(1), BASE62, 16);
    let scanner = watching(&[&value]);
    for (name, encode) in ENCODINGS {
        for (shift, tail) in (0..260).flat_map(|shift| [(shift, 0), (shift, 300)]) {
            let text =
                [&prose(17_000 + shift), &b";"[..], &encode(value.as_bytes()), b";", &prose(tail)].concat();
            assert!(!scanner.is_plain(&text), "{name} {shift}");
            assert_eq!(clean(&scanner, &text).1.len(), 1, "{name} {shift}");
        }
    }
    assert!(scanner.is_plain(&prose(17_000)));
}

#[test]
fn packed_data_is_never_plain() {
    let value = random(&mut Rng::with_seed(2), BASE62, 40);
    let scanner = watching(&[&value]);
    for (name, pack) in PACKINGS {
        let packed = pack(&in_a_file(&value));
        assert!(!scanner.is_plain(&[&packed[..], &prose(17_000)].concat()), "{name}");
    }
    let encoded = ENCODINGS[1].1(&crate::disguises::gzip(&in_a_file(&value)));
    assert!(!scanner.is_plain(&[&prose(17_000), &b" "[..], &encoded].concat()));
}

#[test]
fn a_secret_that_starts_in_a_plain_window_is_stripped() {
    let value = random(&mut Rng::with_seed(3), BASE62, 40);
    let mut stream = Stream::new(watching(&[&value]));
    let text = [&prose(100_000), value.as_bytes(), &prose(50_000)].concat();
    let (first, second) = text.split_at(100_010);
    let mut out = stream.pass_plain(first, Keep::Overlap).unwrap();
    assert_eq!(stream.pass_plain(second, Keep::Nothing), None);
    out.extend(stream.push(second).unwrap());
    out.extend(stream.release(Keep::Nothing).unwrap());
    assert!(out == clean(&watching(&[&value]), &text).0 && !holds(&out, &value.as_bytes()[..10]));
}

#[test]
fn a_piece_that_passed_once_is_stripped_when_too_much_is_out() {
    let value = random(&mut Rng::with_seed(4), BASE62, 48);
    let scanner = watching(&[&value]);
    let is_passed = |piece: &[u8]| clean(&scanner, [b"q=", &ENCODINGS[1].1(piece)[..]].concat()).1.is_empty();
    let passed = Vec::from_iter(value.as_bytes().chunks(9).take(3).map(is_passed));
    assert_eq!(passed, [true, true, false]);
    assert!(!is_passed(&value.as_bytes()[..9]));
}

#[test]
fn a_secret_at_which_the_quick_search_gives_up_is_still_stripped() {
    let rng = &mut Rng::with_seed(6);
    let value = random(rng, BASE62, 40);
    for (name, encode) in ENCODINGS {
        let secret = encode(value.as_bytes());
        for length in (4500..6500).step_by(25) {
            // Digests that are too long to be remembered, and cost as much as they are long.
            let digests = Vec::from_iter((0..length / 300).map(|_| random(rng, BASE62, 300))).join(" ");
            let last = random(rng, BASE62, length % 300);
            let text = [digests.as_bytes(), b" ", last.as_bytes(), b" ", &secret].concat();
            assert_eq!(clean(&watching(&[&value]), text).1.len(), 1, "{name} {length}");
        }
    }
}

#[test]
fn each_of_a_thousand_values_is_found() {
    let rng = &mut Rng::with_seed(5);
    let mut all = values(rng);
    all.extend((0..1000).map(|number| random(rng, BASE62, if number % 10 == 0 { 9 } else { 40 })));
    let (scanner, lead) = (watching(&all), prose(17_000));
    for value in &all {
        assert!(!holds(&clean(&scanner, [&lead, value.as_bytes()].concat()).0, value.as_bytes()), "{value}");
    }
}

#[test]
fn a_repeated_text_is_searched_again_only_where_it_or_the_secrets_have_changed() {
    let [value, later] = [5, 6].map(|seed| random(&mut Rng::with_seed(seed), BASE62, 40));
    let send = |mut stream: Stream, text: &[u8]| {
        let out = [stream.push(text).unwrap(), stream.release(Keep::Nothing).unwrap()].concat();
        (out, stream.work())
    };
    let repeated =
        |scanner: &std::sync::Arc<_>| Stream::new(std::sync::Arc::clone(scanner)).without_pieces().repeated();
    let (scanner, text) = (watching(&[&value]), [later.as_bytes(), b" ", &prose(600_000)].concat());
    assert!(send(repeated(&scanner), &text).1 >= text.len() as u64);
    assert!(send(repeated(&scanner), &text) == (text.clone(), 0));
    assert!(!holds(&send(repeated(&watching(&[&value, &later])), &text).0, later.as_bytes()));

    // Across each edge of the first two windows, and behind the end of the text.
    for edge in [240 << 10, 248 << 10, 256 << 10, text.len()] {
        let mut changed = text.clone();
        changed.splice(edge - 20..text.len().min(edge + 20), value.bytes());
        let expected = clean(&scanner, &changed).0;
        assert!(expected != changed, "{edge}");
        for _turn in 0..2 {
            assert!(send(repeated(&scanner), &changed).0 == expected, "{edge}");
        }
    }
}
