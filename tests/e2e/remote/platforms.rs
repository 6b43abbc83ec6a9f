//! Images of several platforms, on a scripted engine that answers as Docker 29's containerd store.

use std::io::{BufReader, Read, Write};
use std::sync::mpsc;

use serde_json::json;

use super::gateway::{head, serve};
use super::job;
use crate::harness::Engine;

/// An engine on amd64 that holds only the platform `held` of an index. It tells what it is asked
/// to create, and refuses.
fn engine(held: &'static str, variant: &'static str) -> (Engine, mpsc::Receiver<String>) {
    let (created, creations) = mpsc::channel();
    let address = serve(move |mut client| {
        let mut reader = BufReader::new(client.try_clone()?);
        let head = head(&mut reader);
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
        let path = head.split(' ').nth(1).unwrap_or_default();
        let (status, answer) = match path {
            _ if path.contains("/containers/create") => {
                created.send(format!("{path} {body}")).unwrap();
                (400, json!({ "message": "no further" }))
            }
            _ if path.contains("/containers/json") => (200, json!([])),
            _ if path.contains("/images/create") => (200, json!({ "status": "done" })),
            _ if path.contains("/json?platform") && path.contains(held) => {
                let root = json!({ "Type": "layers", "Layers": ["sha256:layer"] });
                let image = json!({ "Id": "sha256:manifest", "Os": "linux", "Architecture": held, "Variant": variant, "RootFS": root });
                (200, image)
            }
            _ if path.contains("/json?platform") => (404, json!({ "message": "no such platform" })),
            _ if path.contains("/images/") => {
                (200, json!({ "Id": "sha256:index", "Os": "", "Architecture": "" }))
            }
            _ => (200, json!({ "NCPU": 2, "MemTotal": 1 << 30, "Architecture": "x86_64" })),
        };
        let headers =
            format!("Api-Version: 1.52\r\nContent-Length: {}", answer.to_string().len() + 1);
        write!(client, "HTTP/1.1 {status} -\r\n{headers}\r\nConnection: close\r\n\r\n{answer}\n")
    });
    (Engine { host: format!("tcp://{address}") }, creations)
}

#[test]
fn a_container_is_made_from_the_index_and_the_very_platform_of_its_key() {
    let (engine, creations) = engine("arm", "v6");
    let project = job("localhost/multi:1", "run = \"true\"").on(&engine);
    project.run("matrix --set j.platform=linux/arm/v6").exits(1).says("no further");
    let creation = creations.try_recv().unwrap();
    assert!(creation.contains("platform=linux%2Farm%2Fv6"), "{creation}");
    assert!(creation.contains(r#""Image":"sha256:index""#), "{creation}");

    project.run("matrix").exits(1).says("has no `localhost/multi:1` for its own platform");
    project.run("matrix --set j.platform=linux/s390x").exits(1).says("for linux/s390x");
    assert!(creations.try_recv().is_err());
}
