"""The text of the workflow and the CODEOWNERS file that `init` writes."""

import json
import re
from collections.abc import Sequence
from textwrap import indent

from reconciler.spec.fleet import SETTINGS_PATH, TEMPLATES_FOLDER

WORKFLOW_PATH = ".github/workflows/validate.yaml"
# In the order in which GitHub looks. It reads only the first that it finds.
CODEOWNERS_PATHS = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")
GUARDED = (f"/{SETTINGS_PATH}", f"/{TEMPLATES_FOLDER}/", "/.github/")

_GITHUB_COMMIT = re.compile(
    r"git\+(?:https://|ssh://git@)github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?@([0-9a-f]{40})", re.ASCII
)

# action.yml holds the same three scripts, and a test keeps them equal.
_INSTALL = """\
if [[ -z $SOURCE ]]; then
  echo "::error::Set SOURCE in this workflow to an address from which pip can install reconciler."
  exit 2
fi
options=(--quiet --no-compile --disable-pip-version-check)
if [[ -f $SOURCE/constraints.txt ]]; then options+=(--constraint "$SOURCE/constraints.txt"); fi
# -I keeps Python from importing the pull request's files.
"$PYTHON" -I -m venv "$RUNNER_TEMP/reconciler"
"$RUNNER_TEMP/reconciler/bin/pip" install "${options[@]}" -- "$SOURCE"
"""

_VALIDATE = """\
reconciler=$RUNNER_TEMP/reconciler/bin/reconciler
base=${BASE:-${GITHUB_BASE_REF:+origin/$GITHUB_BASE_REF}}
options=(--format=github "--author=$AUTHOR" ${base:+"--base=$base"})
case $ONLINE in
  true) options+=(--online) ;;
  false) export HF_HUB_OFFLINE=1 ;;
  *) echo "::error::online must be true or false."; exit 2 ;;
esac
if [[ -n $base && $(git rev-parse --is-shallow-repository) == true ]]; then
  echo "::error::The clone lacks the history to compare with. Give actions/checkout fetch-depth: 0."
  exit 2
fi
verdict=0
"$reconciler" validate "${options[@]}" || verdict=$?
if [[ -n $base ]]; then
  plan=$RUNNER_TEMP/reconciler/plan.md
  "$reconciler" plan "--base=$base" --format=markdown > "$plan" || verdict=$((verdict ? verdict : $?))
  if [[ ! -s $plan ]]; then echo "No plan could be made. The job's log says why." > "$plan"; fi
  # GitHub drops the whole of a summary that is over 1 MiB.
  if (($(cat "$plan" "$GITHUB_STEP_SUMMARY" | wc -c) > 1000000)); then
    echo "The plan is too long to show here. Run reconciler plan --base in a clone." > "$plan"
  fi
  { echo; cat "$plan"; } >> "$GITHUB_STEP_SUMMARY"
fi
cp "$GITHUB_STEP_SUMMARY" "$RUNNER_TEMP/reconciler/summary.md"
exit "$verdict"
"""

_COMMENT = """\
"$RUNNER_TEMP/reconciler/bin/reconciler" comment "$RUNNER_TEMP/reconciler/summary.md" "--pull-request=$NUMBER" ||
  echo "No comment was written."
"""

_WORKFLOW = """\
name: Validate

# No path filter: a required check that one skips stays pending for ever.
on:
  pull_request:
  merge_group:
  push:%(branches)s

permissions:
  contents: read

jobs:
  validate:
    name: Validate
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write # for the comment with the plan
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
%(steps)s"""

_WITH_ACTION = """\
- uses: %(repository)s@%(commit)s
  with:
    # Optional, for private and gated models. A fork's run gets no secrets.
    hub-token: ${{ secrets.HF_TOKEN }}
"""

_WITH_PIP = """\
- uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
  id: python
  with:
    python-version: "3.11"
    update-environment: false
- name: Install reconciler
  shell: bash
  env:
    # Anything that pip can install from. Keep it at the version that the loop runs.
    SOURCE: %(source)s
    PYTHON: ${{ steps.python.outputs.python-path }}
  run: |
%(install)s\
- name: Validate and plan
  shell: bash
  env:
    ONLINE: "true"
    BASE: ${{ github.event.merge_group.base_sha }}
    AUTHOR: ${{ github.event.pull_request.user.login || github.actor }}
    # Optional, for private and gated models. A fork's run gets no secrets.
    HF_TOKEN: ${{ secrets.HF_TOKEN }}
  run: |
%(validate)s\
- name: Comment on the pull request
  if: ${{ !cancelled() && github.event.pull_request.number }}
  shell: bash
  env:
    NUMBER: ${{ github.event.pull_request.number }}
    GITHUB_TOKEN: ${{ github.token }}
  run: |
%(comment)s"""


def workflow_text(source: str, branch: str | None) -> str:
    """The GitHub Actions workflow that validates pushes and pull requests.

    `source` is what pip installs reconciler from, and must not contain ${{. Without a `branch`, every push is
    validated.
    """
    if pinned := _GITHUB_COMMIT.fullmatch(source):
        steps = _WITH_ACTION % {"repository": pinned[1], "commit": pinned[2]}
    else:
        scripts = {
            name: indent(text, " " * 4)
            for name, text in (("install", _INSTALL), ("validate", _VALIDATE), ("comment", _COMMENT))
        }
        steps = _WITH_PIP % {"source": _quoted(source), **scripts}
    pattern = re.sub(r"[+!]", r"\\\g<0>", branch or "")
    branches = f"\n    branches: [{_quoted(pattern)}]" if pattern else ""
    return _WORKFLOW % {"branches": branches, "steps": indent(steps, " " * 6)}


def is_owner(text: str) -> bool:
    """Whether CODEOWNERS accepts the text as an owner: @user, @org/team or an email address."""
    return bool(re.fullmatch(r"@[\w-]+(/[\w.-]+)?|[\w.+-]+@[\w-]+(\.[\w-]+)+", text, re.ASCII))


def codeowners_text(owners: Sequence[str]) -> str:
    """The CODEOWNERS file for the `GUARDED` paths. Without owners, its rules are commented out."""
    heading = (
        "# These decide what a submission may do, and what checks it.\n"
        "# GitHub enforces this file only where the branch's rules require a review from code owners.\n"
    )
    if owners:
        return heading + "".join(f"{path} {' '.join(owners)}\n" for path in GUARDED)
    todo = "# To switch it on, uncomment these lines and end each with an @user or @org/team that has write access.\n"
    return heading + todo + "".join(f"# {path}\n" for path in GUARDED)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
