//! Checks a wheel's name: its tag against the binaries, and all of it against the metadata.

use super::members::InspectedMember;
use super::report::{Audit, TagReport};
use crate::wheel::contents::split_extensions;
use crate::wheel::manifest::Manifest;
use crate::wheel::name::{Release, WheelName};
use crate::wheel::tag::{self, Binaries, Native, Tag};
use crate::wheel::{lints, record};

const MOST_TAGS: usize = 256;

impl Audit {
    pub(super) fn check_tag(
        &mut self,
        name: &WheelName,
        inspected: &[InspectedMember],
        manifest: &Manifest,
        metadata: &str,
    ) {
        let roles = manifest.roles();
        let native = |InspectedMember { member, binary, .. }: &InspectedMember| {
            let (host, path) = (binary.as_ref()?.host.clone()?, member.path.clone());
            let (role, built_with) = match roles.get(path.as_str()) {
                Some((role, file)) => (role.clone(), file.python.clone()),
                None => (split_extensions(&path).0.to_owned(), None),
            };
            Some(Native { path, host, role, built_with, is_from_base: false })
        };
        let mut natives: Vec<_> = inspected.iter().filter_map(native).collect();
        for lint in lints::find(&natives, &manifest.variants, metadata) {
            self.add_lint(lint);
        }
        let external = &manifest.external_libraries;
        let findings = Binaries { natives: &natives, external }.check(&name.tag);

        // Where the files do not say which Python built them, only the tag does.
        for native in natives.iter_mut().filter(|native| native.built_with.is_none()) {
            native.built_with = name.tag.abi().cloned();
        }
        let binaries = Binaries { natives: &natives, external };
        let oldest_python =
            record::headers(metadata, "Requires-Python").find_map(tag::oldest_python);
        let is_examined = name.tag.is_pure()
            || name.tag.platforms.iter().any(|platform| platform.contains("linux"));
        let mut derived = binaries.derive(None, oldest_python).ok().filter(|_| is_examined);
        // As with `tag = "manylinux"`, such a wheel counts on torch for torch's libraries.
        if name.tag.platforms.iter().any(|platform| platform.starts_with("manylinux"))
            && let (Some(tag), Ok(platforms)) = (&mut derived, binaries.manylinux())
        {
            tag.platforms = platforms;
        }
        let derived = derived.filter(|tag| binaries.check(tag).faults.is_empty());
        self.needed = binaries.outside_libraries();
        self.tag = Some(TagReport {
            claimed: name.tag.to_string(),
            is_true: findings.faults.is_empty(),
            derived: derived.map(|tag| tag.to_string()),
        });
        self.faults.extend(findings.faults);
        self.notes.extend(findings.notes);
        if !is_examined {
            self.notes.push("binaries for systems other than Linux are not examined".into());
        }
    }

    /// Installers go by the file's name, and then trust the metadata to agree with it.
    pub(super) fn check_names(
        &mut self,
        name: &WheelName,
        dist_info: &str,
        metadata: &str,
        wheel: &str,
    ) {
        let header = |key| record::headers(metadata, key).next().unwrap_or_default();
        let in_folder =
            dist_info.trim_end_matches(".dist-info").rsplit_once('-').unwrap_or_default();
        for (place, (project, version)) in
            [("METADATA", (header("Name"), header("Version"))), (dist_info, in_folder)]
        {
            if !Release::new(project, version).is_ok_and(|release| release == name.release) {
                self.faults.push(format!(
                    "`{place}` is for `{project} {version}`, unlike the file's name"
                ));
            }
        }
        let listed = record::headers(wheel, "Tag").take(MOST_TAGS);
        let listed = listed.filter_map(|text| text.parse::<Tag>().ok());
        let mut listed: Vec<_> = listed.flat_map(|tag| tag.combinations()).collect();
        let mut named = name.tag.combinations();
        listed.sort();
        named.sort();
        if listed != named {
            self.faults.push(format!(
                "`WHEEL` lists the tags `{}`, unlike the file's name",
                listed.join(", ")
            ));
        }
    }
}
