//! The table of a block's attributes, from which its struct and all of its handling follow.
//!
//! One line of [`schema!`] adds an attribute. Evaluation, references, merging, inheritance, `--set`
//! and `--print` work on settings, by the rules of each [`Spec`], for every kind of block alike.

use super::field::Field;
use crate::error::Problem;
use crate::hcl::Value;

/// Declares a struct and its `ATTRIBUTES`. Each line has the attribute's name, the [`Spec`]
/// methods that make it differ from the usual, its field, and perhaps a default.
macro_rules! schema {
    (
        $(#[$meta:meta])*
        pub struct $kind:ident {$(
            $(#[$doc:meta])*
            $name:literal $(.$rule:ident($($argument:expr)?))* => $field:ident: $type:ty $(= $default:expr)?,
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, serde::Serialize)]
        pub struct $kind {$(
            $(#[$doc])*
            #[serde(rename = $name)]
            pub $field: $type,
        )*}

        impl $kind {
            pub(in crate::bakefile) const ATTRIBUTES: &[$crate::bakefile::schema::Spec] =
                &[$($crate::bakefile::schema::Spec::of::<$type>($name) $(.$rule($($argument)?))*),*];

            pub(in crate::bakefile) fn read(
                settings: &$crate::bakefile::settings::Settings,
            ) -> Result<Self, $crate::error::Problem> {
                Ok(Self {$($field: settings.read($name, None $(.or(Some($default)))?)?),*})
            }
        }
    };
}

pub(super) use schema;

/// How an attribute's values combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A later value replaces an earlier one.
    Single,
    List,
    /// Merged key by key.
    Map,
}

/// What becomes of the repeated entries of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    Keep,
    /// Later repeats and empty strings go.
    Drop,
    /// The last entry takes the place of each repeat. The order is arbitrary, but it is buildx's.
    Swap,
    /// Of the entries that agree in this key, the last takes the place of the first.
    ReplaceBy(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub name: &'static str,
    pub form: Form,
    /// Checks a value as it is written, and gives the form in which it is kept.
    pub canonical: fn(&Value) -> Result<Value, Problem>,
    /// What a reference to the attribute gives when it is not set.
    pub blank: fn() -> Value,
    pub printed: fn(&Value) -> Value,
    pub repeats: Repeats,
    /// Whether a list grows through inheritance and merging, instead of being replaced.
    pub accumulates: bool,
    /// The key in `--set`.
    pub set_key: Option<&'static str>,
    /// Whether `--set` adds to a list even with a plain `=`.
    pub set_appends: bool,
}

impl Spec {
    pub const fn of<T: Field>(name: &'static str) -> Self {
        Self {
            name,
            form: T::FORM,
            canonical: T::canonical,
            blank: T::blank,
            printed: Value::clone,
            repeats: T::REPEATS,
            accumulates: false,
            set_key: Some(name),
            set_appends: false,
        }
    }

    pub const fn written(self, canonical: fn(&Value) -> Result<Value, Problem>) -> Self {
        Self { canonical, ..self }
    }

    pub const fn printed(self, printed: fn(&Value) -> Value) -> Self {
        Self { printed, ..self }
    }

    pub const fn unique(self) -> Self {
        Self { repeats: Repeats::Drop, ..self }
    }

    pub const fn accumulates(self) -> Self {
        Self { accumulates: true, ..self }
    }

    pub const fn set_as(self, key: &'static str) -> Self {
        Self { set_key: Some(key), ..self }
    }

    pub const fn not_settable(self) -> Self {
        Self { set_key: None, ..self }
    }

    pub const fn set_appends(self) -> Self {
        Self { set_appends: true, ..self }
    }
}

const DESCRIPTION: Spec =
    Spec { blank: || "".into(), ..Spec::of::<String>("description").not_settable() };
const INHERITS: Spec = Spec::of::<Vec<String>>("inherits").accumulates().not_settable();
const WHEN: Spec = Spec::of::<bool>("when");

/// The attributes that a target has beside its own.
pub const OF_TARGETS: &[Spec] = &[DESCRIPTION, INHERITS];
/// The attributes that each other step has beside its own.
pub const OF_OTHER_STEPS: &[Spec] = &[DESCRIPTION, INHERITS, WHEN];
pub const OF_GROUPS: &[Spec] = &[DESCRIPTION, Spec::of::<Vec<String>>("targets")];
