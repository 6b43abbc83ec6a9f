//! Sending a folder: every entry is described, and the daemon asks for the files that it lacks.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use prost::Message;
use rustix::fs::FileType;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::rpc::Answers;
use crate::digest::Digest;
use crate::engine::buildkit::wire::{Packet, Stat, mode};
use crate::files::{Content, Entry, Filter, Folder, Listed, SentLog, WalkStamp, walk};

const CHUNK: usize = 128 << 10;
const BATCH: usize = 32 << 10;

/// Serves one transfer. `described` is given the stamp of what was listed. Without a `log`, none
/// of the daemon's copies is trusted.
pub async fn send(
    folder: Folder,
    filter: Filter,
    log: Option<Arc<dyn SentLog>>,
    mut packets: Streaming<Packet>,
    answers: Answers<Packet>,
    described: impl FnOnce(Digest) + Send + 'static,
) -> Result<()> {
    let (requests, requested) = mpsc::unbounded_channel();
    let sending = tokio::task::spawn_blocking(move || {
        let mut batch = PacketBatch { answers, packets: Vec::new(), size: 0 };
        let (files, walk_stamp) = describe(&folder, &filter, log.as_deref(), &mut batch)?;
        described(walk_stamp);
        serve(files, requested, &mut batch)
    });
    // Requests are taken as they come, or the daemon would stop reading what it asked for earlier.
    let listening = async move {
        while let Some(packet) = packets.message().await? {
            let is_last = packet.kind != Packet::REQUEST;
            if requests.send(packet).is_err() || is_last {
                break;
            }
        }
        anyhow::Ok(())
    };
    tokio::try_join!(async { sending.await? }, listening).map(drop)
}

/// Gathers small packets.
struct PacketBatch {
    answers: Answers<Packet>,
    packets: Vec<Packet>,
    size: usize,
}

impl PacketBatch {
    fn add(&mut self, packet: Packet) -> Result<(), Status> {
        // With its frame, so that empty packets count too.
        self.size += 5 + packet.encoded_len();
        self.packets.push(packet);
        if self.size < BATCH { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<(), Status> {
        self.size = 0;
        self.answers.blocking_send_all(self.packets.drain(..))
    }
}

fn describe(
    folder: &Folder,
    filter: &Filter,
    log: Option<&dyn SentLog>,
    batch: &mut PacketBatch,
) -> Result<(HashMap<u32, Content>, Digest)> {
    let mut files = HashMap::new();
    let mut walk_stamp = WalkStamp::default();
    let mut ids = 0..;
    let (sent, began) = (log.map(SentLog::read).transpose()?, SystemTime::now());
    let (mut listed, mut resent) = (Vec::new(), HashSet::new());
    walk(folder, filter, |mut entry| {
        walk_stamp.add(&entry)?;
        // A made folder is known to the daemon by its content.
        let is_on_disk = matches!(entry.content, Content::File(_));
        if is_on_disk && entry.link.is_none() {
            let file = sent.as_ref().map(|sent| sent.list(&entry, began)).transpose()?;
            if !file.as_ref().is_some_and(Listed::is_safe) {
                resent.insert(entry.inode);
            }
            listed.extend(file);
        }
        let is_resent = is_on_disk && resent.contains(&entry.inode);
        let content = std::mem::take(&mut entry.content);
        let mut stat = stat_of(entry);
        if is_resent {
            // No file on Linux has this bit, so the daemon's copy differs. It reaches neither
            // the file nor a cache key.
            stat.mode |= mode::TEMPORARY;
        }
        files.extend(ids.next().filter(|_| stat.mode & mode::TYPE == 0).map(|id| (id, content)));
        Ok(batch.add(Packet { stat: Some(stat), ..Packet::default() })?)
    })?;
    // Before any bytes are sent, so that a failed or killed build has noted them too.
    if let Some(log) = log.filter(|_| listed.iter().any(Listed::needs_recording)) {
        log.add(&listed)?;
    }
    batch.add(Packet::new(Packet::STAT, 0, ""))?;
    batch.flush()?;
    Ok((files, walk_stamp.finish()))
}

fn serve(
    mut files: HashMap<u32, Content>,
    mut requested: mpsc::UnboundedReceiver<Packet>,
    batch: &mut PacketBatch,
) -> Result<()> {
    let mut buffer = vec![0; CHUNK];
    while let Some(packet) = requested.blocking_recv() {
        match packet.kind {
            Packet::REQUEST => {
                let content = files.remove(&packet.id);
                let mut file = content.context("the builder asked for an unlisted file")?.open()?;
                // The empty packet at the end says that the file is complete.
                let mut count = 1;
                while count > 0 {
                    count = file.read(&mut buffer)?;
                    let data = buffer[..count].to_vec();
                    batch.add(Packet::new(Packet::DATA, packet.id, data))?;
                }
            }
            Packet::FINISH => batch.add(Packet::new(Packet::FINISH, 0, ""))?,
            _ => bail!("{}", String::from_utf8_lossy(&packet.data)),
        }
        if requested.is_empty() {
            batch.flush()?;
        }
    }
    Ok(())
}

fn stat_of(entry: Entry) -> Stat {
    let kind = match entry.file_type() {
        FileType::Directory => mode::FOLDER,
        FileType::Symlink => mode::LINK,
        FileType::Fifo => mode::PIPE,
        FileType::BlockDevice => mode::DEVICE,
        FileType::CharacterDevice => mode::DEVICE | mode::CHARACTER,
        // As with Docker, a socket arrives as an empty file.
        FileType::RegularFile | FileType::Socket | FileType::Unknown => 0,
    };
    let special = [(0o4000, mode::SET_USER), (0o2000, mode::SET_GROUP), (0o1000, mode::STICKY)];
    let special = special.iter().filter(|(unix, _)| entry.mode & unix != 0).map(|(_, go)| go);
    Stat {
        mode: kind | special.sum::<u32>() | entry.mode & 0o777,
        path: entry.path.into_os_string().into_vec(),
        size: entry.size as i64,
        modified: entry.modified,
        link: entry.link.unwrap_or_default().into_os_string().into_vec(),
        major: rustix::fs::major(entry.device as _) as i64,
        minor: rustix::fs::minor(entry.device as _) as i64,
        attributes: entry.attributes,
    }
}
