//! Adds an import to Python source, at the first place where the language allows one.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Comments, the docstring and `from __future__` imports, each up to the end of its line.
static PREAMBLE: LazyLock<Regex> = LazyLock::new(|| {
    let end = r"[ \t\x0c]*;?[ \t]*(?:#[^\r\n]*)?(?:\r\n|\r|\n|\z)";
    let string = r#"[rRuU]?(?:"""(?:"{0,2}(?:\\.|[^\\"]))*"""|'''(?:'{0,2}(?:\\.|[^\\']))*'''|"(?:\\\r\n|\\.|[^\\"\r\n])*"|'(?:\\\r\n|\\.|[^\\'\r\n])*')"#;
    let future =
        r"from[ \t]+__future__[ \t]+import(?:[ \t]*\((?:#[^\r\n]*|[^)#])*\)|(?:\\\r?\n|[\w \t,])+)";
    let statement = format!(r"(?:(?:{string}[ \t]*)+|\(\s*(?:{string}\s*)+\)|{future})");
    let line = format!(r"(?:{statement}(?:[ \t]*;[ \t]*{statement})*)?{end}");
    Regex::new(&format!(r"(?s-u)\A(?:\xEF\xBB\xBF)?(?:{line})*")).expect("the pattern is valid")
});

/// `source` is in any encoding that Python takes, all of which keep ASCII as it is.
pub fn insert(source: &[u8], package: &str) -> Vec<u8> {
    let (before, after) = source.split_at(PREAMBLE.find(source).map_or(0, |found| found.end()));
    let is_line_open = !matches!(before, [] | [.., b'\n' | b'\r'] | b"\xEF\xBB\xBF");
    let line = format!(
        "{}__import__(\"{package}\")  # Added by vbake: picks the build for this torch.\n",
        if is_line_open { "\n" } else { "" }
    );
    [before, line.as_bytes(), after].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_import_follows_what_must_come_first() {
        for (before, after) in [
            ("", ""),
            ("", "import os\n"),
            ("\u{feff}", "if True:\n    pass\n"),
            ("#!/bin/env python\n# coding: latin-1\n\n", "x = 1"),
            ("\"\"\"Doc \\\"\"\" é\nimport x\n\"\"\"  # why\r\n", "y = \"\"\"z\"\"\"\r\n"),
            ("r'doc'\nfrom __future__ import (\n  annotations,  # :)\n)\n\n", "import os\n"),
            ("('a'\n 'b')\nfrom __future__ import division, \\\n  annotations\n", "f()\n"),
            ("'doc'; from __future__ import annotations\n", "x = 1\n"),
            ("", "'a b'.split()\n"),
            ("", "\"\"\"a\"\"\".strip()\nx = \"\"\"b\"\"\"\n"),
        ] {
            let text = insert(format!("{before}{after}").as_bytes(), "p");
            let text = String::from_utf8(text).unwrap();
            let (head, rest) = text.split_once("__import__(\"p\")").unwrap();
            assert_eq!((head, rest.split_once('\n').unwrap().1), (before, after));
        }
    }

    #[test]
    fn a_last_line_without_its_end_gets_one() {
        assert!(insert(b"'doc' # x", "p").starts_with(b"'doc' # x\n__import__"));
    }
}
