//! Asks an image which of its packages each bundled library came from, for a wheel's SBOM.

use anyhow::Result;

use super::{Checks, NativeFiles};
use crate::engine::capture::capture;
use crate::engine::host::Command;
use crate::wheel::{Bundled, Package};

impl Checks<'_> {
    /// Nothing, if the job has no `bundle`.
    pub(super) async fn find_packages(&self, natives: &NativeFiles<'_>) -> Result<Option<Bundled>> {
        let (digests, paths): (Vec<_>, Vec<&str>) = (natives.values())
            .filter_map(|native| Some((native.file.sha256, native.bundled_from.as_deref()?)))
            .unzip();
        if paths.is_empty() {
            return Ok(self.job.bundles().then(Bundled::new));
        }
        let command = Command::script(include_str!("packages.sh"), paths);
        let printed = capture(self.container, command).await?.success("list its packages")?;
        let printed = String::from_utf8_lossy(&printed);
        let package = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [kind, name, version] => {
                Some(Package { kind: kind.into(), name: name.into(), version: version.into() })
            }
            _ => None,
        };
        let mut lines = printed.lines();
        Ok(Some(digests.into_iter().map(|it| (it, lines.next().and_then(package))).collect()))
    }
}
