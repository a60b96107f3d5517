#!/bin/sh
# Builds the Debian package and prints its path. Needs dpkg-dev, and `cargo install cargo-deb`.
#
#     build-deb.sh [PROFILE]    A Cargo profile; release by default.
set -eu
cd "$(dirname "$0")/.."

profile=${1:-release}
manuals=target/manuals

cargo build --locked --profile "$profile" --bins
rm -rf "$manuals"
cargo run --quiet --profile "$profile" --bin pacectl -- manuals "$manuals"
gzip -9n "$manuals"/man1/*
cargo deb --no-build --profile "$profile"
