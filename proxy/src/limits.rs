//! Every size and wait of the proxy.

use std::time::Duration;

/// Open connections from the jail. More wait to be accepted.
pub const MAX_CONNECTIONS: usize = 16_384;
/// Descriptors that connections may not use: the pool's, the resolver's and the supervisor's own.
pub const SPARE_DESCRIPTORS: u64 = 256;
/// To a login's callback. A browser opens six.
pub const MAX_CALLBACK_CONNECTIONS: usize = 16;
/// DNS over TCP is rare, and most questions take microseconds.
pub const MAX_DNS_CONNECTIONS: usize = 32;
/// For the next question on a DNS connection. Resolvers ask at once, and the connections are few.
pub const DNS_IDLE: Duration = Duration::from_secs(10);
/// Far above any real question, padding included, and as much as any server puts in a datagram.
pub const MAX_DNS_DATAGRAM_BYTES: usize = 4096;
/// Questions for SRV or TXT over UDP that wait for a server or the user. More are dropped, and so asked again.
pub const MAX_DNS_LOOKUPS: usize = 64;
/// Before a question is sent again to the same server, so that a lost datagram does not take a name to the next one.
pub const DNS_RESEND_WAIT: Duration = Duration::from_secs(1);
/// The longest that an answer is reused: enough for a burst of connections, and over before a new VPN is missed.
pub const DNS_ANSWER_KEPT: Duration = Duration::from_secs(2);
/// Names that get an address in one run. None is ever taken back, since a client may keep it for good.
pub const MAX_NAMES: usize = 100_000;
/// After a failed accept or receive: long enough not to spin, short enough not to be felt.
pub const ERROR_PAUSE: Duration = Duration::from_millis(50);

/// Connections to `serve` that have shown no token yet. The oldest makes room, so they cannot keep clients out.
pub const MAX_STRANGERS: usize = 512;
/// For such a connection's first head, which a real client sends at once.
pub const STRANGER_WAIT: Duration = Duration::from_secs(10);
/// After a reload of `serve`, an older connection may still start requests for this long.
pub const RETIRED_GRACE: Duration = Duration::from_secs(30);

/// For a refused client to show that it speaks TLS or HTTP, and so could read a 403.
pub const FIRST_BYTES_WAIT: Duration = Duration::from_millis(500);
/// For the jail's TLS handshake, and for the next request's head. Above the idle time of clients'
/// pools, so that it is the client that closes.
pub const CLIENT_IDLE: Duration = Duration::from_secs(10 * 60);
/// The head of a request or reply. Servers stop at 8 to 64 KiB.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
/// Headers in one head. Servers commonly stop at 100.
/// More gives 431 for a request, and 502 for a reply.
pub const MAX_HEADERS: usize = 256;
/// What one direction of one connection buffers.
pub const MAX_BUFFER_BYTES: usize = 256 << 10;
/// Taken from a socket at once while TLS records arrive in bulk. More would not stay in the processor's cache.
pub const READ_AHEAD_BYTES: usize = 128 << 10;
/// Encrypted at once for one write. With rustls's 64 KiB, each write on loopback ends in a second, tiny packet.
pub const TLS_WRITE_BYTES: usize = 192 << 10;
/// HTTP/2 frames that are ready together are sent together, up to this.
pub const HTTP2_BATCH_BYTES: usize = 128 << 10;
/// For each direction of a tunnel: two TLS records, and little enough for thousands of tunnels.
pub const TUNNEL_BUFFER_BYTES: usize = 32 << 10;
/// A refused upload is read and dropped for this long, since many clients read nothing until it is sent.
pub const DRAIN_WAIT: Duration = Duration::from_secs(10);
/// Of a line of an HTTP/1 request, enough to tell which length it declares.
pub const FRAMING_LINE_BYTES: usize = 256;
/// A client that stops sending this soon after its request still wants the reply. Later, it has given up.
pub const HALF_CLOSE_WINDOW: Duration = Duration::from_secs(1);
/// For an upstream's `100 Continue`. curl and Go wait as long.
pub const CONTINUE_WAIT: Duration = Duration::from_secs(1);
/// Between the last byte of a cut reply and the error, so that what did arrive is delivered.
pub const CUT_PAUSE: Duration = Duration::from_millis(50);

/// Open streams of one HTTP/2 connection. Servers allow 100 to 250.
pub const MAX_STREAMS: u32 = 256;
/// The client is on this machine, so a small window costs no speed.
pub const CLIENT_STREAM_WINDOW: u32 = 256 << 10;
/// Lets one download reach 80 MB/s from a server that is 50 ms away.
pub const UPSTREAM_STREAM_WINDOW: u32 = 4 << 20;
/// Other streams still move while up to 63 are left unread.
pub const UPSTREAM_CONNECTION_WINDOW: u32 = 64 * UPSTREAM_STREAM_WINDOW;
/// HTTP/1 connections that carry HTTP/2 clients' streams, one each.
pub const MAX_SPREAD_CONNECTIONS: usize = 1024;
/// For a kept connection to finish its last request, before another is used.
pub const REUSE_WAIT: Duration = Duration::from_millis(100);

/// For each of: the lookup, the TCP connection, the TLS handshake.
pub const DIAL_WAIT: Duration = Duration::from_secs(20);
/// For the guard's lookup behind an upstream proxy, where outside names often get no answer at all.
pub const PROXIED_LOOKUP_WAIT: Duration = Duration::from_secs(2);
/// The head start of each address over the next (RFC 8305).
pub const NEXT_ADDRESS_WAIT: Duration = Duration::from_millis(250);
/// Addresses of one name that are tried.
pub const MAX_ADDRESSES: usize = 8;
/// Silence after which the kernel probes an upstream. It keeps a NAT from forgetting a quiet stream.
pub const KEEPALIVE_SECONDS: u32 = 60;
/// Upstream connections that are kept after their client has left. Each holds a descriptor.
pub const MAX_POOLED: usize = 64;
/// How long those stay usable. Servers commonly close an idle connection after a minute.
pub const POOL_IDLE: Duration = Duration::from_secs(30);

/// For a token endpoint, from the lookup to the last byte.
pub const TOKEN_WAIT: Duration = Duration::from_secs(45);
/// A request to a token endpoint, or its reply. Three tokens of the largest size fit many times.
pub const MAX_TOKEN_MESSAGE_BYTES: usize = 256 << 10;

/// Shorter values are everywhere in ordinary text, so scrubbing them would wreck every reply.
pub const MIN_SECRET_BYTES: usize = 4;
/// Shorter values could occur by chance or be guessed, so they are scrubbed only on bound hosts.
pub const DISTINCT_SECRET_BYTES: usize = 16;
/// Cookies of bound hosts that are remembered. A browser keeps about 3,000 in all.
pub const MAX_COOKIES: usize = 4096;
/// A secret's value. Servers take no longer header, and the scrub holds back as much of a reply.
/// A longer value is an error.
pub const MAX_SECRET_BYTES: usize = 16 << 10;
/// A token that has been replaced this often is long expired, and is no longer scrubbed.
pub const MAX_VALUES_OF_A_SECRET: usize = 64;
/// A body or message that a check must see whole, before or after decompression. Model APIs stop at 20 to 50 MB.
pub const MAX_GATHERED_BYTES: usize = 64 << 20;
/// Such bodies in memory at once, which bounds them to 1 GiB together.
/// More requests wait their turn.
pub const MAX_GATHERED_AT_ONCE: usize = 16;
/// For the next piece of such a body.
pub const GATHER_WAIT: Duration = Duration::from_secs(60);
/// A body of a known length up to this is searched for secrets before anything is dialled.
pub const MAX_SMALL_BODY_BYTES: u64 = 1 << 20;
/// After this silence, a streamed body goes out up to its last, unfinished word.
pub const SHORT_PAUSE: Duration = Duration::from_millis(10);
/// After this silence the word goes too, since its sender may be waiting for an answer.
pub const LONG_PAUSE: Duration = Duration::from_secs(2);
/// More text than this is searched or parsed on another thread.
pub const MAX_INLINE_SCAN_BYTES: usize = 32 << 10;
/// A placeholder is sought in a body up to this size, such as a login form.
pub const MAX_FORM_BYTES: usize = 32 << 10;
/// For the end of such a body, if it declares no length. It may be a stream, whose sender waits for an answer.
pub const CHUNKED_FORM_WAIT: Duration = Duration::from_millis(100);
/// What may come before a placeholder in a header or a path. It is shown in a prompt and saved in a policy.
pub const MAX_KEY_LEAD_BYTES: usize = 200;
/// A whole body up to this is first tried as plain text, which takes less time than waking a thread and a copy.
pub const MAX_INLINE_PLAIN_BYTES: usize = 256 << 10;
/// Checks of one class of cost that run on other threads. Each may hold decompression windows of many megabytes.
/// More wait their turn.
pub const MAX_JOBS_AT_ONCE: usize = 8;
/// What one body may send, receive or decompress before the others have their turn. It takes well under a millisecond.
pub const PACE_BYTES: usize = 128 << 10;
/// Data that is held whole is sent in pieces of this size.
pub const SENT_PIECE_BYTES: usize = 64 << 10;
/// With more secrets than this, their indexes are built again on another thread. Fewer take about a millisecond.
pub const MAX_INLINE_INDEXED_VALUES: usize = 32;
/// What a body's `Content-Encoding` may expand to whatever its size, so that a bomb costs bounded time.
pub const FREE_EXPANSION_BYTES: usize = 128 << 20;
/// How much more it may expand for each byte that is sent. Ordinary data stays far below this.
pub const MAX_EXPANSION_RATIO: usize = 100;
/// The start of a reply in which issued tokens are looked for. A login's reply is short.
pub const MAX_NOTED_REPLY_BYTES: usize = 16 << 10;
/// Issued tokens that are remembered for one host, so that a server cannot fill memory with them.
/// A token beyond these is stripped, even on its way back to the host that gave it.
pub const MAX_HANDED_TOKENS: usize = 4096;
/// A longer head is searched again with each request.
pub const MAX_REMEMBERED_HEAD_BYTES: usize = 4 << 10;
/// Of the method and URL in a prompt: a few lines of a terminal.
pub const MAX_SHOWN_REQUEST_CHARS: usize = 400;
/// URLs and header values whose repetition is free of the read budget.
pub const MAX_SPENT_TEXTS: usize = 200_000;
/// Of a method, a path or a command in the log, so that the jail cannot fill the disk with one line.
pub const MAX_LOGGED_BYTES: usize = 1024;

/// A request to an MCP server that has a rule, or a list of its tools. The protocol's own SDKs stop at 4 MiB.
pub const MAX_RPC_BYTES: usize = 16 << 20;
/// Requests in one JSON-RPC batch. MCP has dropped batches, and no client made large ones.
pub const MAX_RPC_BATCH: usize = 256;
/// A request's id, which an error repeats. Clients use a counter or a UUID.
pub const MAX_RPC_ID_BYTES: usize = 1024;
/// Of a tool's arguments in a prompt: about ten lines of a terminal.
pub const MAX_SHOWN_ARGUMENT_CHARS: usize = 800;

/// A repository's name, a tag or a digest. Clients stop at 255 for a name with its registry.
pub const MAX_IMAGE_NAME_BYTES: usize = 255;
/// A redirect or a challenge of an image registry. Signed URLs have up to 4 KiB. A longer one opens nothing.
pub const MAX_REGISTRY_URL_BYTES: usize = 16 << 10;
/// Redirects in a row from an image registry. Real ones take one or two.
pub const MAX_REGISTRY_REDIRECTS: usize = 5;
/// The latest URLs, challenges and tokens of image registries that are kept, of each kind. An image has under 130 layers.
pub const MAX_REGISTRY_NOTES: usize = 1024;
/// A registry's token is replaced within this time, whatever life it states.
pub const LONGEST_REGISTRY_TOKEN_LIFE: Duration = Duration::from_secs(60 * 60);

/// For each step of a login to a database. A server that sleeps when idle takes seconds to wake.
pub const DATABASE_WAIT: Duration = Duration::from_secs(60);
/// One message of such a login. The longest secret fits.
pub const MAX_DATABASE_LOGIN_BYTES: usize = 32 << 10;
/// The rounds of hashing that a server may ask for. PostgreSQL's default is 4096.
pub const MAX_SCRAM_ITERATIONS: u32 = 2_000_000;
/// For Redis to refuse a command that came before any login. A later reply is that of a command which it runs.
pub const REDIS_REFUSAL_WAIT: Duration = Duration::from_secs(2);

/// For a client on another port than 22 to say that it speaks SSH, which it does at once.
pub const SSH_GREETING_WAIT: Duration = Duration::from_millis(500);
/// What an SSH client may send ahead. It is on this machine, so this costs no speed.
pub const SSH_WINDOW: u32 = 1 << 20;
/// Input that waits for slow servers, on one connection. Only a client that ignores its window gets here soon.
pub const MAX_SSH_BACKLOG_BYTES: usize = 8 << 20;
/// Between two reads from a client that is a whole window ahead.
pub const SSH_TRICKLE_PAUSE: Duration = Duration::from_millis(20);
/// Commands at once in a run. More wait.
pub const MAX_SSH_SESSIONS: usize = 128;
/// Commands at once on one connection. sshd allows 10.
pub const MAX_SSH_CHANNELS: usize = 32;
/// Linux passes no longer argument to a program.
pub const MAX_SSH_COMMAND_BYTES: usize = (128 << 10) - 1;
/// A user's name, a terminal's type or GIT_PROTOCOL.
pub const MAX_SSH_WORD_BYTES: usize = 256;
/// Between probes of a quiet SSH client. It is well under `CLIENT_IDLE`, so that a live one is kept.
pub const SSH_KEEPALIVE: Duration = Duration::from_secs(60);
/// Of a command's input, searched at once.
pub const SSH_INPUT_BYTES: usize = 256 << 10;
/// After this much silence, input goes on up to its last word. The timer rounds it up to a millisecond.
pub const SSH_INPUT_PAUSE: Duration = Duration::from_micros(1);
/// After this much more, so does the rest. It is less than a frame of a screen, so typing does not lag.
pub const SSH_WORD_PAUSE: Duration = Duration::from_millis(10);
/// For the end of ssh's stderr, once ssh has ended.
pub const SSH_STDERR_WAIT: Duration = Duration::from_millis(200);
