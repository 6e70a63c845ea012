#!/usr/bin/env bash
# package.sh TAG REGISTRY: builds the wheel and the chart into dist/, or into $DIST. The chart names REGISTRY's image.
set -euo pipefail
cd "$(dirname "$0")/.."
tag="$1" registry="$2" dist="${DIST:-dist}"

version="$(python -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')"
if [[ "$tag" != "v$version" ]]; then
  echo "error: the tag is $tag, but pyproject.toml has the version $version. Make them agree." >&2
  exit 1
fi

python -m pip wheel --quiet --no-deps --wheel-dir "$dist" .
scratch="$(mktemp --directory)"
trap 'rm -rf "$scratch"' EXIT
cp --recursive charts/reconciler "$scratch"
sed --in-place "s|^  repository: \"\"|  repository: $registry/controller|" "$scratch/reconciler/values.yaml"
helm package "$scratch/reconciler" --version "$version" --app-version "$version" --destination "$dist"
