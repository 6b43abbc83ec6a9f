//! torch's symbols: the C functions of its stable ABI, and the C++ that changes with each release.

use std::sync::LazyLock;

use regex::Regex;

/// What a file takes from torch.
#[derive(Clone, Debug, Default)]
pub struct TorchImports {
    pub has_stable: bool,
    /// Mangled.
    pub unstable: Vec<String>,
}

impl TorchImports {
    /// Takes any imported symbol.
    pub fn add(&mut self, symbol: &str) {
        self.has_stable |= is_stable_torch_symbol(symbol);
        if is_unstable_torch_symbol(symbol) {
            self.unstable.push(symbol.to_owned());
        }
    }

    /// Nothing, if the file does not call torch.
    pub fn is_stable(&self) -> Option<bool> {
        (self.has_stable || !self.unstable.is_empty()).then_some(self.unstable.is_empty())
    }
}

pub fn is_stable_torch_symbol(symbol: &str) -> bool {
    symbol.starts_with("aoti_torch_") || symbol.starts_with("torch_")
}

/// Whether `symbol` is a member of one of torch's namespaces, or part of its Python bindings. One
/// that only has a parameter of such a type is its own library's.
pub fn is_unstable_torch_symbol(symbol: &str) -> bool {
    static UNSTABLE: LazyLock<Regex> = LazyLock::new(|| {
        // A table, type information, a thunk or a guard, and then a name within a function.
        let special = r"(T[A-Z]|T[hv][n0-9_]+|G[VR])?Z?";
        let member = format!("^_Z{special}N[rVK]*[RO]?(2at|3c10|4c10d|5torch|6caffe2)");
        let bindings = "^(_Z[0-9]+)?THP[A-Z]|^_ZN8pybind116detail11type_casterIN(2at|3c10)";
        Regex::new(&format!("{member}|{bindings}")).expect("the pattern is valid")
    });
    UNSTABLE.is_match(symbol)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_torchs_by_its_outermost_namespace() {
        for (symbol, is_stable) in [
            ("aoti_torch_get_data_ptr", Some(true)),
            ("torch_call_dispatcher", Some(true)),
            ("_ZN3c106detail14torchCheckFailEPKcS2_jS2_", Some(false)),
            ("_ZNK2at10TensorBase8data_ptrIfEEPT_v", Some(false)),
            ("_ZNR5torch7Library4_defEv", Some(false)),
            ("_ZTVN5torch8autograd12AutogradMetaE", Some(false)),
            ("_ZThn16_N4c10d4WorkD1Ev", Some(false)),
            ("_Z16THPVariable_WrapRKN2at10TensorBaseE", Some(false)),
            ("_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb", Some(false)),
            ("_Z6kernelN3c1010ScalarTypeE", None),
            ("_ZN4mine3addEN5torch6stable6TensorE", None),
            ("_ZNSt13runtime_errorC1EPKc", None),
        ] {
            let mut imports = TorchImports::default();
            imports.add(symbol);
            assert_eq!(imports.is_stable(), is_stable, "{symbol}");
        }
    }
}
