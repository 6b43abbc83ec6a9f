//! OCI registries and the credentials for them.
