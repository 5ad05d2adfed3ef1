"""Input as people write it, and sizing to the machine."""

import re

import pytest

import apexq
from apexq.cli import cli
from apexq.settings import gpu
from apexq.settings import values as settings
from apexq.settings.machine import Machine, cgroup_limits
from apexq.settings.resolve import PRESETS, resolve
from tests.support.runs import LAPTOP, SERVER, resolved

FILE = "# Größe\nlearner:\n  lr: 1e-4\nstop:\n  frames: 2e6\nreplay:\n  capacity: 250_000\nactors:\n"
NUMBERS = {"learner.lr": 0.0001, "stop.frames": 2_000_000, "replay.capacity": 250_000}


@pytest.mark.parametrize(
    "data",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        b"learner.lr: 1e-4\nstop.frames: 2e6\nreplay: {capacity: 250_000}",
    ],
    ids=["clean", "notepad", "powershell", "dotted"],
)
def test_a_file_reads_the_same_however_it_was_saved(data, tmp_path):
    (tmp_path / "c.yaml").write_bytes(data)
    assert apexq.config(config=tmp_path / "c.yaml") == apexq.config(overrides=NUMBERS)


def test_numbers_on_the_command_line():
    config = resolved(
        "learner.lr=1e-4 stop.frames=2e6 replay.capacity=250_000 replay.ratio=null stop.score=-5"
    )
    assert (config.learner.lr, config.stop.frames, config.replay.capacity) == tuple(NUMBERS.values())
    assert (config.replay.ratio, config.stop.score) == (None, -5)


def test_later_wins(tmp_path):
    (tmp_path / "c.yaml").write_text("seed: 1\nlearner: {n_step: 2}\nenv: {id: qbert, sticky_actions: 0.1}")
    config = apexq.config("ALE/Pong-v5", {"seed": 2}, preset="dqn", config=tmp_path / "c.yaml")
    assert (config.seed, config.learner.n_step, config.learner.batch_size) == (2, 2, 32)
    assert (config.env.id, config.env.sticky_actions) == ("pong", 0.25)
    assert apexq.config("ALE/Pong-v5", {"env.sticky_actions": 0}).env.sticky_actions == 0


@pytest.mark.parametrize("preset", PRESETS)
def test_a_printed_config_reads_back_unchanged(preset, tmp_path):
    config = resolved("env.id=ALE/MsPacman-v5", SERVER, preset)
    (tmp_path / "c.yaml").write_text(settings.to_yaml(config))
    found = resolve("fast", [settings.from_file(tmp_path / "c.yaml")], SERVER).config
    assert settings.in_force(found) == settings.in_force(config)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("learner.batchsize=32", "did you mean learner.batch_size?"),
        ("lr=0.1", "did you mean learner.lr?"),
        ("env.id=spaec_invaders", "did you mean space_invaders?"),
        ("env.id=ALE/Brekout-v5", "did you mean breakout?"),
        ("env.id=warlords", "two-player"),
        ("seed=1 seed=2", "duplicate key seed"),
        ("seed", "expected KEY=VALUE"),
        ("replay.ratio=", "expected KEY=VALUE"),
        ("learner=3", "learner is a section"),
        ("learner.lr=-1", "learner.lr=-1: should be greater than 0"),
        ("learner.lr=.nan", "finite"),
        ("learner.lr=auto", "valid number"),
        ("actors.count=true", "should be a number"),
        ("actors.count=1.5", "valid integer"),
        ("network.channels=[1,2]", "network.channels"),
        ("runtime=threads", "'ray' or 'serial'"),
        ("replay.capacity=100", "replay.warmup=4000 is more than replay.capacity=100"),
        ("replay.capacity=50 replay.warmup=10", "learner.batch_size=128 is more"),
        ("actors.exploration=anneal actors.epsilon=0.01", "epsilon_final"),
        ("stop.score=18 eval.time_share=0", "stop.score needs evaluations"),
        ("actors.count=64", "64 CPU cores, but this process may use 2"),
        ("learner.threads=3", "3 CPU cores"),
        ("learner.device=cuda", "no CUDA GPU"),
        ("replay.capacity=1e9", "there is 8.0 GB; the most goes to replay.capacity"),
        ("replay.capacity=5e6 learner.decode=arrival", "learner.decode=arrival"),
        ("actors.envs=100_000", "the most goes to actors.envs"),
        ("network.hidden=1e7", "the most goes to the network"),
    ],
)
def test_mistakes_are_refused_with_their_cause(words, cause):
    with pytest.raises(apexq.InputError, match=re.escape(cause)) as error:
        resolved(words)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learner:\n  lr: 1\n  lr: 2\n", 'line 3: found duplicate key "lr"'),
        ("learner:\n  lr: 1\nlearner.lr: 2\n", "duplicate key learner.lr"),
        ("learner:\n\tlr: 1\n", "line 2"),
        ("- seed\n", "expected lines of"),
        ("seed: !!python/object/apply:os.getpid []\n", "line 1"),
        ("lerner:\n  lr: 1\n", "did you mean learner?"),
    ],
)
def test_mistakes_in_a_file_name_the_file(text, cause, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(apexq.InputError, match=f"c.yaml: .*{re.escape(cause)}"):
        apexq.config(config=tmp_path / "c.yaml")


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    "machine",
    [Machine(1, 6 * 10**9), LAPTOP, Machine(64, 256 * 10**9), Machine(4, 16 * 10**9, 4 * 10**9), SERVER],
)
def test_every_preset_fits_every_machine_with_few_steps_unsent(preset, machine):
    """The papers' batches of two presets need more memory than the small machines have."""
    large = preset in ("btr", "r2d2") and (machine.gpu_bytes or machine.memory_bytes) < 10**10
    config = resolved("learner.batch_size=80" * large, machine, preset)
    actors = config.actors
    assert config.learner.device == ("cuda" if machine.gpu_bytes else "cpu")
    assert actors.count * actors.threads <= machine.cores
    unsent = actors.count * actors.envs * (actors.chunk_length + config.lookahead)
    if config.method.on_policy:  # the machine shares out the rollout's games, and leaves its size alone
        assert actors.count * actors.envs * actors.chunk_length == config.rollout.env_steps
    else:
        assert unsent <= 0.05 * config.replay.capacity


def test_fast_shrinks_its_replay_to_the_memory_and_the_papers_keep_theirs():
    small = Machine(2, 6 * 10**9)
    sizes = [
        resolved("learner.n_step=3 network.torso=nature", each).replay.capacity for each in (small, LAPTOP)
    ]
    assert sizes[0] < sizes[1] < resolved("", small).replay.capacity  # windows need no decoded frames
    paper = resolved("", small, "apex")
    assert (paper.replay.capacity, paper.learner.decode) == (2_000_000, "sampling")
    assert resolved("", SERVER, "apex").learner.decode == "arrival"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000", "job/step/memory.max": "1000"},
        ),
        (
            "2:cpu,cpuacct:/docker/1\n1:memory:/docker/1",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_of_a_container_are_found(membership, files, tmp_path):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_limits(tmp_path / "membership", tmp_path) == (1.5, 1000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n"
            + "".join(
                f"{new}: &{new} [{f'*{old}, ' * 9}]\n"
                for old, new in zip("abcdefgh", "bcdefghi", strict=True)
            ),
            "more than 5,000 values",
        ),
        ("seed: &a [*a]", "more than 5,000 values"),
        ("seed: " + "[" * 5000 + "]" * 5000, "more than 20 levels"),
        ("# " + "x" * 70_000, "larger than 65,536 bytes"),
        ("eval.episodes: 1e11", "less than or equal to 100000"),
        ("actors.count: 1e9", "less than or equal to 10000"),
    ],
    ids=["aliases", "a cycle", "deep", "large", "episodes", "actors"],
)
def test_input_beyond_the_limits_is_refused(text, cause, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(apexq.InputError, match=cause):
        apexq.config(config=tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("learner.learning_rate=1", "learner.lr"),
        ("buffer_size=1", "replay.capacity"),
        ("learner.learnig_rate=1", "learner.lr"),
        ("replay.learning-starts=1", "replay.warmup"),
        ("env.kwargs.x=1", None),
        ("env.kwargs=1", None),
        ("start_from=runs/a", None),
        ("env.id=Crafter-Reward-v1", None),
    ],
)
def test_a_hint_is_the_key_that_was_meant_or_none(word, meant):
    with pytest.raises(apexq.InputError) as error:
        resolved(word)
    assert re.findall(r"did you mean (.*)\?", str(error.value)) == ([meant] if meant else [])


def test_config_prints_what_is_meant_for_another_machine(capsys):
    cli(["config", "pong", "actors.count=6400"], standalone_mode=False)
    printed, note = capsys.readouterr()
    assert "count: 6400" in printed and "envs: auto" in printed and "6400 CPU cores" in note


class Driver:
    """CUDA's, for a card with 24 GB, of which 5 are in use."""

    def __init__(self, version, capability):
        answers = {"cuDriverGetVersion": lambda: version, "cuDeviceTotalMem_v2": lambda _: 24 * 10**9}
        answers |= {"cuDeviceGetAttribute": lambda which, _: capability[which - 75]}
        self.answers = answers | {"cuMemGetInfo_v2": lambda _: 19 * 10**9}

    def __getattr__(self, name):
        def call(first, *rest):
            if name in self.answers:
                first._obj.value = self.answers[name](*rest)
            return 0

        return call


@pytest.mark.parametrize(
    ("build", "version", "capability", "remedy"),
    [
        ("13.0", 13000, (9, 0), None),
        ("12.6", 12020, (6, 1), None),
        ("13.0", 13000, (7, 0), "no kernels .*sm_70.*cu126"),
        ("13.0", 12040, (8, 6), "driver has 12.*cu126"),
        ("12.6", 13000, (12, 0), "no kernels .*cu130"),
        (None, 13000, (8, 6), "without CUDA.*cu130"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_passed_over_with_the_remedy(build, version, capability, remedy):
    free, _, problem = gpu.ask(Driver(version, capability), build)
    assert (free, problem) == (19 * 10**9, "") if remedy is None else not free and re.search(remedy, problem)


def test_a_gpu_is_planned_from_what_is_free_with_room_for_each_process():
    assert resolved("", Machine(16, 64 * 10**9, 23 * 10**9), "apex").learner.decode == "arrival"
    small = resolved("network.torso=nature", Machine(16, 64 * 10**9, 7 * 10**9))
    assert small.actors.device == "cpu" and small.replay.capacity * 7056 * 1.15 < 5.5e9
    with pytest.raises(apexq.InputError, match="GPU memory"):
        resolved("actors.device=cuda actors.count=12", Machine(16, 64 * 10**9, 7 * 10**9))
