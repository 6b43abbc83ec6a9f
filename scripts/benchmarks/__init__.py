"""vbake beside its peers. Each module but `frame` has a `run(bench: Bench)`."""
