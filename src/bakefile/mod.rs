//! Bake definitions: the files read, merged and resolved into steps, with their source places.
