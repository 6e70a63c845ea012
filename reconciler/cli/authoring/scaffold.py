"""`init` and `new`: start a fleet, and add a submission to it."""

import os
import secrets
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from reconciler.faults import CannotRun, Fault, Terminal
from reconciler.spec.fleet import SETTINGS_PATH, SUBMISSIONS_FOLDER
from reconciler.spec.settings import Settings

app = typer.Typer()


@app.command()
def init(
    ctx: typer.Context,
    install_source: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Where the workflow's pip gets reconciler. Default: where this copy did."),
    ] = None,
    owner: Annotated[
        list[str] | None,
        typer.Option(metavar="@TEAM", help="Who reviews settings, templates and workflows. May be repeated."),
    ] = None,
) -> None:
    """Make a fleet repository: settings, workflow and CODEOWNERS. Files that exist are kept."""
    _require_git()

    from reconciler.cli.authoring.install_source import checked_source, own_source
    from reconciler.git.clone.worktree import current_branch
    from reconciler.spec.loading.loader import is_fleet_file
    from reconciler.spec.scaffolding.editors import SCHEMAS_FOLDER
    from reconciler.spec.scaffolding.github import is_owner
    from reconciler.spec.scaffolding.starters import SUBMISSIONS_README, settings_text

    root: Path = ctx.obj.directory
    submissions = root / SUBMISSIONS_FOLDER
    source = own_source() if install_source is None else checked_source(install_source)
    for name in owner or ():
        if not is_owner(name):
            raise CannotRun(f"--owner must be @user, @org/team or an e-mail address, not {name!r}")
    if root.exists() and not root.is_dir():
        raise CannotRun(f"{root} is not a folder")
    for folder in (SUBMISSIONS_FOLDER, SCHEMAS_FOLDER, ".github", ".github/workflows"):
        _require_folder(root / folder)
    root.mkdir(parents=True, exist_ok=True)
    settings = {entry.name for entry in root.iterdir() if is_fleet_file(entry.name)} - {SUBMISSIONS_FOLDER}
    if settings and SETTINGS_PATH not in settings:
        raise CannotRun(f"settings are read only from {SETTINGS_PATH}; rename {root / min(settings)}")
    _ensure_repository(root)

    if settings:
        print(f"Kept {SETTINGS_PATH}")
    else:
        _create(root / SETTINGS_PATH, settings_text(root.name, secrets.token_hex(4), current_branch(root)))
        print(f"Wrote {SETTINGS_PATH}")
    if not (submissions.exists() and any(submissions.iterdir())):
        _create(submissions / "README.md", SUBMISSIONS_README)
        print(f"Wrote {SUBMISSIONS_FOLDER}/README.md")
    if _write_schemas(root, refresh=True):
        print(f"Wrote {SCHEMAS_FOLDER}/, for editors")
    _write_workflow(root, source, asked=install_source is not None)
    _write_codeowners(root, owner or [])

    print("\nNext:")
    if root != Path.cwd():
        print(f"  cd {shlex.quote(str(root))}")
    print("  reconciler new HuggingFaceTB/SmolLM2-135M-Instruct --id smol --quantization fp8")
    print(f'  git add {SETTINGS_PATH} {SUBMISSIONS_FOLDER} {SCHEMAS_FOLDER} .github && git commit -m "Add a model"')
    print("  reconciler sync")


@app.command()
def new(
    ctx: typer.Context,
    model_repo: Annotated[str, typer.Argument(metavar="MODEL_REPO", help="owner/name, or its address on the Hub.")],
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="What clients call it. Default: from the model."),
    ] = None,
    quantization: Annotated[str | None, typer.Option(metavar="Q", help="Such as fp8. Default: the fleet's.")] = None,
    revision: Annotated[str | None, typer.Option(metavar="R", help="A commit, branch or tag.")] = None,
    base_repo: Annotated[
        str | None, typer.Option(metavar="REPO", help="A LoRA adapter's base. Default: the one that it names.")
    ] = None,
) -> None:
    """Write a submission for a model, pinned, and print its path."""
    _require_git()

    from reconciler.git.clone.worktree import recorded_ids
    from reconciler.spec.ids import next_id
    from reconciler.spec.loading.folder import read_folder
    from reconciler.spec.loading.loader import load_fleet
    from reconciler.spec.scaffolding.starters import submission_text

    root: Path = ctx.obj.directory
    asked = _checked_fields(model_repo, revision, base_repo, quantization)
    fleet = load_fleet(files := read_folder(root))
    if id is not None:
        _require_free_id(id, (file.path for file in files))
    if fleet.settings is None:
        faults = (str(finding) for finding in fleet.findings if "/" not in finding.path)
        raise Terminal("InvalidSettings", "\n".join(("the fleet's settings are invalid; mend them first", *faults)))

    repo = asked["model_repo"]
    fields = {
        "model_repo": repo,
        "revision": _pin(repo, asked.get("revision"), fleet.settings, root),
        "base_repo": asked.get("base_repo"),
        "quantization": asked.get("quantization"),
    }
    taken = {*fleet.submissions, *fleet.broken, *recorded_ids(root, fleet.settings.git.status_branch)}
    of_repo = (name for name, submission in fleet.submissions.items() if submission.model_repo == repo)
    path = root / SUBMISSIONS_FOLDER / f"{id or next_id(repo, taken, of_repo)}.yaml"
    _write_schemas(root, refresh=False)
    written = {name: value for name, value in fields.items() if value}
    _create(path, submission_text(written, *_suited(written, fleet.settings, root)))
    print(path.relative_to(root) if root == Path.cwd() else path)


def _require_free_id(id: str, paths: Iterable[str]) -> None:
    """Refuses an id that is invalid, or that one of the fleet's files already has as a submission or a route."""
    from reconciler.spec.ids import is_valid_id, route_name, submission_id

    if not is_valid_id(id):
        raise CannotRun(
            f"--id {id!r} is not a valid id: an id is up to 63 lower-case letters, digits, dashes and underscores, "
            "starts with a letter or digit, and is not default"
        )
    if taken := next((path for path in paths if id in (submission_id(path), route_name(path))), None):
        raise CannotRun(f'the id "{id}" is taken by {taken}; edit that file, or choose another --id')


def _require_git() -> None:
    if not shutil.which("git"):
        raise CannotRun("git is not on the PATH; install it")


def _require_folder(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        raise CannotRun(f"{path} must be a folder, not a file or a symbolic link; move it away")


def _write_schemas(root: Path, refresh: bool) -> bool:
    """Writes the editor schemas that are missing or, with `refresh`, outdated.

    Returns whether it wrote any. `new` does not refresh, or authors with different versions of reconciler would keep
    overwriting each other's.
    """
    from reconciler.spec.scaffolding.editors import SCHEMAS_FOLDER, schema_files

    _require_folder(root / SCHEMAS_FOLDER)
    written = False
    for name, text in schema_files().items():
        path = root / name
        if refresh and path.is_file() and path.read_bytes() != text.encode():
            path.unlink()
        if not os.path.lexists(path):
            _create(path, text)
            written = True
    return written


def _write_workflow(root: Path, source: str, asked: bool) -> None:
    from reconciler.cli.authoring.install_source import obstacle
    from reconciler.git.clone.worktree import Checkout, current_branch
    from reconciler.spec.loading.folder import read_file
    from reconciler.spec.loading.loader import load_settings
    from reconciler.spec.scaffolding.github import WORKFLOW_PATH, workflow_text
    from reconciler.spec.scaffolding.starters import is_branch

    if os.path.lexists(root / WORKFLOW_PATH):
        print(f"Kept {WORKFLOW_PATH}" + ("; for --install-source to apply, delete it first" if asked else ""))
        return
    settings, _ = load_settings(read_file(root / SETTINGS_PATH, SETTINGS_PATH))
    branch = (settings.git.branch if settings else None) or current_branch(root)
    _create(root / WORKFLOW_PATH, workflow_text(source, branch if branch and is_branch(branch) else None))
    print(f"Wrote {WORKFLOW_PATH}" + (f", which installs from {source}" if source else ""))
    if not (why := obstacle(source)):
        return
    way_out = "set SOURCE in the workflow to an address for pip, such as git+https://HOST/OWNER/REPO@COMMIT"
    if asked or Checkout.find(root).origin:
        print(f"warning: the workflow will fail on GitHub, since {why}. Before you push, {way_out}", file=sys.stderr)
    else:
        print(f"note: only GitHub needs more, since {why}. Before you push there, {way_out}", file=sys.stderr)


def _write_codeowners(root: Path, owners: list[str]) -> None:
    from reconciler.spec.scaffolding.github import CODEOWNERS_PATHS, GUARDED, codeowners_text

    if kept := next((path for path in CODEOWNERS_PATHS if os.path.lexists(root / path)), None):
        print(f"Kept {kept}; see that it names {' '.join(owners) or 'an owner'} for {', '.join(GUARDED)}")
        return
    _create(root / CODEOWNERS_PATHS[0], codeowners_text(owners))
    print(f"Wrote {CODEOWNERS_PATHS[0]}" + ("" if owners else ", which guards nothing until you name an owner in it"))


def _ensure_repository(root: Path) -> None:
    from reconciler.git.clone.worktree import create_repository, top_folder, tracks_files

    top = top_folder(root)
    if top == root:
        return
    if top and tracks_files(root):
        raise CannotRun(
            f"the repository {top} tracks files in {root}, and a fleet must be the top of its repository; "
            f"run init in {top}, or in a new folder"
        )
    create_repository(root)
    print(f"Made a git repository in {root}")
    if top:
        print(f"warning: it lies inside the repository {top}, whose commits do not reach this fleet", file=sys.stderr)


def _checked_fields(
    model_repo: str, revision: str | None, base_repo: str | None, quantization: str | None
) -> dict[str, str]:
    """Validates and normalizes the command's arguments, as if they were the fields of a submission file."""
    from reconciler.spec.defaults import schema
    from reconciler.spec.loading.document import read_document
    from reconciler.spec.loading.scalars import split_address
    from reconciler.spec.scaffolding.starters import fields_text

    repo, linked = split_address(model_repo.strip())
    given = {"model_repo": repo, "revision": revision or linked, "base_repo": base_repo, "quantization": quantization}
    text = fields_text({name: value for name, value in given.items() if value is not None})
    document = read_document(text.encode(), schema("submission"))
    if document.faulty:
        raise CannotRun("\n".join(finding.message for finding in document.findings))
    return dict(document.values)


def _suited(fields: dict[str, str], settings: Settings, root: Path) -> tuple[dict[str, object], str]:
    """The model's task and token limits. A model that cannot be looked at gets none, and `validate` says why."""
    from reconciler.cli.authoring.limits import suited_fields
    from reconciler.hub import locate_folders, open_served

    folders = locate_folders(root, settings.models.folders)
    try:
        model = open_served(
            fields["model_repo"], fields.get("revision"), folders, fields.get("base_repo"), hashed=False
        ).model
    except Fault:
        return {}, ""
    return suited_fields(model, fields, settings)


def _pin(repo: str, revision: str | None, settings: Settings, root: Path) -> str | None:
    """The commit to write as `revision`.

    None for a model from a folder, which has no commit: the loop pins a digest of its files.
    """
    from reconciler.hub import is_in_folders, locate_folders, pin

    folders = locate_folders(root, settings.models.folders)
    in_folder = is_in_folders(repo, folders)
    if in_folder and not revision:
        return None
    commit = pin(repo, revision, folders)
    return None if in_folder else commit


def _create(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)
