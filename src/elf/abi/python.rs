//! CPython's symbols, and which of them its stable ABI has.

use std::collections::HashMap;
use std::sync::LazyLock;

/// The stable ABI on Linux: each symbol, with the minor version of Python 3 that added it.
static ABI3: LazyLock<HashMap<&str, u32>> = LazyLock::new(|| {
    let mut symbols = HashMap::new();
    let mut minor = 0;
    for word in include_str!("abi3.txt").split_whitespace() {
        match word.strip_prefix("3.") {
            Some(number) => minor = number.parse().expect("the list has whole versions"),
            None => drop(symbols.insert(word, minor)),
        }
    }
    symbols
});

/// These take a `PyModuleDef`, whose layout differs between builds with and without the GIL.
const NOT_IN_ABI3T: [&str; 3] =
    ["PyModuleDef_Init", "PyModule_Create2", "PyModule_FromDefAndSpec2"];

/// What a file takes from the interpreter.
#[derive(Clone, Debug, Default)]
pub struct PythonImports {
    /// The symbols that `abi3` lacks.
    pub unstable: Vec<String>,
    /// The latest addition to `abi3` among them: its minor version and name.
    pub newest: Option<(u32, &'static str)>,
    /// A symbol of `abi3` that a file for `abi3t` cannot use.
    pub not_in_abi3t: Option<&'static str>,
}

impl PythonImports {
    /// Takes any imported symbol.
    pub fn add(&mut self, symbol: &str) {
        if !is_python_symbol(symbol) {
            return;
        }
        let Some((&name, &minor)) = ABI3.get_key_value(symbol) else {
            return self.unstable.push(symbol.to_owned());
        };
        self.newest = self.newest.max(Some((minor, name)));
        if NOT_IN_ABI3T.contains(&name) {
            self.not_in_abi3t = Some(name);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unstable.is_empty() && self.newest.is_none()
    }
}

/// Whether the interpreter itself provides `symbol`.
pub fn is_python_symbol(symbol: &str) -> bool {
    let rest = symbol.strip_prefix('_').unwrap_or(symbol).strip_prefix("Py");
    rest.is_some_and(|rest| rest.starts_with(|next: char| next == '_' || next.is_uppercase()))
}
