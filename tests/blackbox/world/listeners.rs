//! Servers that are not HTTP: each records a connection, says `greeting` and hangs up.

use std::io::{self, Write};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::World;

impl World {
    pub fn listen_tcp(&self, address: &str, port: u16) {
        let listener = TcpListener::bind((address, port)).expect("the world owns this address");
        self.greet(format!("{address}:{port}"), move || Ok(listener.accept()?.0));
    }

    /// Listens at a path, or at an abstract name if `path` starts with `@`.
    pub fn listen_unix(&self, path: &str) {
        let listener = if let Some(name) = path.strip_prefix('@') {
            SocketAddr::from_abstract_name(name).and_then(|address| UnixListener::bind_addr(&address))
        } else {
            UnixListener::bind(self.path(path)).inspect(|_| self.chmod(path, 0o777))
        };
        let listener = listener.expect("the socket can be bound");
        self.greet(path.into(), move || Ok(listener.accept()?.0));
    }

    fn greet<S: Write>(&self, label: String, accept: impl Fn() -> io::Result<S> + Send + 'static) {
        let internet = self.internet.clone();
        std::thread::spawn(move || {
            while let Ok(mut stream) = accept() {
                internet.connections.lock().push(label.clone());
                stream.write_all(b"greeting\n").ok();
            }
        });
    }
}
