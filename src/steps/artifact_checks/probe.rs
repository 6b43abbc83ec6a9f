//! Asks a container's Python about its torch, and compares the answer with the declaration.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Checks;
use crate::digest::Digest;
use crate::engine::capture::{Captured, capture};
use crate::engine::host::Command;
use crate::error::Problem;

const SCRIPT: &str = include_str!("probe.py");
const ANSWER: &str = "vbake-answer ";
const TOPIC: &str = "torch-2";
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Python {
    pub abi: String,
    /// Its three numbers.
    pub version: String,
    /// Tells one installation of torch from another within an image. Empty if there is none.
    torch_stamp: Vec<serde_json::Value>,
}

impl Python {
    pub fn has_torch(&self) -> bool {
        !self.torch_stamp.is_empty()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Torch {
    pub version: String,
    pub runtime: Option<String>,
    pub cxx11_abi: Option<bool>,
    pub machine: String,
    /// The folder of the package.
    pub folder: String,
    /// The real paths of the libraries in a process that has imported it.
    pub loaded: Vec<String>,
}

impl Checks<'_> {
    pub(super) async fn find_python(&self) -> Result<Option<Python>> {
        let captured = self.ask("find", &[]).await?;
        let is_absent = matches!(captured.code, 126 | 127);
        (!is_absent).then(|| self.answer(captured, "run the image's `python3`")).transpose()
    }

    pub(super) fn require_torch(&self, python: Option<Python>) -> Result<Python, Problem> {
        let lack = match python {
            Some(python) if python.has_torch() => return Ok(python),
            Some(_) => "its `python3` has no torch",
            None => "it has no `python3`",
        };
        let problem = Problem::failed(format!("the variant is declared for torch, but {lack}"))
            .hint("put torch's environment first in the image's PATH; no login shell is run");
        Err(self.step.blame("variant", problem))
    }

    /// The container's torch, if it is the declared one. It is imported once for an image.
    pub(super) async fn probe_torch(&self, python: &Python) -> Result<Torch> {
        let importing = async {
            self.step.reporter.activity("probing its torch");
            self.answer(self.ask("describe", &[]).await?, "import torch in the image")
        };
        let key = Digest::of_json(&(self.image, &python.torch_stamp));
        let torch = self.step.cached_note(TOPIC, key, importing).await?;
        self.compare(&torch).map_err(|problem| self.step.blame("variant", problem))?;
        Ok(torch)
    }

    /// Those of `symbols` that any library finds once torch is imported.
    pub(super) async fn in_global_scope(&self, symbols: &[&str]) -> Result<Vec<String>> {
        self.answer(self.ask("in-global-scope", symbols).await?, "import torch in the image")
    }

    fn compare(&self, torch: &Torch) -> Result<(), Problem> {
        let (declared, found) = (&self.job.variant, &torch.version);
        if let Some(wanted) = declared.torch.as_ref().filter(|wanted| !is_version(wanted, found)) {
            let hint = match is_version(&format!("{wanted}0"), found) {
                true => format!("write \"{wanted}0\" in quotes: as a number, it is {wanted}"),
                false => "correct the image or the declaration".into(),
            };
            let message =
                format!("the variant declares torch {wanted}, but its image has torch {found}");
            return Err(Problem::failed(message).hint(hint));
        }
        let Some(wanted) = declared.cxx11_abi.filter(|&wanted| Some(wanted) != torch.cxx11_abi)
        else {
            return Ok(());
        };
        let actual = torch
            .cxx11_abi
            .map_or("does not say which it has".into(), |abi| format!("has {}", abi_name(abi)));
        let message =
            format!("the variant declares {}, but its torch {found} {actual}", abi_name(wanted));
        Err(Problem::failed(message).hint("correct the image or `cxx11-abi`"))
    }

    async fn ask(&self, question: &str, arguments: &[&str]) -> Result<Captured> {
        let argv = ["python3", "-c", SCRIPT, question].into_iter().chain(arguments.iter().copied());
        let asking = capture(self.container, Command::script(r#"exec "$@""#, argv));
        tokio::time::timeout(TIMEOUT, asking)
            .await
            .context("the image's `python3` has not answered in ten minutes")?
    }

    fn answer<T: DeserializeOwned>(&self, captured: Captured, doing: &str) -> Result<T> {
        let printed =
            captured.success(doing).map_err(|problem| self.step.blame("variant", problem))?;
        let printed = String::from_utf8_lossy(&printed);
        let line = printed.lines().rev().find_map(|line| line.strip_prefix(ANSWER));
        serde_json::from_str(line.unwrap_or_default())
            .with_context(|| format!("cannot {doing}: it gave no answer"))
    }
}

pub fn abi_name(is_cxx11: bool) -> &'static str {
    if is_cxx11 {
        "the C++11 ABI (_GLIBCXX_USE_CXX11_ABI=1)"
    } else {
        "the old C++ ABI (_GLIBCXX_USE_CXX11_ABI=0)"
    }
}

/// Whether `found` is the `declared` version, as far as that goes.
pub fn is_version(declared: &str, found: &str) -> bool {
    let begins = |whole: &str, start: &str| {
        whole
            .strip_prefix(start)
            .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let [(declared, wanted_local), (found, local)] =
        [declared, found].map(|version| version.split_once('+').unwrap_or((version, "")));
    !declared.is_empty()
        && begins(found, declared)
        && (wanted_local.is_empty() || begins(local, wanted_local))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_declaration_is_matched_by_whole_numbers() {
        for (declared, found) in [
            ("2.6", "2.6.0+cpu"),
            ("2.10", "2.10.0"),
            ("2.8.0", "2.8.0a0+git1"),
            ("2.8+rocm6", "2.8.1+rocm6.4"),
        ] {
            assert!(is_version(declared, found), "{declared} {found}");
        }
        for (declared, found) in [
            ("2.1", "2.10.0"),
            ("2.10", "2.1.0"),
            ("2.6.1", "2.6.10"),
            ("2.8+cpu", "2.8.0+cu126"),
            ("", "x"),
        ] {
            assert!(!is_version(declared, found), "{declared} {found}");
        }
    }
}
