//! The table of a block's attributes, from which its struct and all of its handling follow.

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
    };
}

pub(super) use schema;
