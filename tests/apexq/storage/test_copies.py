"""`checkpoint.copy_to` and `train --resume`. The bucket here is fsspec's; tests/deploy has a real one."""

import secrets
import shutil

import pytest

import apexq
from apexq.storage import copying, fetching, stores
from apexq.storage.copying import Copy, NotOurs
from apexq.storage.run_folder import RunFolder
from apexq.storage.stores import StoreError, open_store
from apexq.training import copier
from tests.support.runs import BRIEF, contents

SETTINGS = BRIEF | {"eval.episodes": 1, "checkpoint.keep": 1}


def train(out, changes=None, **options):
    return apexq.train("CartPole-v1", SETTINGS | (changes or {}), out=out, quiet=True, **options)


@pytest.fixture
def bucket():
    return f"memory://{secrets.token_hex(4)}/run"


@pytest.fixture(params=["bucket", "folder"])
def place(request, bucket, tmp_path):
    return bucket if request.param == "bucket" else str(tmp_path / "copy")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (stores, copying):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1000)


def files(path):
    found = {each.relative_to(path).as_posix(): data for each, data in contents(path).items()}
    return {name: data for name, data in found.items() if not name.startswith(".")}


class Watched:
    """A store that notes each change, and fails from the `allowed`th on."""

    def __init__(self, place, allowed=None):
        self.store, self.allowed, self.changes = open_store(place), allowed, []

    def __getattr__(self, method):
        def change(name, *arguments):
            if len(self.changes) == self.allowed:
                raise StoreError("cut off")
            self.changes.append((method, name, *arguments))
            return getattr(self.store, method)(name, *arguments)

        changing = method in ("write", "write_block", "remove", "shorten")
        return change if changing else getattr(self.store, method)


def test_a_copy_is_read_and_resumed_where_the_folder_is_gone(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = train("run", {"checkpoint.copy_to": place})
    before = files(tmp_path / "run")
    shutil.rmtree("run")
    assert apexq.status(place)["frames"] == first["frames"] == apexq.metrics(place)["frames"][-1]
    assert apexq.evaluate(place, episodes=1, keep=False)["updates"] == first["updates"]
    apexq.report(place, "table.csv")
    assert "finished" in (tmp_path / "table.csv").read_text()
    assert fetching.bring(open_store(place), tmp_path / "fetched")
    assert files(tmp_path / "fetched") == before

    second = apexq.resume(place, {"stop.frames": 900}, quiet=True)
    assert second["run"] == ("runs/run" if "://" in place else place)
    assert second["replay_size"] > first["replay_size"] + 200 and apexq.status(place)["frames"] >= 900
    with pytest.raises(apexq.InputError, match="gone on elsewhere"):
        apexq.resume("fetched", {"stop.frames": 2000}, quiet=True)
    assert train("fetched", {"checkpoint.copy_to": place}, resume=True)["frames"] == second["frames"]
    assert files(*tmp_path.glob(".fetched-superseded-*")) == before


def test_a_copy_that_is_cut_off_at_any_point_resumes_with_its_replay(place, tmp_path):
    """Through a first copy, and one that replaces its checkpoint and the end of its metrics."""
    run, small = tmp_path / "run", {"replay.capacity": 400}
    train(run, small)
    Copy(RunFolder(run), open_store(f"{place}-first")).claim()
    old = RunFolder(shutil.copytree(run, tmp_path / "old"))
    with (old.path / "metrics.jsonl").open("a") as file:  # of work that a resume then undoes
        file.write('{"env_steps": 1e9, "updates": 1e9}\n' * 70)
    apexq.resume(run, {"stop.frames": 1200}, quiet=True)
    new = RunFolder(run)
    states = {each.checkpoints.latest().totals.updates for each in (old, new)}

    for source in (old, new):
        for allowed in range(1000):
            store = Watched(there := f"{place}-{source.path.name}-{allowed}", allowed)
            if source is new:
                Copy(old, store.store).update()
                shutil.copy(old.path / ".copy.json", run)
            try:
                Copy(source, store).update()
            except StoreError:
                whole = False
            else:
                whole = True
            if not fetching.bring(store.store, fetched := tmp_path / f"{source.path.name}-{allowed}"):
                assert source is old and allowed < 3
                continue
            folder = RunFolder(fetched)
            if (checkpoint := folder.checkpoints.latest()) is None:
                assert source is old and not folder.summary()
            else:
                assert checkpoint.totals.updates in states and checkpoint.replay.segments
                assert all(folder.checkpoints.segment(each) for each in checkpoint.replay.segments)
            if allowed % 8 == 4:
                done = train(fetched, small | {"checkpoint.copy_to": there, "stop.frames": 1300}, resume=True)
                steps = apexq.metrics(there)["env_steps"]
                assert steps[-1] == done["env_steps"] >= 1300 and sorted(steps) == list(steps)
            elif whole:
                assert files(fetched) == files(source.path)
            if whole:
                break
        assert allowed > 10


def test_only_what_is_new_is_sent(place, tmp_path):
    train(run := tmp_path / "run", {"log_seconds": 0.001})
    copy = Copy(RunFolder(run), store := Watched(place))
    copy.update()
    (segment,) = [name for _, name, *_ in store.changes if "replay/" in name]
    store.changes.clear()
    with (run / "metrics.jsonl").open("a") as file:
        assert file.tell() > 4000
        file.write("{}\n")
    copy.update()
    assert {name for _, name, *_ in store.changes} == {".copy.json", "metrics.jsonl"}
    assert sum(len(change[-1]) for change in store.changes) < 1300

    apexq.resume(run, {"stop.frames": 900}, quiet=True)
    Copy(RunFolder(run), store := Watched(place)).update()
    sent = [name for _, name, *_ in store.changes if "replay/" in name]
    assert len(sent) == 1 and segment not in sent and segment in store.sizes()


def test_an_outage_stops_nothing_is_shown_and_is_caught_up(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(copier, "RETRY_SECONDS", 0.05)
    store, seen = Watched(bucket, allowed=1), []
    monkeypatch.setattr(copier, "open_store", lambda place: store)

    def watch(line):
        if "cut off" in RunFolder(tmp_path).summary().get("copy", ""):
            seen.append(line["updates"])
        if len(set(seen)) > 3:
            store.allowed = None
        return store.allowed is None and "copy" not in RunFolder(tmp_path).summary()

    done = train(
        tmp_path, {"checkpoint.copy_to": bucket, "stop.frames": None, "log_seconds": 0.05}, callback=watch
    )
    log = (tmp_path / "run.log").read_text()
    assert (log.count("cannot copy"), log.count("has caught up")) == (1, 1)
    assert apexq.evaluate(bucket, episodes=1, checkpoint="latest")["updates"] == done["updates"]

    monkeypatch.setattr(copier, "FAREWELL_SECONDS", 0.2)
    store.allowed = len(store.changes)
    done = apexq.resume(tmp_path, {"stop.frames": done["frames"] + 300}, quiet=True)
    assert (
        "is behind" in (tmp_path / "run.log").read_text() and apexq.status(bucket)["frames"] < done["frames"]
    )
    monkeypatch.setattr(copier, "FAREWELL_SECONDS", 60)
    store = Watched(bucket)
    apexq.resume(tmp_path, quiet=True)
    assert apexq.status(bucket)["frames"] == done["frames"]


def test_a_writer_stops_once_another_has_taken_the_run_up(bucket, tmp_path):
    train(tmp_path / "first")
    (first := Copy(RunFolder(tmp_path / "first"), open_store(bucket))).update()
    done = apexq.resume(bucket, {"stop.frames": 900}, out=tmp_path / "second", quiet=True)
    with pytest.raises(NotOurs):
        first.update()
    assert apexq.status(bucket)["frames"] == done["frames"]


def test_a_folder_that_has_lost_its_checkpoints_does_not_cost_the_copy_its_own(bucket, tmp_path):
    done = train(tmp_path, {"checkpoint.copy_to": bucket})
    shutil.rmtree(tmp_path / "checkpoints")
    Copy(RunFolder(tmp_path), open_store(bucket)).update()
    assert apexq.evaluate(bucket, episodes=1, checkpoint="latest")["updates"] == done["updates"]


def test_a_place_that_holds_anything_else_or_a_secret_is_refused(tmp_path):
    train(tmp_path / "first", {"checkpoint.copy_to": tmp_path / "copies/first"})
    before = contents(tmp_path)
    for place, cause in {
        tmp_path / "copies/first": "holds a run already",
        tmp_path / "copies": "is not empty",
        tmp_path / "second/copy": "should lie apart",
        tmp_path / "first/config.yaml/copy": "Not a directory",
        "s3://key:hunter2@bucket/run": "no password",
        "gs://bucket/run?token=hunter2": "no password",
        5: "valid string",
        "nowhere://bucket/run": "not known",
    }.items():
        with pytest.raises(apexq.InputError, match=cause) as error:
            train(tmp_path / "second", {"checkpoint.copy_to": place})
        assert "hunter2" not in str(error.value)
    assert contents(tmp_path) == before


def test_a_folder_alone_cannot_name_a_place_to_write(bucket, tmp_path, monkeypatch):
    train(tmp_path / "run", {"checkpoint.copy_to": bucket})
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(apexq.InputError, match=r"names checkpoint\.copy_to"):
        apexq.resume(tmp_path / "run")


def test_train_with_resume_starts_goes_on_and_then_rests(tmp_path):
    options = {"resume": True, "config": tmp_path / "c.yaml"}
    options["config"].write_text("{actors.epsilon_final: 0.1, replay.capacity: auto}")
    run = tmp_path / "run"
    first = train(run, {"log_seconds": 0.001}, callback=lambda line: line["updates"] > 0, **options)
    second = train(run, **options)
    assert first["frames"] < 600 <= second["frames"] and len(RunFolder(run).starts()) == 2
    before = contents(run)
    assert train(run, **options) == second and contents(run) == before and not (run / "set-aside").exists()
    with pytest.raises(apexq.InputError, match="began with --preset fast"):
        train(run, resume=True, preset="rainbow")
    with pytest.raises(apexq.InputError, match=r"env\.id cannot change"):
        apexq.train("Acrobot-v1", out=run, resume=True)
    with pytest.raises(apexq.InputError, match="needs --out"):
        train(None, resume=True)
