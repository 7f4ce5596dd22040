"""From C to what runs: targets, the cross-compiler, libraries, the static program and the SDK."""
