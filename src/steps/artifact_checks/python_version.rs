//! Compares `variant.python` with the image's `python3`.

use anyhow::{Result, bail};

use super::Checks;
use super::probe::is_version;
use crate::error::Problem;

impl Checks<'_> {
    /// Unless the check `is_final`, the script may still install a Python that is missing.
    pub(super) async fn check_python_version(&self, is_final: bool) -> Result<()> {
        let Some(declared) = self.job.variant.python() else { return Ok(()) };
        let path_hint = "correct the declaration, or put that Python first in the image's PATH";
        let (found, hint) = match self.find_python().await? {
            None if !is_final => return Ok(()),
            None => ("no `python3`".to_owned(), path_hint.to_owned()),
            Some(python) => {
                let suffix = if python.abi.ends_with('t') { "t" } else { "" };
                let found = python.version + suffix;
                if is_python(declared, &found) {
                    return Ok(());
                }
                let hint = match is_python(&format!("{declared}0"), &found) {
                    true => {
                        format!("write \"{declared}0\" in quotes: as a number, it is {declared}")
                    }
                    false if is_python(&format!("{declared}t"), &found) => {
                        format!("it is free-threaded, which is written \"{declared}t\"")
                    }
                    false => path_hint.to_owned(),
                };
                (format!("Python {found}"), hint)
            }
        };
        let message = format!("the variant declares Python {declared}, but its image has {found}");
        bail!(self.step.blame("variant", Problem::failed(message).hint(hint)))
    }
}

/// Each ends in `t` for a free-threaded build. `3` alone is any Python.
fn is_python(declared: &str, found: &str) -> bool {
    (declared == "3" || declared.ends_with('t') == found.ends_with('t'))
        && is_version(declared.trim_end_matches('t'), found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_with_and_without_the_gil_are_different_pythons() {
        let accepts =
            |found| ["3", "3.1", "3.13", "3.13t", "3.13.2"].map(|it| is_python(it, found));
        assert_eq!(accepts("3.13.2"), [true, false, true, false, true]);
        assert_eq!(accepts("3.13.2t"), [true, false, false, true, false]);
    }
}
