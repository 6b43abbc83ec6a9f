//! A web server on loopback, whose answers a test scripts.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

#[derive(Clone)]
pub enum Reply {
    /// With an entity tag, which it honours.
    File(Vec<u8>),
    /// Promises all of the file, and hangs up halfway.
    Half(Vec<u8>),
    Status(u16),
    Redirect(String),
}

#[derive(Default)]
struct State {
    replies: BTreeMap<String, Vec<Reply>>,
    log: Vec<String>,
}

pub struct WebServer {
    pub origin: String,
    state: Arc<Mutex<State>>,
}

impl WebServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| answer(&it, &shared))
        });
        Self { origin, state }
    }

    /// Gives the replies in turn, and the last one for ever. Returns the address.
    pub fn script(&self, path: &str, replies: impl Into<Vec<Reply>>) -> String {
        self.state.lock().unwrap().replies.insert(path.to_owned(), replies.into());
        format!("{}{path}", self.origin)
    }

    /// Returns the file's address and SHA-256.
    pub fn serve(&self, path: &str, content: impl AsRef<[u8]>) -> (String, String) {
        let url = self.script(path, [Reply::File(content.as_ref().to_vec())]);
        (url, hex::encode(Sha256::digest(content)))
    }

    /// Each request since the last call, as `PATH STATUS`.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().log)
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(target) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else { return };
    let mut state = state.lock().unwrap();
    let reply = match state.replies.get_mut(target) {
        Some(replies) if replies.len() > 1 => replies.remove(0),
        Some(replies) => replies[0].clone(),
        None => Reply::Status(404),
    };
    let (status, header, length, body) = match &reply {
        Reply::File(file) => {
            let tag = format!("\"{}\"", hex::encode(Sha256::digest(file)));
            match head.contains(&format!("if-none-match: {tag}")) {
                true => (304, String::new(), 0, &[][..]),
                false => (200, format!("ETag: {tag}\r\n"), file.len(), &file[..]),
            }
        }
        Reply::Half(file) => (200, String::new(), file.len(), &file[..file.len() / 2]),
        Reply::Status(status) => (*status, String::new(), 0, &[][..]),
        Reply::Redirect(to) => (302, format!("Location: {to}\r\n"), 0, &[][..]),
    };
    state.log.push(format!("{target} {status}"));
    drop(state);
    let head = format!(
        "HTTP/1.1 {status} -\r\n{header}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    // The client may have given up, which is its test's business.
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}
