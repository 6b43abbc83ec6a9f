//! What `--allow` grants: files outside the working directory, devices and privileges.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::text::{csv_fields, switch};
use crate::environment::Environment;
use crate::error::Problem;
use crate::paths::real_path;

const PRIVILEGES: [&str; 4] = ["network.host", "security.insecure", "ssh", "buildx.local.delete"];
const GRANTS: [&str; 7] =
    ["device", "fs", "fs.read", "fs.write", "image", "image.push", "image.load"];

#[derive(Clone, Debug, Default)]
pub struct Entitlements {
    working_dir: PathBuf,
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    /// Those of [`PRIVILEGES`], `device` and `device=NAME`.
    privileges: BTreeSet<String>,
}

impl Entitlements {
    /// Reads the values of `--allow`. `remote` says that the definition came from an address.
    pub fn new(allow: &[String], environment: &Environment, remote: bool) -> Result<Self, Problem> {
        let mut granted =
            Self { working_dir: environment.working_dir().to_owned(), ..Self::default() };
        granted.grant("fs=.")?;
        let remote_access =
            remote && switch(environment, "BAKE_ALLOW_REMOTE_FS_ACCESS")? == Some(true);
        if !switch(environment, "BUILDX_BAKE_ENTITLEMENTS_FS")?.unwrap_or(!remote_access) {
            granted.grant("fs=*")?;
            granted.grant("ssh")?;
        }
        allow.iter().try_for_each(|entitlement| granted.grant(entitlement))?;
        Ok(granted)
    }

    /// Adds one value of `--allow`.
    pub(super) fn grant(&mut self, entitlement: &str) -> Result<(), Problem> {
        let (key, value) = entitlement.split_once('=').unwrap_or((entitlement, ""));
        match key {
            "fs" | "fs.read" | "fs.write" => {
                let path = self.resolve(Path::new(if value == "*" { "/" } else { value }));
                if key != "fs.write" && !within(&path, &self.readable) {
                    self.readable.push(path.clone());
                }
                if key != "fs.read" && !within(&path, &self.writable) {
                    self.writable.push(path);
                }
            }
            // buildx accepts these, and does not yet ask for them.
            "image" | "image.push" | "image.load" => {}
            "device" => drop(self.privileges.insert(device_privilege(value)?)),
            _ if PRIVILEGES.contains(&entitlement) => drop(self.privileges.insert(key.to_owned())),
            _ if PRIVILEGES.contains(&key) => {
                return Err(Problem::invalid(format!("`--allow {key}` takes no value")));
            }
            _ => {
                let unknown = Problem::invalid(format!("`--allow` does not know `{key}`"));
                return Err(unknown.suggest(key, PRIVILEGES.into_iter().chain(GRANTS)));
            }
        }
        Ok(())
    }

    pub fn check_read(&self, path: &Path) -> Result<(), Problem> {
        self.check_path(path, &self.readable, "reading", "fs.read")
    }

    pub fn check_write(&self, path: &Path) -> Result<(), Problem> {
        self.check_path(path, &self.writable, "writing", "fs.write")
    }

    /// Checks `network.host`, `security.insecure`, `ssh`, `buildx.local.delete` or `device[=NAME]`.
    pub fn check(&self, privilege: &str) -> Result<(), Problem> {
        let (key, value) = privilege.split_once('=').unwrap_or((privilege, ""));
        let wanted = if key == "device" { device_privilege(value)? } else { privilege.to_owned() };
        if self.privileges.contains(&wanted) || self.privileges.contains(key) {
            return Ok(());
        }
        Err(refusal(format!("`{wanted}` is not allowed"), &wanted))
    }

    fn check_path(
        &self,
        path: &Path,
        roots: &[PathBuf],
        verb: &str,
        key: &str,
    ) -> Result<(), Problem> {
        let real = self.resolve(path);
        if within(&real, roots) {
            return Ok(());
        }
        let message =
            format!("{verb} `{}`, outside the working directory, is not allowed", path.display());
        Err(refusal(message, &format!("{key}={}", real.display())))
    }

    /// Where `path` leads once links are followed, also those that dangle. It need not exist.
    fn resolve(&self, path: &Path) -> PathBuf {
        real_path(&self.working_dir.join(path))
    }
}

fn within(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

fn device_privilege(value: &str) -> Result<String, Problem> {
    if value.is_empty() {
        return Ok("device".to_owned());
    }
    Ok(format!("device={}", csv_fields(value)?.swap_remove(0)))
}

fn refusal(message: String, entitlement: &str) -> Problem {
    let quoted = shlex::try_quote(entitlement).unwrap_or(entitlement.into());
    let plain = entitlement.chars().all(|c| c.is_ascii_alphanumeric() || "=./_-".contains(c));
    let shown = if plain { entitlement } else { &quoted };
    Problem::invalid(message).hint(format!("if you trust the definition, pass `--allow={shown}`"))
}
