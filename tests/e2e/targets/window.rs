//! A test's own server, at the one loopback address that the tests and both engines share.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;

use crate::harness::bed;

/// A status, which header lines may follow, and a body.
pub type Answer = (&'static str, Vec<u8>);

/// Only one is open at a time.
pub struct Window {
    pub address: String,
    _turn: File,
}

impl Window {
    pub fn serve(handle: impl Fn(UnixStream) + Send + Sync + 'static) -> Self {
        let folder = PathBuf::from(bed("VBAKE_TEST_WINDOW_FOLDER"));
        let turn = File::open(&folder).unwrap();
        turn.lock().unwrap();
        let _ = std::fs::remove_file(folder.join("socket"));
        let (listener, handle) =
            (UnixListener::bind(folder.join("socket")).unwrap(), Arc::new(handle));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let handle = handle.clone();
                std::thread::spawn(move || handle(stream));
            }
        });
        Self { address: bed("VBAKE_TEST_WINDOW"), _turn: turn }
    }

    /// Answers a request as `answer` does for its head and body, or else passes it on to `upstream`.
    pub fn http(
        upstream: &str,
        answer: impl Fn(&str, &[u8]) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        let upstream = upstream.to_owned();
        Self::serve(move |stream| drop(exchange(stream, &upstream, &answer)))
    }
}

fn exchange(
    mut stream: UnixStream,
    upstream: &str,
    answer: impl Fn(&str, &[u8]) -> Option<Answer>,
) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    // Clients try TLS first.
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = Vec::from_iter(lines).join("\r\n");
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    if let Some((status, body)) = answer(&head, &body) {
        write!(
            stream,
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        )?;
        stream.write_all(&body)?;
        stream.shutdown(Shutdown::Write)?;
        return std::io::copy(&mut reader, &mut std::io::sink()).map(drop);
    }
    let mut server = TcpStream::connect(upstream)?;
    write!(server, "{head}\r\nConnection: close\r\n\r\n")?;
    server.write_all(&body)?;
    let mut to_server = server.try_clone()?;
    std::thread::spawn(move || std::io::copy(&mut reader, &mut to_server));
    std::io::copy(&mut server, &mut stream)?;
    stream.shutdown(Shutdown::Write)
}
