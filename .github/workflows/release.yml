name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        # 22.04 lets the tarball's binary make user namespaces without an AppArmor profile.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the oldest supported Rust
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal
          rustup default "$rust"
      - run: scripts/release --out dist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$("target/$(uname -m)-unknown-linux-gnu/release/egressjail" --version)" = "egressjail ${GITHUB_REF_NAME#v}"
      - name: Prove the walls from each package
        run: |
          mkdir ~/unpacked ~/project
          tar -xf dist/*.tar.gz -C ~/unpacked --strip-components 1
          sudo apt-get install -y ./dist/*.deb
          cd ~/project
          ~/unpacked/bin/egressjail doctor
          /usr/bin/egressjail doctor
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: package
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum --check ./*.sha256
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz ./*.deb ./*.sha256
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
