from tests.git.clones import Clone, entries


def test_the_mirror_is_packed_while_the_loop_goes_on_writing(clone, fetched, tmp_path, monkeypatch):
    monkeypatch.setattr("reconciler.git.plumbing.upkeep.WRITES_BETWEEN_GC", 1)
    repository, mirror = fetched(clone), Clone(tmp_path / "state/mirror")
    mirror.git("config", "fastimport.unpackLimit", "0")  # a pack for each commit, to reach a limit soon
    ids = [f"m{number}" for number in range(26)]
    for id in ids:
        repository.record(entries(id))
    repository.close()
    assert len(list(mirror.path.glob("objects/pack/*.pack"))) < 20
    assert [each.submission_id for each in repository.history()] == ids
    mirror.git("fsck")
