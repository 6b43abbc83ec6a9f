//! A frontend for `# syntax=`, which the tests compile by itself. No package has Docker's own.
//!
//! It has the daemon's frontend do the work, with the argument FRONTEND set to its own `/version`.
//! A frontend calls the daemon with gRPC on its standard streams, here with just enough HTTP/2.

use std::io::{Read, Write, stdin, stdout};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

fn main() {
    stdout().write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    send(SETTINGS, 0, 0, &[]);

    let mut options =
        vec![format!("build-arg:FRONTEND={}", std::fs::read_to_string("/version").unwrap())];
    let given = std::env::vars().filter(|(name, _)| name.starts_with("BUILDKIT_FRONTEND_OPT_"));
    options.extend(given.map(|(_, option)| option));
    // Fields 5 and 6 ask for a result with its definitions.
    let mut solve = [field(2, b"dockerfile.v0"), vec![5 << 3, 1, 6 << 3, 1]].concat();
    for (key, value) in options.iter().filter_map(|option| option.split_once('=')) {
        solve.extend(field(3, &[field(1, key.as_bytes()), field(2, value.as_bytes())].concat()));
    }
    solve.extend(renumbered(&call(1, "Inputs", &[]), 13));
    call(5, "Return", &renumbered(&call(3, "Solve", &solve), 1));
}

fn call(stream: u32, method: &str, question: &[u8]) -> Vec<u8> {
    let path = format!("/moby.buildkit.v1.frontend.LLBBridge/{method}");
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "localhost"),
        (":path", &path),
        ("content-type", "application/grpc"),
    ];
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let headers = headers.map(|(name, value)| [vec![0], literal(name), literal(value)].concat());
    send(HEADERS, END_HEADERS, stream, &headers.concat());
    let length = (question.len() as u32).to_be_bytes();
    send(DATA, END_STREAM, stream, &[&[0], &length[..], question].concat());

    let mut answer = Vec::new();
    loop {
        let mut head = [0; 9];
        stdin().read_exact(&mut head).unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        stdin().read_exact(&mut payload).unwrap();
        match (head[3], head[4]) {
            (DATA, _) => answer.extend(payload),
            (SETTINGS, 0) => send(SETTINGS, ACK, 0, &[]),
            (PING, 0) => send(PING, ACK, 0, &payload),
            (HEADERS, flags) if flags & END_STREAM != 0 => {
                return answer.get(5..).expect("the daemon refused the call").into();
            }
            _ => {}
        }
    }
}

fn send(kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    let length = (payload.len() as u32).to_be_bytes();
    let frame = [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat();
    stdout().write_all(&frame).and_then(|()| stdout().flush()).unwrap();
}

fn field(number: u8, value: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | 2], value.len());
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&bytes, &[length as u8][..], value].concat()
}

/// The fields of `message`, which all have a length, as fields called `number`.
fn renumbered(mut message: &[u8], number: u8) -> Vec<u8> {
    let mut fields = Vec::new();
    while let [_, rest @ ..] = message {
        let (digits, rest) = rest.split_at(rest.iter().position(|byte| *byte < 0x80).unwrap() + 1);
        let length = digits.iter().rfold(0, |sum, digit| sum << 7 | usize::from(digit & 0x7f));
        fields.extend(field(number, &rest[..length]));
        message = &rest[length..];
    }
    fields
}
