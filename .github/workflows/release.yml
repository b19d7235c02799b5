# A tag such as v0.2.0 publishes both images and the chart, and makes a release that holds the wheels.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  VERSION: ${{ github.ref_name }}
  # A repository variable that names the registry and path for the images and the chart, in lower case.
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag, the package and the chart have one version
        run: |
          test -n "$REGISTRY" || { echo "Set the repository variable REGISTRY" >&2; exit 1; }
          grep -Fx "version = \"${VERSION#v}\"" Cargo.toml
          grep -Fx "appVersion: ${VERSION#v}" charts/faraday/Chart.yaml

  wheels:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: aarch64-apple-darwin}
          - {runner: macos-15-intel, target: x86_64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          rust-toolchain: "1.95"
          args: --release --out dist
      - name: The wheel installs and runs
        run: |
          python -m pip install dist/*.whl
          faraday --version
          python -I -c "from faraday.faraday_agent import FaradayAgent"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl

  images:
    needs: wheels
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, arch: amd64}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist
      - name: Build and push, with the wheel's binary
        env:
          ARCH: ${{ matrix.arch }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
        run: |
          unzip -j dist/*.whl '*/scripts/faraday' -d dist
          deploy/build-image dist/faraday "$REGISTRY/faraday:${VERSION#v}-$ARCH"
          docker build --tag "$REGISTRY/faraday-sandbox:${VERSION#v}-$ARCH" deploy/sandbox
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          for image in faraday faraday-sandbox; do docker push "$REGISTRY/$image:${VERSION#v}-$ARCH"; done

  release:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: wheel-*
          merge-multiple: true
          path: dist
      - name: Join the images of both architectures, and push a chart that names them
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          for image in "$REGISTRY"/{faraday,faraday-sandbox}:"${VERSION#v}"; do
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          IMAGE="$REGISTRY/faraday" SANDBOX="$REGISTRY/faraday-sandbox:${VERSION#v}" yq --inplace \
            '.image.repository = strenv(IMAGE) | .config.execution.image = strenv(SANDBOX)' charts/faraday/values.yaml
          helm package charts/faraday --version "${VERSION#v}" --destination dist
          helm push dist/faraday-*.tgz "oci://$REGISTRY/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$VERSION" dist/* --generate-notes --verify-tag
