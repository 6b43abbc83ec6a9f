//! Receiving an export: a stream of bytes, or files for [`ReceivedFiles`].

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::received::ReceivedFiles;
use super::rpc::{Answers, hung_up};
use crate::digest::Hashing;
use crate::engine::buildkit::wire::{Data, Packet};

pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub async fn receive_bytes(mut writer: Writer, mut parts: Streaming<Data>) -> Result<()> {
    while let Some(part) = parts.message().await? {
        writer.write_all(&part.data).await.context("cannot write the export")?;
    }
    writer.shutdown().await.context("cannot write the export")
}

pub async fn receive_files(
    received: Arc<ReceivedFiles>,
    mut packets: Streaming<Packet>,
    answers: Answers<Packet>,
) -> Result<()> {
    let (forward, forwarded) = mpsc::channel(64);
    // Unbounded, because the daemon takes no more requests while we take no data.
    let (ask, mut asked) = mpsc::unbounded_channel();
    let writing = tokio::task::spawn_blocking(move || write(&received, forwarded, &ask));
    let listening = async move {
        while let Some(packet) = packets.message().await? {
            let is_last = packet.kind == Packet::FINISH;
            if forward.send(packet).await.is_err() || is_last {
                break;
            }
        }
        anyhow::Ok(())
    };
    let asking = async move {
        while let Some(packet) = asked.recv().await {
            answers.send(packet).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(async { writing.await? }, listening, asking).map(drop)
}

fn write(
    received: &ReceivedFiles,
    mut packets: mpsc::Receiver<Packet>,
    ask: &mpsc::UnboundedSender<Packet>,
) -> Result<()> {
    let mut awaited: HashMap<u32, (PathBuf, Option<Hashing<fs_err::File>>)> = HashMap::new();
    let (mut next_id, mut all_listed) = (0, false);
    while !all_listed || !awaited.is_empty() {
        let packet = packets.blocking_recv().ok_or_else(hung_up)?;
        match (packet.kind, packet.stat) {
            (Packet::STAT, None) => all_listed = true,
            (Packet::STAT, Some(stat)) => {
                if let Some(path) = received.admit(stat)? {
                    awaited.insert(next_id, (path, None));
                    ask.send(Packet::new(Packet::REQUEST, next_id, "")).map_err(|_| hung_up())?;
                }
                next_id = next_id.checked_add(1).context("the export has too many files")?;
            }
            (Packet::DATA, _) => {
                let (path, file) =
                    awaited.remove(&packet.id).context("unrequested data arrived")?;
                let mut file = file.map_or_else(|| received.create(&path).map(Hashing::new), Ok)?;
                if packet.data.is_empty() {
                    let (_, digest, size) = file.finish();
                    received.complete(&path, digest, size);
                } else {
                    file.write_all(&packet.data)?;
                    awaited.insert(packet.id, (path, Some(file)));
                }
            }
            _ => bail!("the builder gave up the export: {}", String::from_utf8_lossy(&packet.data)),
        }
    }
    ask.send(Packet::new(Packet::FINISH, 0, "")).map_err(|_| hung_up())?;
    packets.blocking_recv();
    Ok(())
}
