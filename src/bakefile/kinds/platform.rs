//! Platforms such as `linux/arm/v7`, completed and spelt as containerd does.

use std::fmt;

use serde::Serialize;

use crate::bakefile::field::{Field, Parsed};
use crate::error::Problem;
use crate::hcl::Value;
use crate::registry;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Platform {
    pub os: String,
    pub os_version: Option<String>,
    pub architecture: String,
    pub variant: Option<String>,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.os)?;
        self.os_version.iter().try_for_each(|version| write!(f, "({version})"))?;
        write!(f, "/{}", self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}

const SYSTEMS: &str = "aix android darwin dragonfly freebsd hurd illumos ios js linux macos nacl netbsd \
                       openbsd plan9 solaris windows zos";
const ARCHITECTURES: &str = "386 amd64 amd64p32 arm armbe arm64 arm64be ppc64 ppc64le loong64 mips mipsle \
                             mips64 mips64le mips64p32 mips64p32le ppc riscv riscv64 s390 s390x sparc \
                             sparc64 wasm";

impl Platform {
    /// The platform of the machine that runs vbake.
    pub fn local() -> Self {
        let os = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            other => other,
        };
        Self { os: os.into(), os_version: None, architecture: architecture.into(), variant: None }
    }

    /// Reads `OS[(VERSION)]/ARCH[/VARIANT]`, an OS or an architecture alone, or `local`.
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        if text.eq_ignore_ascii_case("local") {
            return Ok(Self::local());
        }
        let (first, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        let (first, os_version) =
            match first.strip_suffix(')').and_then(|first| first.split_once('(')) {
                Some((os, version)) => (os, Some(version.to_owned())),
                None => (first, None),
            };
        let is_among = |names: &str, name: &str| {
            names.split_whitespace().any(|known| known.eq_ignore_ascii_case(name))
        };
        let is_system = rest.is_empty() && is_among(SYSTEMS, first);
        let whole = if is_system {
            format!("{first}/{}", Self::local().architecture)
        } else {
            format!("{first}{rest}")
        };
        let parsed = registry::Platform::parse(&whole)
            .filter(|_| whole.trim() == whole)
            .filter(|parsed| whole.contains('/') || is_among(ARCHITECTURES, &parsed.architecture));
        let Some(registry::Platform { os, architecture, variant, .. }) = parsed else {
            return Err(Problem::invalid(format!("`{text}` is not a platform"))
                .hint("write one such as `linux/amd64` or `linux/arm/v7`"));
        };
        let os = if os == "macos" { "darwin".into() } else { os };
        Ok(Self { os, os_version, architecture, variant: (!variant.is_empty()).then_some(variant) })
    }
}

impl Field for Platform {
    fn read(value: &Value) -> Parsed<Self> {
        Self::parse(&value.to_text()?)
    }

    fn read_entries(value: &Value) -> Parsed<Vec<Self>> {
        value.to_text()?.split(',').map(Self::parse).collect()
    }
}
