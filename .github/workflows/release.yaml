# On a tag such as v1.2.3, publishes the images, the chart and the wheel under the repository that it runs in.
# docs/install.md says how to verify their signatures.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}

jobs:
  release:
    name: Build, sign and publish
    runs-on: ubuntu-latest
    timeout-minutes: 90
    permissions:
      contents: write # the GitHub release
      packages: write # the images and the chart
      id-token: write # keyless signing
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - name: Install helm and cosign
        run: |
          pip install --constraint constraints.txt filelock py-rattler
          python -c 'from tests.tools import release_tools; print(release_tools())' >> "$GITHUB_PATH"
      - name: Build the wheel and the chart
        run: scripts/package.sh "$GITHUB_REF_NAME" "ghcr.io/${GITHUB_REPOSITORY,,}"
      - name: Make room for the job image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - name: Build, push and sign
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          registry="ghcr.io/${GITHUB_REPOSITORY,,}"
          version="${GITHUB_REF_NAME#v}"
          for target in controller job; do
            docker build --target "$target" --tag "$registry/$target:$version" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          done
          for target in controller job; do
            docker push "$registry/$target:$version"
            cosign sign --yes "$(docker inspect --format '{{index .RepoDigests 0}}' "$registry/$target:$version")"
          done
          pushed="$(helm push "dist/reconciler-$version.tgz" "oci://$registry/charts" 2>&1)"
          cosign sign --yes "$registry/charts/reconciler@$(grep --only-matching 'sha256:[0-9a-f]*' <<< "$pushed")"
          for file in dist/*; do
            cosign sign-blob --yes --bundle "$file.sigstore.json" "$file"
          done
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
