//! All that reaches another machine: engines, clusters, builders and registries.

mod actions;
mod builders;
mod endpoints;
mod gateway;
mod imagetools;
mod kubernetes;
mod log;
mod platforms;
mod result_cache;
mod self_signed;
mod several_hosts;

use crate::harness::{BUSYBOX, Engine, Project, unique};

/// An image with content of its own, which no other engine has. Dropping it removes its name.
struct OwnImage {
    engine: Engine,
    name: String,
}

impl OwnImage {
    /// Busybox, after `script` and with the Dockerfile instructions in `changes`.
    fn new(engine: &Engine, name: String, script: &str, changes: &[&str]) -> Self {
        let container = unique("maker");
        let script = shlex::try_quote(script).unwrap();
        let run = format!("run --name {container} --network none --env OWN={container}");
        engine.docker(&format!("{run} {BUSYBOX} sh -c {script}")).ok();
        let changes = changes.iter().flat_map(|change| ["--change", change]);
        engine
            .docker(&format!("commit {} {container} {name}", shlex::try_join(changes).unwrap()))
            .ok();
        engine.docker(&format!("rm {container}")).ok();
        Self { engine: engine.clone(), name }
    }

    fn local(engine: &Engine) -> Self {
        Self::new(engine, format!("localhost/{}", unique("image")), "echo $OWN >/own", &[])
    }
}

impl Drop for OwnImage {
    fn drop(&mut self) {
        self.engine.docker(&format!("rmi {}", self.name));
    }
}

/// A project with the job `j`, which has these attributes beside its image.
fn job(image: &str, attributes: &str) -> Project {
    Project::with(format!("job \"j\" {{\nimage = \"{image}\"\ninputs = []\n{attributes}\n}}"))
}

/// An address on loopback at which nothing listens for as long as the socket is kept.
fn dead_address() -> (socket2::Socket, String) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap().to_string();
    (socket, address)
}
