//! Licence expressions, as Python's packaging rules take them: SPDX's names in any case.

use spdx::identifiers::{EXCEPTIONS, LICENSES};

/// What may come next in an expression.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Licence,
    Exception,
    Operator { allows_with: bool },
}

/// `text` in its normal spelling, or else what is wrong with it.
pub fn normalize(text: &str) -> Result<String, String> {
    let spaced = text.replace('(', " ( ").replace(')', " ) ");
    let (mut expected, mut depth, mut words) = (Expected::Licence, 0_usize, Vec::new());
    for word in spaced.split_whitespace() {
        let upper = word.to_ascii_uppercase();
        let normal;
        (normal, expected) = match (expected, upper.as_str()) {
            (Expected::Licence, "(") => {
                depth += 1;
                (upper, Expected::Licence)
            }
            (Expected::Operator { .. }, ")") if depth > 0 => {
                depth -= 1;
                (upper, Expected::Operator { allows_with: false })
            }
            (Expected::Operator { .. }, "AND" | "OR") => (upper, Expected::Licence),
            (Expected::Operator { allows_with: true }, "WITH") => (upper, Expected::Exception),
            (Expected::Operator { .. }, _) => return Err(format!("`{word}` is out of place")),
            (Expected::Licence, _) => {
                let name = licence(word).ok_or(format!("SPDX lists no licence `{word}`"))?;
                (name, Expected::Operator { allows_with: true })
            }
            (Expected::Exception, _) => {
                let found = EXCEPTIONS.iter().find(|one| one.name.eq_ignore_ascii_case(word));
                let found = found.ok_or(format!("SPDX lists no exception `{word}`"))?;
                (found.name.to_owned(), Expected::Operator { allows_with: false })
            }
        };
        words.push(normal);
    }
    if depth > 0 || !matches!(expected, Expected::Operator { .. }) {
        return Err("it ends early".into());
    }
    Ok(words.join(" ").replace("( ", "(").replace(" )", ")"))
}

fn licence(word: &str) -> Option<String> {
    const OWN: &str = "LicenseRef-";
    if let Some((prefix, name)) = word.split_at_checked(OWN.len())
        && prefix.eq_ignore_ascii_case(OWN)
    {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        return (is_name && !name.is_empty()).then(|| format!("{OWN}{name}"));
    }
    let (name, later) = word.strip_suffix('+').map_or((word, ""), |name| (name, "+"));
    let found = LICENSES.iter().find(|one| one.name.eq_ignore_ascii_case(name))?;
    // The crate lists this beside the licences.
    (found.name != "NOASSERTION").then(|| format!("{}{later}", found.name))
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn names_come_from_the_list_in_any_case() {
        for (text, normal) in [
            (
                "mit or ( apache-2.0 with llvm-exception )",
                "MIT OR (Apache-2.0 WITH LLVM-exception)",
            ),
            ("GPL-2.0+ AND licenseref-My.1", "GPL-2.0+ AND LicenseRef-My.1"),
        ] {
            assert_eq!(normalize(text).unwrap(), normal);
        }
        let wrong = "BSD|Proprietary|NOASSERTION||MIT OR|(MIT|)MIT(|MIT WITH MIT|LLVM-exception|\
                     LicenseRef-|LicenseRef-a_b|(MIT) WITH LLVM-exception|MIT (OR) ISC";
        for text in wrong.split('|') {
            assert!(normalize(text).is_err(), "{text}");
        }
    }
}
