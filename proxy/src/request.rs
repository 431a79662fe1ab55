//! What a request's head must satisfy, and the few edits that it gets.

use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use hyper::http::request::Parts;
use hyper::{Method, Version};
use policy::Host;

use crate::connection::Connection;
use crate::refusal::{Reason, Refusal};

/// Marks a request that came with both `Content-Length` and `Transfer-Encoding`.
#[derive(Clone)]
pub struct TwoLengths;

/// The request as the policy sees it.
pub fn judged(head: &Parts, has_body: bool) -> policy::Request<'_> {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let mut request = policy::Request::new(head.method.as_str(), target, has_body);
    head.headers.iter().for_each(|(name, value)| request.header(name.as_str(), value.as_bytes()));
    request
}

/// HTTP/1.0 needs no `Host`, but without one a server would choose the site.
pub fn name_host(Connection { host, port, .. }: &Connection, head: &mut Parts) {
    if head.version == Version::HTTP_10 && !head.headers.contains_key(HOST) {
        let name = if matches!(port, 80 | 443) { host.to_string() } else { format!("{host}:{port}") };
        head.headers.extend(HeaderValue::try_from(name).map(|name| (HOST, name)));
    }
}

/// Refuses a request that two servers could cut in different places.
pub fn check_framing(head: &Parts) -> Result<(), Refusal> {
    let fault = if head.extensions.get::<TwoLengths>().is_some() {
        "it has both Content-Length and Transfer-Encoding"
    } else if head.headers.get_all(CONTENT_LENGTH).iter().count() > 1 {
        "it has several Content-Length headers"
    } else if tokens(&head.headers, &TRANSFER_ENCODING).count() > 1 {
        "it has a Transfer-Encoding other than plain chunked"
    } else if !head.uri.path().starts_with('/') && head.uri.path() != "*" {
        "its target is not a path"
    } else {
        return Ok(());
    };
    Err(Refusal::new(Reason::Protocol, format!("servers could read it in two ways: {fault}")))
}

/// Every place that names a host must name the one that was dialled and judged. Otherwise a server
/// that hosts many sites would carry the request to one that is not allowed.
pub fn check_names(connection: &Connection, head: &Parts) -> Result<(), Refusal> {
    let Connection { host, port, tls, sni, .. } = connection;
    let agrees = |text: &str| {
        host.name() == Some(text)
            || Host::parse_with_port(text)
                .is_ok_and(|named| named.0 == *host && named.1.is_none_or(|named| named == *port))
    };
    let mismatch = |detail| Err(Refusal::new(Reason::Mismatch, detail));
    if head.method == Method::CONNECT {
        return Err(Refusal::new(Reason::Protocol, "CONNECT would open a tunnel to another host"));
    }
    if sni.as_ref().is_some_and(|sni| sni != host) {
        return mismatch("the TLS server name is another host's");
    }
    let mut headers = head.headers.get_all(HOST).iter();
    let (header, is_repeated) = (headers.next(), headers.next().is_some());
    let has_authority = head.version == Version::HTTP_2 && head.uri.authority().is_some();
    if is_repeated || (header.is_none() && !has_authority) {
        return mismatch("a request needs exactly one Host header");
    }
    if header.is_some_and(|header| !header.to_str().is_ok_and(agrees)) {
        return mismatch("the Host header names another host or port");
    }
    if let Some(authority) = head.uri.authority()
        && !(agrees(authority.as_str()) && head.uri.scheme_str() == Some(if *tls { "https" } else { "http" }))
    {
        return mismatch("the request's target or :authority names another host, port or scheme");
    }
    Ok(())
}

/// `Connection: close` is about the client's own connection. The upstream's can serve the next client.
pub fn keep_upstream_open(head: &mut Parts) {
    let mut options = tokens(&head.headers, &CONNECTION);
    let only_closes = options.next().is_some_and(|option| option.eq_ignore_ascii_case(b"close"))
        && options.next().is_none();
    drop(options);
    if only_closes && head.version == Version::HTTP_11 {
        remove_headers(&mut head.headers, |name| name == CONNECTION);
    }
}

/// Asks only for codings that the scrub can read.
pub fn narrow_encodings(headers: &mut HeaderMap) {
    if let Some(offer) = headers.get_mut("grpc-accept-encoding") {
        *offer = HeaderValue::from_static("identity");
    }
    // gRPC compresses each message on its own, and only for a client that offers it.
    remove_headers(headers, |name| name == "grpc-accept-encoding" || name == "connect-accept-encoding");
    let offered = || tokens(headers, &ACCEPT_ENCODING);
    let readable = |offer: &&[u8]| {
        let coding = offer.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        crate::coding::Coding::named(coding).is_some() || coding.eq_ignore_ascii_case(b"identity")
    };
    if offered().all(|offer| readable(&offer)) {
        return;
    }
    let kept = offered().filter(readable).collect::<Vec<_>>().join(&b", "[..]);
    let kept = HeaderValue::from_bytes(&kept).ok().filter(|kept| !kept.is_empty());
    headers.insert(ACCEPT_ENCODING, kept.unwrap_or(HeaderValue::from_static("identity")));
}

/// The items of a comma-separated header, over all its lines.
pub fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let items =
        headers.get_all(name).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Removes headers and keeps the order of the rest, which `HeaderMap::remove` does not.
pub fn remove_headers(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    if headers.keys().any(&unwanted) {
        let kept = headers.iter().filter(|(name, _)| !unwanted(name));
        *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readable_codings_are_asked_for() {
        for (offered, sent) in [
            ("gzip, deflate, br, zstd", "gzip, deflate, br, zstd"),
            ("dcb;q=1.0, GZIP;q=0.5, *;q=0.1", "GZIP;q=0.5"),
            ("compress", "identity"),
            ("gzip,identity", "gzip,identity"),
        ] {
            let mut headers = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static(offered))]);
            narrow_encodings(&mut headers);
            assert_eq!(headers[ACCEPT_ENCODING], sent);
        }
    }
}
