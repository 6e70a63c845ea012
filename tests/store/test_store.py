"""The contract of every store."""

import pytest

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import CannotRun, Failure, Retry, Terminal
from reconciler.store import open_artifact, open_store
from reconciler.store.verify import stored_manifest
from tests.store.places import FILES, KEY, OTHER, FolderPlace, Killed, S3Place, kill


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "folder":
        return FolderPlace(tmp_path / "store")
    return S3Place(request.getfixturevalue("minio"), request.getfixturevalue("bucket"))


@pytest.fixture
def url(place):
    return place.url


@pytest.fixture
def store(url):
    return open_store(url)


def files_in(place, folder=""):
    """All but the manifest, which must be there."""
    contents = {name.removeprefix(folder): data for name, data in place.contents().items()}
    del contents[MANIFEST_NAME]
    return contents


def test_a_store_that_was_never_written_is_empty(store):
    assert store.list() == {}


def test_an_artifact_has_a_manifest_only_once_it_is_finished(store, write):
    with pytest.raises(Killed):
        write(store.uri(KEY), before_manifest=kill)
    assert store.list() == {KEY: None}
    assert open_artifact(store.uri(KEY)).finished() is None

    manifest = write(store.uri(KEY))
    assert store.list() == {KEY: manifest}
    assert open_artifact(store.uri(KEY)).finished() == manifest


def test_an_artifact_being_replaced_has_no_manifest(store, write):
    write(store.uri(KEY))
    with pytest.raises(Killed):
        write(store.uri(KEY), {"config.json": b"[]"}, kill)
    assert store.list() == {KEY: None}


def test_deleting_removes_one_artifact_and_may_be_repeated(store, write):
    store.delete(KEY)
    write(store.uri(KEY))
    kept = write(store.uri(OTHER))
    store.delete(KEY)
    store.delete(KEY)
    assert store.list() == {OTHER: kept}


@pytest.mark.parametrize("name", ["backup", KEY.upper(), KEY + "0", KEY + "\n"])
def test_what_is_not_named_like_a_key_is_not_ours(url, store, write, name):
    write(f"{url}/{name}")
    assert store.list() == {}
    with pytest.raises(ValueError, match="not an artifact key"):
        store.delete(name)


@pytest.mark.parametrize("name", ["../escape", "a/../../escape", "//escape"])
def test_a_file_name_cannot_lead_outside_the_artifact(store, write, name):
    with pytest.raises(Terminal, match="outside"):
        write(store.uri(KEY), {name: b"x"})
    assert store.list() == {}


def test_an_unknown_kind_of_store_is_refused():
    with pytest.raises(CannotRun, match="folder"):
        open_store("ftp://models")


def test_deleting_an_unfinished_artifact_leaves_nothing(place, store, write):
    with pytest.raises(Killed):
        write(store.uri(KEY), before_manifest=kill)
    store.delete(KEY)
    assert place.contents() == {}


@pytest.mark.parametrize(
    ("data", "words"),
    [(b'{"model"', "damaged.*Restore"), (b"", "damaged.*Restore"), (b'{"format": 2}', "format 2.*Upgrade")],
)
def test_an_unreadable_manifest_is_reported_and_its_artifact_left_alone(place, store, write, tmp_path, data, words):
    manifest, other = write(store.uri(KEY)), write(store.uri(OTHER))
    assert store.list() == {KEY: manifest, OTHER: other}
    whole = place.contents()[f"{KEY}/{MANIFEST_NAME}"]
    place.put(f"{KEY}/{MANIFEST_NAME}", data)
    before, artifact = place.contents(), open_artifact(store.uri(KEY))

    for use in (
        artifact.finished,
        artifact.check_writable,
        lambda: artifact.download(tmp_path / "copy"),
        lambda: stored_manifest(store.uri(KEY)),
        lambda: write(store.uri(KEY), {"config.json": b"[]"}),
        lambda: store.delete(KEY),
    ):
        with pytest.raises(Terminal, match=f"{KEY}/{MANIFEST_NAME}.*{words}") as caught:
            use()
        assert store.list() == {KEY: Failure("terminal", "ArtifactUnreadable", caught.value.message), OTHER: other}
    assert place.contents() == before

    place.put(f"{KEY}/{MANIFEST_NAME}", whole)
    assert store.list()[KEY] == manifest


def test_stores_whose_names_start_alike_never_mix(url, write):
    short, long = open_store(f"{url}/a"), open_store(f"{url}/a1")
    manifest = write(long.uri(KEY))
    assert short.list() == {}
    short.delete(KEY)
    assert long.list() == {KEY: manifest}


@pytest.mark.parametrize("name", [KEY, "by-hand"])
def test_resuming_mends_content_of_the_same_size_and_removes_strays(place, write, name):
    with pytest.raises(Killed):
        write(f"{place.url}/{name}", FILES | {"old/shard": b"x"}, kill)
    place.put(f"{name}/sub/weights", b"4321")
    write(f"{place.url}/{name}")
    assert files_in(place, f"{name}/") == FILES


@pytest.mark.parametrize("over_an_artifact", [False, True])
def test_somebody_elses_files_are_left_alone(place, write, over_an_artifact):
    if over_an_artifact:
        write(place.url)
    place.put("notes.txt", b"mine")
    before = place.contents()
    with pytest.raises(Terminal, match=r"notes\.txt"):
        open_artifact(place.url).check_writable()
    with pytest.raises(Terminal, match=r"notes\.txt"):
        write(place.url, {"notes.txt": b"theirs"})
    assert place.contents() == before


def test_of_two_jobs_at_once_one_stops_and_the_manifest_is_true(place, store, write):
    rival = FILES | {"sub/weights": b"4321"}
    with pytest.raises(Retry, match="Another job"):
        write(store.uri(KEY), before_manifest=lambda: write(store.uri(KEY), rival))
    manifest = open_artifact(store.uri(KEY)).finished()
    assert store.list() == {KEY: manifest}
    assert (f"{KEY}/{MANIFEST_NAME}" in place.contents()) == bool(manifest)


def test_a_download_holds_every_file(store, write, tmp_path):
    files = FILES | {"empty": b""}
    write(store.uri(KEY), files)
    folder = open_artifact(store.uri(KEY)).download(tmp_path / "copy")
    assert files_in(FolderPlace(folder)) == files


def test_an_unfinished_artifact_cannot_be_downloaded(store, write, tmp_path):
    with pytest.raises(Killed):
        write(store.uri(KEY), before_manifest=kill)
    for key in (KEY, OTHER):
        with pytest.raises(Retry, match="no finished artifact"):
            open_artifact(store.uri(key)).download(tmp_path / "copy")


@pytest.mark.parametrize("content", [b"4321", None])
def test_a_changed_or_lost_file_is_noticed(place, store, write, tmp_path, content):
    write(store.uri(KEY))
    if content:
        place.put(f"{KEY}/sub/weights", content)
    else:
        place.remove(f"{KEY}/sub/weights")
    artifact = open_artifact(store.uri(KEY))
    assert artifact.finished() is None
    with pytest.raises(Retry, match="sub/weights") as caught:
        artifact.download(tmp_path / "copy")
    assert caught.value.reason == "ArtifactCorrupt"


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("content", [None, b"1", b"123456"], ids=["deleted", "truncated", "grown"])
def test_an_artifact_with_a_damaged_file_is_unfinished_until_it_is_written_again(place, store, write, name, content):
    manifest = write(store.uri(KEY))
    assert store.list() == {KEY: manifest}
    if content:
        place.put(f"{KEY}/{name}", content)
    else:
        place.remove(f"{KEY}/{name}")
    assert store.list() == open_store(place.url).list() == {KEY: None}

    write(store.uri(KEY))
    assert (store.list(), files_in(place, f"{KEY}/")) == ({KEY: manifest}, FILES)


def test_a_check_creates_nothing_and_leaves_nothing(place, store, write):
    assert "does not exist yet" in store.check()
    assert not place.exists()
    write(store.uri(KEY))
    before = place.contents()
    assert "can be listed, written" in store.check()
    assert place.contents() == before
