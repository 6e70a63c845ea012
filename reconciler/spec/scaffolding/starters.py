"""The text of the files that `init` and `new` write."""

import re
from collections.abc import Mapping

import yaml

from reconciler.spec.defaults import schema
from reconciler.spec.scaffolding.editors import modeline

SUBMISSIONS_README = """\
One YAML file for each model. The file's name, less its ending, is the submission's id.

`reconciler new OWNER/NAME` writes one, and `reconciler validate` checks them all.
"""


def settings_text(folder_name: str, unique: str, branch: str | None) -> str:
    """A new fleet's `reconciler.yaml`. The fleet's name is made from `folder_name` and the suffix `unique`."""
    slug = re.sub(r"[^a-z0-9]+", "-", folder_name.lower()).lstrip("-0123456789")[:24].rstrip("-") or "fleet"
    source = fields_text({"branch": branch}) if branch and is_branch(branch) else "# branch: main\n"
    return f"""\
{modeline("settings", ".")}\
# The settings of this fleet. Everything has a default.

# Marks what this fleet owns. Keep it while anything is deployed.
name: {slug}-{unique}

git:
  # What is committed to this branch is deployed.
  {source}
# Folders that are searched for owner/name before the Hub.
# models:
#   folders: [~/models]

# Any submission field, for the submissions that leave it out.
defaults:
  # Submissions with equal weights, GPUs and server flags run on one workload.
  serving: {{share: true}}
  # quantization: fp8

# Stop the submissions that lose on votes, but never the best few.
# arena:
#   retire: {{after_battles: 1000, keep_best: 3}}
"""


def is_branch(name: str) -> bool:
    """Whether the settings schema accepts the name as `git.branch`."""
    return bool(re.fullmatch(schema("settings")["properties"]["git"]["properties"]["branch"]["pattern"], name))


def submission_text(values: Mapping[str, str], suited: Mapping[str, object], comment: str) -> str:
    """A new submission. `suited` are the fields that follow from its model, and `comment` explains their limits."""
    more = fields_text(suited).replace("generation_params:\n", f"generation_params:\n  # {comment}\n") if suited else ""
    return modeline("submission", "..") + fields_text(values) + more


def fields_text(values: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(values), sort_keys=False)
