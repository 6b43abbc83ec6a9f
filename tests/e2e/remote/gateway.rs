//! Servers on loopback that stand in front of real ones.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::harness::{Engine, Registry};

/// Serves each connection on a thread of its own, and returns the address.
pub fn serve(answer: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer) = (listener.local_addr().unwrap().to_string(), Arc::new(answer));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || answer(client));
        }
    });
    address
}

/// A buildkitd's address, behind which is the BuildKit inside `engine`.
pub fn buildkit_of(engine: &Engine) -> String {
    let socket = engine.host.strip_prefix("unix://").unwrap().to_owned();
    serve(move |mut client| {
        let mut daemon = UnixStream::connect(&socket)?;
        daemon.write_all(
            b"POST /grpc HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        )?;
        let mut answers = BufReader::new(daemon.try_clone()?);
        head(&mut answers);
        client.set_nodelay(true)?;
        let mut questions = client.try_clone()?;
        thread::spawn(move || {
            let _ = io::copy(&mut questions, &mut daemon);
            daemon.shutdown(Shutdown::Both)
        });
        io::copy(&mut answers, &mut client)?;
        client.shutdown(Shutdown::Both)
    })
}

pub enum Verdict {
    Pass,
    /// A status, header lines, and a body.
    Answer(u16, String, String),
    /// Pass, and hang up after this many bytes of the answer.
    Cut(u64),
}

impl Verdict {
    pub fn status(code: u16) -> Self {
        Self::Answer(code, "Retry-After: 0\r\n".into(), String::new())
    }
}

/// The open registry, behind a `judge` that sees each request with its small body, as text.
pub fn registry_behind(judge: impl FnMut(&str) -> Verdict + Send + 'static) -> String {
    let (registry, judge) = (Registry::open().address, Mutex::new(judge));
    serve(move |mut client| {
        let mut request = BufReader::new(client.try_clone()?);
        // A client tries TLS first.
        if !request.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
            return Ok(());
        }
        let head = head(&mut request);
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        request.read_exact(&mut body)?;
        let verdict = judge.lock().unwrap()(&format!("{head}{}", String::from_utf8_lossy(&body)));
        let limit = match verdict {
            Verdict::Pass => u64::MAX,
            Verdict::Cut(limit) => limit,
            Verdict::Answer(code, headers, body) => {
                let headers =
                    format!("{headers}Content-Length: {}\r\nConnection: close", body.len());
                return write!(client, "HTTP/1.1 {code} -\r\n{headers}\r\n\r\n{body}");
            }
        };
        let mut server = TcpStream::connect(&registry)?;
        server.write_all(&[head.as_bytes(), b"connection: close\r\n\r\n", &body].concat())?;
        io::copy(&mut server.take(limit), &mut client).map(drop)
    })
}

pub fn head(stream: &mut impl BufRead) -> String {
    let lines = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    lines.map(|line| line + "\r\n").collect()
}
