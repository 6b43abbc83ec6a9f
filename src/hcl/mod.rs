//! The HCL language: syntax, values, evaluation and the standard functions. It knows no bake.
