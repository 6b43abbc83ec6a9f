//! Container engines and BuildKit.
