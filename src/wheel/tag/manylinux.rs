//! What the manylinux policies let a wheel take from the system.
//!
//! A policy is named by a glibc version, 2.N, and also bounds the versions of the other runtimes.

/// Tags are never derived below this: older policies exist for x86 alone, and no torch meets them.
pub const OLDEST_DERIVED: u32 = 17;

/// The N of a policy, and the newest symbol version that it allows.
type VersionLimits = &'static [(u32, &'static [u32])];

const GLIBCXX: VersionLimits = &[
    (5, &[3, 4, 8]),
    (12, &[3, 4, 13]),
    (17, &[3, 4, 19]),
    (24, &[3, 4, 22]),
    (27, &[3, 4, 24]),
    (31, &[3, 4, 28]),
    (34, &[3, 4, 29]),
    (35, &[3, 4, 30]),
    (39, &[3, 4, 33]),
];
const CXXABI: VersionLimits = &[
    (5, &[1, 3, 1]),
    (12, &[1, 3, 3]),
    (17, &[1, 3, 7]),
    (24, &[1, 3, 10]),
    (27, &[1, 3, 11]),
    (31, &[1, 3, 12]),
    (34, &[1, 3, 13]),
    (39, &[1, 3, 15]),
];
const GCC: VersionLimits = &[
    (5, &[4, 2, 0]),
    (12, &[4, 3, 0]),
    (17, &[4, 8, 0]),
    (27, &[7, 0, 0]),
    (35, &[12, 0, 0]),
    (39, &[14, 0, 0]),
];
const ZLIB: VersionLimits =
    &[(12, &[1, 2, 2, 4]), (17, &[1, 2, 5, 2]), (27, &[1, 2, 9]), (37, &[1, 2, 12])];
const LIBATOMIC: VersionLimits = &[(24, &[1, 2])];

/// The oldest policy under which every system has `library`, if there is one.
pub fn oldest_with_library(library: &str) -> Option<u32> {
    match library {
        "libc.so.6"
        | "libm.so.6"
        | "libdl.so.2"
        | "librt.so.1"
        | "libpthread.so.0"
        | "libutil.so.1"
        | "libnsl.so.1"
        | "libanl.so.1"
        | "libresolv.so.2"
        | "libgcc_s.so.1"
        | "libstdc++.so.6"
        | "libatomic.so.1"
        | "libz.so.1"
        | "libX11.so.6"
        | "libXext.so.6"
        | "libXrender.so.1"
        | "libICE.so.6"
        | "libSM.so.6"
        | "libGL.so.1"
        | "libglib-2.0.so.0"
        | "libgobject-2.0.so.0"
        | "libgthread-2.0.so.0"
        | "ld64.so.1"
        | "ld64.so.2" => Some(5),
        "libexpat.so.1" => Some(12),
        "libmvec.so.1" => Some(24),
        _ => library.starts_with("ld-linux").then_some(5),
    }
}

/// The oldest policy that allows a system library's symbol `version`, if any does.
pub fn oldest_with_version(version: &str, machine: &str) -> Option<u32> {
    match (version, machine) {
        ("GLIBC_ABI_DT_RELR", _) => return Some(36),
        ("CXXABI_TM_1" | "CXXABI_ARM_1.3.3", _) => return Some(17),
        ("CXXABI_FLOAT128", _) => return Some(24),
        // This port's first distributions were a little ahead of their contemporaries.
        ("GLIBC_2.18" | "LIBATOMIC_1.0", "aarch64") => return Some(17),
        ("GCC_7.0.0" | "CXXABI_1.3.11" | "GLIBCXX_3.4.23" | "GLIBCXX_3.4.24", "aarch64") => {
            return Some(26);
        }
        ("GCC_11.0", "aarch64") => return Some(34),
        _ => {}
    }
    let (family, number) = (version.split('_').next()?, version.rsplit('_').next()?);
    let number: Option<Vec<u32>> = number.split('.').map(|part| part.parse().ok()).collect();
    let limits = match family {
        "GLIBC" => return number?.get(1).copied(),
        "GLIBCXX" => GLIBCXX,
        "CXXABI" => CXXABI,
        "GCC" => GCC,
        "ZLIB" => ZLIB,
        "LIBATOMIC" => LIBATOMIC,
        _ => return Some(5),
    };
    let number = number?;
    limits.iter().find(|(_, newest)| number[..] <= **newest).map(|&(policy, _)| policy)
}

/// The policy and machine of a manylinux platform tag.
pub fn parse(platform: &str) -> Option<(u32, &str)> {
    match platform.strip_prefix("manylinux")?.split_once('_')? {
        ("1", machine) => Some((5, machine)),
        ("2010", machine) => Some((12, machine)),
        ("2014", machine) => Some((17, machine)),
        ("", rest) => {
            let (minor, machine) = rest.strip_prefix("2_")?.split_once('_')?;
            Some((minor.parse().ok()?, machine))
        }
        _ => None,
    }
}
