//! Unpacks a wheel that another tool built, so that variants can be added to it.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rayon::iter::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

use super::archive::{Archive, Member};
use super::assemble::BaseContents;
use super::contents::{Contents, Entry, Source};
use super::manifest::{self, Manifest};
use super::name::{Release, WheelName, normal_version};
use super::record::{self, UNLISTED};
use super::tag::Tag;
use crate::digest::Hashing;
use crate::error::Problem;
use crate::files::FileNode;
use crate::paths::name_of;

/// Unpacks the wheel at `path`, which is called `name`, into the empty folder `scratch`.
pub fn unpack_base(
    path: &Path,
    name: &str,
    version: Option<&str>,
    scratch: &Path,
) -> Result<BaseContents> {
    let wheel_name: WheelName = name.parse()?;
    let version = version.map(normal_version).transpose()?;
    let file = fs_err::File::open(path)?.into_file();
    let unpacked =
        Archive::open(file).and_then(|archive| unpack(&archive, wheel_name, version, scratch));
    unpacked.map_err(|cause| {
        Problem::failed(format!("cannot use `{name}` as a base: {cause:#}"))
            .hint("`vbake audit` lists all that is wrong with a wheel")
            .into()
    })
}

/// The wheel that is the result of `job`: one `.whl` file, or all that one would unpack to.
pub fn of_job(job: &str, files: &Contents, scratch: &Path) -> Result<BaseContents> {
    let is_info = |path: &&str| path.ends_with(".dist-info") && !path.contains('/');
    let infos = files.iter().filter_map(|(path, _)| path.strip_suffix("/WHEEL")).filter(is_info);
    let wheels = files.iter().filter(|(path, _)| path.ends_with(".whl"));
    match (&Vec::from_iter(infos)[..], &Vec::from_iter(wheels)[..]) {
        ([info], _) => read_unpacked(files, info)
            .with_context(|| format!("cannot read the wheel that {job} unpacked")),
        ([], [(name, Entry { source: Source::File(path), .. })]) => {
            let mut wheel = unpack_base(path, name_of(name), None, scratch)?;
            wheel.contents.set_origin(job);
            Ok(wheel)
        }
        (_, wheels) => bail!(
            Problem::failed(format!("{job} made {} `.whl` files, and not one", wheels.len()))
                .hint("its `artifacts` must be one wheel, or the files of an unpacked one")
        ),
    }
}

/// RECORD is not consulted, as the job's ELF edits come after it.
fn read_unpacked(files: &Contents, info: &str) -> Result<BaseContents> {
    let mut files = files.clone();
    let mut take = |name: &str| {
        let entry = files.remove(&format!("{info}/{name}"));
        anyhow::Ok(String::from_utf8(entry.with_context(|| format!("it has no {name}"))?.read()?)?)
    };
    let (metadata, wheel) = (take("METADATA")?, take("WHEEL")?);
    for name in UNLISTED {
        files.remove(&format!("{info}/{name}"));
    }
    let header = |name| record::headers(&metadata, name).next().unwrap_or_default();
    let release = Release::new(header("Name"), header("Version"))?;
    let tags: Vec<Tag> =
        record::headers(&wheel, "Tag").map(str::parse).collect::<Result<_, _>>()?;
    let mut contents = Contents::default();
    for (path, entry) in files.iter() {
        contents
            .add(renamed(path, info.trim_end_matches(".dist-info"), &release), entry.clone())?;
    }
    let (build, tag) = (record::headers(&wheel, "Build").next().map(Into::into), Tag::union(&tags));
    Ok(BaseContents { release, build, tag, metadata, contents, manifest: Manifest::default() })
}

fn unpack(
    archive: &Archive,
    name: WheelName,
    version: Option<String>,
    scratch: &Path,
) -> Result<BaseContents> {
    let old_info = archive.dist_info()?;
    let info_path = |file: &str| format!("{old_info}/{file}");
    let release = Release { version: version.unwrap_or(name.release.version), ..name.release };
    let rows = record::read(archive.text(&info_path("RECORD"))?.as_bytes())?;
    let mut metadata = archive.text(&info_path("METADATA"))?;
    if record::headers(&metadata, "Version").all(|old| old != release.version) {
        metadata = with_version(&metadata, &release.version);
    }
    let manifest = match archive.member(&info_path(manifest::FILE_NAME)) {
        Some(member) => Manifest::parse(&archive.text(&member.path)?)?,
        None => Manifest::default(),
    };

    let origin: Arc<str> = "the base wheel".into();
    let entry = |(number, member): (usize, &Member)| {
        let path = scratch.join(number.to_string());
        let file = extract(archive, member, &path)
            .with_context(|| format!("cannot unpack `{}`", member.path))?;
        Ok(Entry::on_disk(path, file, &origin))
    };
    let entries: Vec<Entry> =
        archive.members.par_iter().enumerate().map(entry).collect::<Result<_>>()?;

    let mut contents = Contents::default();
    let old_stem = old_info.trim_end_matches(".dist-info");
    for (Member { path, .. }, entry) in archive.members.iter().zip(entries) {
        let in_info = path.strip_prefix(old_info).and_then(|rest| rest.strip_prefix('/'));
        if in_info.is_some_and(|file| UNLISTED.contains(&file)) {
            continue;
        }
        let row = rows.get(path).with_context(|| format!("its RECORD does not list `{path}`"))?;
        let is_true =
            row.algorithm() != Some("sha256") || row.matches(&entry.file.sha256.0, entry.file.size);
        ensure!(is_true, "`{path}` does not match its RECORD");
        if !matches!(in_info, Some("METADATA" | "WHEEL" | manifest::FILE_NAME)) {
            contents.add(renamed(path, old_stem, &release), entry)?;
        }
    }
    let is_missing = |path: &&String| {
        !path.ends_with('/') && contents.get(&renamed(path, old_stem, &release)).is_none()
    };
    if let Some(path) = rows.keys().filter(|path| !path.starts_with(old_info)).find(is_missing) {
        bail!("its RECORD lists `{path}`, which it does not hold");
    }
    Ok(BaseContents {
        release,
        build: name.build,
        tag: Some(name.tag),
        metadata,
        contents,
        manifest,
    })
}

fn extract(archive: &Archive, member: &Member, path: &Path) -> Result<FileNode> {
    let mut out = BufWriter::with_capacity(1 << 18, Hashing::new(fs_err::File::create(path)?));
    io::copy(&mut archive.reader(member)?, &mut out)?;
    out.flush()?;
    let (_, sha256, size) = out.into_parts().0.finish();
    Ok(FileNode { sha256, size, executable: member.executable })
}

/// The `.dist-info` and `.data` folders are named after the release.
pub fn renamed(path: &str, old_stem: &str, release: &Release) -> String {
    match path.strip_prefix(old_stem) {
        Some(rest) if rest.starts_with(".dist-info/") || rest.starts_with(".data/") => {
            format!("{}-{}{rest}", release.project, release.version)
        }
        _ => path.to_owned(),
    }
}

fn with_version(metadata: &str, version: &str) -> String {
    let mut lines: Vec<_> = metadata.split_inclusive('\n').collect();
    let replacement = format!("Version: {version}\n");
    if let Some(line) = lines.iter_mut().find(|line| line.starts_with("Version:")) {
        *line = &replacement;
    }
    lines.concat()
}
