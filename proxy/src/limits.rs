//! Every size and wait of the proxy. docs/limits.md lists them for users.

use std::time::Duration;

/// Open connections from the jail. More wait to be accepted.
pub const MAX_CONNECTIONS: usize = 4096;
/// Descriptors that connections may not use: the pool's, the resolver's and the supervisor's own.
pub const SPARE_DESCRIPTORS: u64 = 256;
/// DNS over TCP is rare, and each question takes microseconds.
pub const MAX_DNS_CONNECTIONS: usize = 32;
pub const DNS_IDLE: Duration = Duration::from_secs(10);
/// Far above any real question, padding included.
pub const MAX_DNS_QUESTION_BYTES: usize = 4096;
/// Names that get an address in one run. None is ever taken back, since a client may keep it for good.
pub const MAX_NAMES: usize = 100_000;
/// After a failed accept or receive: long enough not to spin, short enough not to be felt.
pub const ERROR_PAUSE: Duration = Duration::from_millis(50);

/// For a refused client to show that it speaks TLS or HTTP, and so could read a 403.
pub const FIRST_BYTES_WAIT: Duration = Duration::from_millis(500);
/// For the jail's TLS handshake, and for the next request's head. Above the idle time of clients'
/// pools, so that it is the client that closes.
pub const CLIENT_IDLE: Duration = Duration::from_secs(10 * 60);
/// The head of a request or reply. Servers stop at 8 to 64 KiB.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
pub const MAX_HEADERS: usize = 256;
/// What one direction of one connection buffers.
pub const MAX_BUFFER_BYTES: usize = 256 << 10;
pub const TUNNEL_BUFFER_BYTES: usize = 32 << 10;
/// A refused upload is read and dropped for this long, since many clients read nothing until it is sent.
pub const DRAIN_WAIT: Duration = Duration::from_secs(10);

/// For each of: the lookup, the TCP connection, the TLS handshake.
pub const DIAL_WAIT: Duration = Duration::from_secs(20);
/// For the guard's lookup behind a company's proxy, where outside names often get no answer at all.
pub const PROXIED_LOOKUP_WAIT: Duration = Duration::from_secs(2);
/// The head start of each address over the next (RFC 8305).
pub const NEXT_ADDRESS_WAIT: Duration = Duration::from_millis(250);
/// Addresses of one name that are tried.
pub const MAX_ADDRESSES: usize = 8;
/// Silence after which the kernel probes an upstream. It keeps a NAT from forgetting a quiet stream.
pub const KEEPALIVE_SECONDS: u32 = 60;
/// Upstream connections that are kept after their client has left, and how long they stay usable.
pub const MAX_POOLED: usize = 64;
pub const POOL_IDLE: Duration = Duration::from_secs(30);

/// Shorter values are everywhere in ordinary text, so scrubbing them would wreck every reply.
pub const MIN_SECRET_BYTES: usize = 4;
/// Shorter values could occur by chance or be guessed, so they are scrubbed only on bound hosts.
pub const DISTINCT_SECRET_BYTES: usize = 16;
pub const MAX_SECRET_BYTES: usize = 16 << 10;
/// One step of decompression, whatever the ratio. It fits one stored block of deflate.
pub const INFLATE_STEP_BYTES: usize = 32 << 10;
/// Of a method or a path.
pub const MAX_LOGGED_BYTES: usize = 1024;
