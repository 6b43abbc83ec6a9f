//! containerd's content service, over a [`Layout`] on this machine.

use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::{Result, bail, ensure};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::rpc::{self, Answers, Call, Reply};
use crate::atomic::DRAFT_PREFIX;
use crate::digest::{Digest, Hashing};
use crate::engine::buildkit::Layout;
use crate::engine::buildkit::wire::{
    AboutBlob, BlobInfo, BlobPart, BlobWritten, ReadBlob, WriteBlob,
};

const CHUNK: u64 = 256 << 10;

pub fn route(layout: Layout, method: &str, call: Call) -> Reply {
    match method {
        "Info" => rpc::unary(call, |blob: BlobInfo| async move { about(&layout, blob.digest) }),
        // Labels serve containerd's garbage collector, and a plain folder has none.
        "Update" => {
            rpc::unary(call, |blob: AboutBlob| async move { about(&layout, blob.info.digest) })
        }
        "Read" => rpc::stream(call, |mut requests, answers| async move {
            let request = requests.message().await?.ok_or_else(rpc::hung_up)?;
            tokio::task::spawn_blocking(move || read(&layout, &request, &answers)).await?
        }),
        "Write" => rpc::stream(call, |requests, answers| receive(layout, requests, answers)),
        "Abort" | "Status" => rpc::refuse(Status::not_found("no write outlives its call")),
        _ => rpc::refuse(Status::unimplemented(method)),
    }
}

fn open(layout: &Layout, digest: &str) -> Result<fs_err::File, Status> {
    let file = digest.parse().ok().and_then(|digest| fs_err::File::open(layout.blob(&digest)).ok());
    file.ok_or_else(|| Status::not_found(format!("content {digest}: not found")))
}

fn about(layout: &Layout, digest: String) -> Result<AboutBlob> {
    let size = open(layout, &digest)?.metadata()?.len() as i64;
    Ok(AboutBlob { info: BlobInfo { digest, size } })
}

fn read(layout: &Layout, request: &ReadBlob, answers: &Answers<BlobPart>) -> Result<()> {
    let mut file = open(layout, &request.digest)?;
    let mut offset = request.offset.max(0);
    file.seek(SeekFrom::Start(offset as u64))?;
    let mut wanted = file.take(if request.size > 0 { request.size as u64 } else { u64::MAX });
    loop {
        let mut data = Vec::new();
        let count = wanted.by_ref().take(CHUNK).read_to_end(&mut data)?;
        if count == 0 {
            return Ok(());
        }
        answers.blocking_send(BlobPart { offset, data: data.into() })?;
        offset += count as i64;
    }
}

async fn receive(
    layout: Layout,
    mut requests: Streaming<WriteBlob>,
    answers: Answers<BlobWritten>,
) -> Result<()> {
    let (forward, forwarded) = mpsc::channel(4);
    let writing = tokio::task::spawn_blocking(move || write(&layout, forwarded, &answers));
    let listening = async move {
        while let Some(request) = requests.message().await? {
            let is_last = request.action == WriteBlob::COMMIT;
            if forward.send(request).await.is_err() || is_last {
                break;
            }
        }
        anyhow::Ok(())
    };
    tokio::try_join!(async { writing.await? }, listening).map(drop)
}

fn write(
    layout: &Layout,
    mut requests: mpsc::Receiver<WriteBlob>,
    answers: &Answers<BlobWritten>,
) -> Result<()> {
    let folder = layout.0.join("blobs/sha256");
    fs_err::create_dir_all(&folder)?;
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    let draft =
        tempfile::Builder::new().prefix(DRAFT_PREFIX).permissions(readable).tempfile_in(folder)?;
    let mut draft = Hashing::new(draft);
    let (mut offset, mut total, mut expected) = (0, 0, None::<Digest>);
    while let Some(request) = requests.blocking_recv() {
        total = total.max(request.total);
        if expected.is_none() && !request.expected.is_empty() {
            let digest = *expected.insert(request.expected.parse()?);
            if layout.blob(&digest).exists() {
                bail!(Status::already_exists(format!("content {}: already exists", digest.oci())));
            }
        }
        if request.action == WriteBlob::WRITE || !request.data.is_empty() {
            ensure!(request.offset == offset, "the parts of a blob arrived out of order");
            draft.write_all(&request.data)?;
            offset += request.data.len() as i64;
        }
        let mut written =
            BlobWritten { action: request.action, offset, total, digest: String::new() };
        if request.action == WriteBlob::COMMIT {
            let (file, digest, _) = draft.finish();
            ensure!(expected.is_none_or(|wanted| wanted == digest), "a blob arrived damaged");
            file.persist(layout.blob(&digest))?;
            written.digest = digest.oci();
            return Ok(answers.blocking_send(written)?);
        }
        answers.blocking_send(written)?;
    }
    Ok(())
}
