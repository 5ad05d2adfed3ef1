"""python -m benchmarks PART [KEY=VALUE ...]: each result is printed, and added to OUT/results.jsonl."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import click

from apexq.settings.machine import this_machine
from apexq.settings.values import from_arguments
from benchmarks import ablations, emulator, gpu_check, own_tasks, peers, reliability, runs, yardstick
from benchmarks.results import Results, alone

NATURE = ["--preset", "apex", "learner.optimizer=adam", "learner.optimizer_eps=1e-5"]
SMALL_REPLAY = ["replay.capacity=50_000", f"replay.warmup={peers.WARMUP}"]
START_SECONDS = 22  # until a run trains at its steady rate, on a slow machine

_words = click.argument("words", nargs=-1)
_seeds = click.option("--seed", "seeds", type=int, multiple=True, default=(0, 1, 2), show_default=True)
_games = click.option(
    "--game", "games", multiple=True, default=("breakout", "space_invaders", "seaquest", "qbert")
)


@click.group()
@click.option("--out", type=Path, default="runs/benchmarks", show_default=True)
@click.pass_context
def cli(context: click.Context, out: Path) -> None:
    """apexq's benchmarks. KEY=VALUE words go to `apexq train`. Use a quiet machine."""
    context.obj = Results(out)


@cli.command()
@click.option("--game", default="pong", show_default=True)
@click.option(
    "--seed", "seeds", type=int, multiple=True, default=(101, 102, 103, 104, 105), show_default=True
)
@click.option("--minutes", default=10.0, show_default=True, help="Give up after this long.")
@click.option("--recheck/--no-recheck", default=True, help="Play 30 more games with `apexq eval`.")
@_words
@click.pass_obj
def pong(
    results: Results, game: str, seeds: Sequence[int], minutes: float, recheck: bool, words: Sequence[str]
) -> None:
    """Seconds from the command until it ends with a confirmed 18."""
    for seed in seeds:
        stop = [f"seed={seed}", "stop.score=18", f"stop.minutes={minutes}", *words]
        results.add(
            "pong",
            game=game,
            seed=seed,
            words=words,
            **runs.score(game, results.new_run("pong"), stop, recheck),
        )


@cli.command("peer-frames")
@_games
@click.option("--minutes", default=15.0, show_default=True)
@click.pass_obj
def peer_frames(results: Results, games: Sequence[str], minutes: float) -> None:
    """The frames that Stable-Baselines3's DQN plays in a given time, from its rates over 15 s."""
    for game in games:
        results.add("peer_frames", game=game, frames=alone(peers.sb3_zoo_frames, game, minutes))


@cli.command("peer-score")
@click.argument("game")
@click.argument("frames", type=int)
@click.pass_obj
def peer_score(results: Results, game: str, frames: int) -> None:
    """Its score after that many frames. This needs no quiet machine."""
    results.add("score", library="sb3", game=game, **peers.sb3_zoo_score(game, frames=frames))


@cli.command()
@_games
@click.option("--minutes", default=15.0, show_default=True)
@click.option("--peer/--no-peer", default=True, help="Run Stable-Baselines3's DQN for as long.")
@click.option("--recheck/--no-recheck", default=True, help="Play 30 more games with `apexq eval`.")
@_words
@click.pass_obj
def games(
    results: Results, games: Sequence[str], minutes: float, peer: bool, recheck: bool, words: Sequence[str]
) -> None:
    """The score after a fixed time."""
    for game in games:
        ours = runs.score(game, results.new_run("game"), [f"stop.minutes={minutes}", *words], recheck)
        results.add("score", library="apexq", game=game, minutes=minutes, words=words, **ours)
        if peer:
            results.add(
                "score",
                library="sb3",
                game=game,
                minutes=minutes,
                **alone(peers.sb3_zoo_score, game, minutes),
            )


@cli.command()
@click.argument("preset")
@click.argument("game")
@click.argument("frames", type=int)
@_words
@click.pass_obj
def learning(results: Results, preset: str, game: str, frames: int, words: Sequence[str]) -> None:
    """A preset's curve and last score, on one core. The scores need no quiet machine."""
    work = ["--preset", preset, *runs.ONE_CORE, f"stop.frames={frames}", "eval.time_share=0.03"]
    run = results.new_run(preset)
    played = runs.score(game, run, [*work, "eval.max_episode_frames=20_000", *words])
    results.add(
        "learning", preset=preset, game=game, words=words, **played, training=runs.training_curve(run)
    )


@cli.command("yardstick")
@click.option("--agent", help="The name to record it under. Without one, only the table is printed.")
@click.option("--preset", default="fast", show_default=True)
@click.option("--game", "games", multiple=True, default=yardstick.GAMES)
@click.option("--seed", "seeds", type=int, multiple=True, default=(0,), show_default=True)
@click.option("--frames", default=4_000_000, show_default=True)
@click.option("--every", default=1_000_000, show_default=True, help="Frames between evaluations.")
@click.option("--table", type=Path, default=yardstick.DATA / "yardstick.csv", show_default=True)
@_words
@click.pass_obj
def measure_strength(
    results: Results,
    agent: str | None,
    preset: str,
    games: Sequence[str],
    seeds: Sequence[int],
    frames: int,
    every: int,
    table: Path,
    words: Sequence[str],
) -> None:
    """Human-normalised scores on Atari-10, on one core. Run it again to go on; it skips what TABLE has."""
    changes = from_arguments(words) | {"stop.frames": frames, "eval.every_frames": every}
    for seed, game in product(seeds, games if agent else ()):
        done = {(row["agent"], row["game"], int(row["seed"]), row["frames"]) for row in yardstick.read(table)}
        if (agent, game, seed, frames) not in done:
            run = results.out / "yardstick" / f"{agent},{game},seed={seed}"
            rows = yardstick.measure(run, game, preset, changes | {"seed": seed})
            yardstick.record(table, [{"agent": agent} | row for row in rows])
            results.add("yardstick", agent=agent, **rows[-1])
    click.echo(yardstick.table(yardstick.read(table)))


@cli.command("own-tasks")
@click.option("--game", "games", multiple=True, default=list(own_tasks.GOALS), show_default=True)
@_seeds
@_words
@click.pass_obj
def solve(results: Results, games: Sequence[str], seeds: Sequence[int], words: Sequence[str]) -> None:
    """Small public tasks under the default settings."""
    for seed, game in product(seeds, games):
        solved = own_tasks.solve(game, results.new_run("own"), [f"seed={seed}", *words])
        results.add("own_task", game=game, seed=seed, words=words, **solved)


@cli.command()
@click.option("--frames", default=50_000, show_default=True)
@click.option("--peer-frames", default=200_000, show_default=True)
@_seeds
@click.pass_obj
def minatar(results: Results, frames: int, peer_frames: int, seeds: Sequence[int]) -> None:
    """MinAtar's Breakout against processor time on one core, beside Stable-Baselines3's DQN."""
    for seed in seeds:
        ours = own_tasks.minatar(results.new_run("minatar"), seed, frames, 5000)
        results.add("minatar", seed=seed, apexq=ours, sb3=alone(peers.sb3_minatar, seed, peer_frames, 10_000))


@cli.command()
@click.option("--game", default="riverraid", show_default=True)
@click.option("--updates", default=5, show_default=True)
@_words
@click.pass_obj
def sequences(results: Results, game: str, updates: int, words: Sequence[str]) -> None:
    """The r2d2 preset's updates a second against its network's limit, and its bytes a transition."""
    from benchmarks.sequences import update_share

    results.add("sequences", game=game, words=words, **update_share(game, from_arguments(words), updates))


@cli.command("ablations")
@click.option("--switch", "switches", multiple=True, default=list(ablations.SWITCHES))
@click.option("--game", "games", multiple=True, default=ablations.GAMES, show_default=True)
@click.option("--frames", default=600_000, show_default=True)
@_words
@click.pass_obj
def ablate(
    results: Results, switches: Sequence[str], games: Sequence[str], frames: int, words: Sequence[str]
) -> None:
    """The default preset's scores with one switch changed."""
    for switch in switches:
        for game in games:
            run, changes = results.new_run(switch), [*ablations.SWITCHES[switch], *words]
            played = ablations.score(game, run, frames, changes)
            results.add("ablation", switch=switch, game=game, frames=frames, words=words, **played)
            shutil.rmtree(run)


@cli.command()
@click.option("--seconds", default=10.0, show_default=True, help="Of training, for each figure.")
@click.option("--repeats", default=3, show_default=True)
@click.option("--only", metavar="PEER:BATCH", help="One row, such as sb3:32.")
@_words
@click.pass_obj
def throughput(
    results: Results, seconds: float, repeats: int, only: str | None, words: Sequence[str]
) -> None:
    """Env steps a second while training on the CPU, in turn with RLlib and Stable-Baselines3."""
    rivals = {
        "rllib": (NATURE, peers.rllib_env_steps_per_second),
        "sb3": (["--preset", "dqn"], peers.sb3_env_steps_per_second),
    }
    for name, (preset, peer) in rivals.items():
        for batch_size, ratio in ((32, 8), (512, 1.28)):
            if only not in (None, f"{name}:{batch_size}"):
                continue
            work = [*preset, *SMALL_REPLAY, f"learner.batch_size={batch_size}", f"replay.ratio={ratio}"]
            work += ["learner.device=cpu", *words]
            theirs = partial(peer, batch_size, ratio)
            figures = _in_turn(results, work, ratio, name, theirs, seconds, repeats)
            results.add("throughput", batch_size=batch_size, ratio=ratio, words=words, **figures)


@cli.command()
@click.option("--seconds", default=25.0, show_default=True, help="Of training, for each figure.")
@click.option("--repeats", default=3, show_default=True)
@_words
@click.pass_obj
def ppo(results: Results, seconds: float, repeats: int, words: Sequence[str]) -> None:
    """PPO's env steps a second on the CPU, in turn with Stable-Baselines3's."""
    work = ["--preset", "ppo", "learner.device=cpu", *words]
    figures = _in_turn(results, work, 4, "sb3", peers.sb3_ppo_env_steps_per_second, seconds, repeats)
    results.add("ppo", words=words, **figures)


def _in_turn(
    results: Results,
    work: Sequence[str],
    ratio: float,
    name: str,
    peer: Callable[[float], float],
    seconds: float,
    repeats: int,
) -> runs.Result:
    """Our env steps a second and the peer's. `ratio` is the samples trained for each env step."""
    ours, busy, theirs = [], [], []
    for _ in range(repeats):
        rates = runs.throughput(results.new_run(name), seconds + START_SECONDS, work)
        # Paced actors move in bursts, so the samples give the finer count of env steps.
        ours.append(rates["samples_per_second"] / ratio)
        busy.append(rates["cores_busy"])
        theirs.append(alone(peer, seconds))
    return {"apexq": ours, name: theirs, "speedup": median(ours) / median(theirs), "cores_busy": median(busy)}


@cli.command()
@click.pass_obj
def parts(results: Results) -> None:
    """The actor and the replay server, each on one core."""
    from benchmarks import replay

    results.add("actor_share", **{game: emulator.actor_share(game) for game in ("pong", "seaquest")})
    sizes = {game: replay.bytes_per_transition(game) for game in replay.TEN_GAMES}
    results.add("bytes_per_transition", mean=sum(sizes.values()) / len(sizes), **sizes)
    for capacity in (100_000, 2_000_000, 3_000_000):
        results.add("replay_server", capacity=capacity, **alone(replay.server_rate, capacity))


@cli.command()
@click.pass_obj
def delivery(results: Results) -> None:
    """Samples a second from the replay to the network's input, on one core."""
    from benchmarks import replay

    for batch_size in (64, 512):
        results.add("delivery", batch_size=batch_size, apexq=alone(replay.delivery_rate, batch_size))


@cli.command()
@click.option("--seconds", default=32.0, show_default=True, help="For each run, start-up included.")
@click.option("--device", default="cuda", show_default=True, help="cpu rehearses it.")
@click.option("--peer/--no-peer", default=True, help="Also time Stable-Baselines3's update.")
@_words
@click.pass_obj
def learner(results: Results, seconds: float, device: str, peer: bool, words: Sequence[str]) -> None:
    """Samples a second, Nature dueling at batch 512, unpaced behind the replay server and live actors."""
    work = [*NATURE, "replay.warmup=10_000", "replay.capacity=500_000", f"learner.device={device}"]
    work += ["actors.device=cpu", f"actors.count={max(1, this_machine().cores // 2)}", *words]
    for graph in (True, False):
        rates = runs.throughput(results.new_run("learner"), seconds, [*work, f"learner.cuda_graph={graph}"])
        results.add("learner", cuda_graph=graph, words=words, **rates)
    if peer:
        results.add(
            "learner", library="sb3", samples_per_second=alone(peers.sb3_samples_per_second, 512, device)
        )


@cli.command()
@click.option("--seconds", default=40.0, show_default=True, help="Start-up included.")
@click.option("--emulator/--no-emulator", "with_emulator", default=True, help="Also time the emulator alone.")
@_words
@click.pass_obj
def system(results: Results, seconds: float, with_emulator: bool, words: Sequence[str]) -> None:
    """Frames a second of the default preset, and of the emulator alone on every core."""
    if with_emulator:
        results.add("emulator", frames_per_second=emulator.frames_per_second(this_machine().cores))
    results.add("system", words=words, **runs.throughput(results.new_run("system"), seconds, words))


@cli.command()
@click.option("--run", type=Path, help="Also time the commands that take a run folder.")
@click.pass_obj
def commands(results: Results, run: Path | None) -> None:
    """Seconds that the short commands take."""
    for words in (["--help"], ["config", "pong"], *([["status", str(run)]] if run else [])):
        results.add("command", words=words, seconds=median(runs.command(*words)[0] for _ in range(5)))
    if run is None:
        return
    for words in (
        ["export", "policy.onnx"],
        ["video", "game.mp4"],
        ["video", "game.gif"],
        ["report", "run.html"],
    ):
        seconds, output = runs.command(words[0], run, "--out", results.out / words[1])
        results.add("command", words=words, seconds=seconds, output=output.strip())
    for episodes in (1, 30):
        seconds, _ = runs.command("eval", str(run), "--episodes", str(episodes))
        results.add("eval", episodes=episodes, command=seconds, python=runs.evaluation_seconds(run, episodes))


@cli.command()
@click.option("--seconds", default=40.0, show_default=True, help="Of each resumed run, start-up included.")
@click.pass_obj
def checkpoints(results: Results, seconds: float) -> None:
    """Saving and restoring a full replay; then the default preset's rate on it, at two capacities."""
    from benchmarks.checkpoints import resumed_rates, save_and_restore

    for preset, capacity in (("apex", 2_000_000), ("fast", 300_000), ("fast", 3_000_000)):
        run = results.new_run("checkpoints")
        results.add(
            "checkpoint", preset=preset, capacity=capacity, **alone(save_and_restore, run, preset, capacity)
        )
        if preset == "fast":
            results.add("resumed", capacity=capacity, **resumed_rates(run, seconds))
        shutil.rmtree(run)


@cli.command()
@click.option("--lines", default=5760, show_default=True, help="Of metrics in each run: 8 hours' worth.")
@click.pass_obj
def report(results: Results, lines: int) -> None:
    """Seconds for a report of 57 games × 5 seeds of 200M frames."""
    from benchmarks.reports import report_seconds

    folder = results.new_run("report")
    results.add("report", lines=lines, **report_seconds(folder, lines))
    shutil.rmtree(folder)


@cli.command()
@click.option("--minutes", default=30.0, show_default=True)
@click.option("--kills", default=50, show_default=True)
@_words
@click.pass_obj
def chaos(results: Results, minutes: float, kills: int, words: Sequence[str]) -> None:
    """Pong while roles and the driver are killed at random."""
    results.add("chaos", words=words, **reliability.chaos(results.new_run("chaos"), minutes, kills, words))


@cli.command()
@click.option("--capacity", default=50_000, show_default=True)
@click.option("--turnovers", default=10, show_default=True)
@_words
@click.pass_obj
def soak(results: Results, capacity: int, turnovers: int, words: Sequence[str]) -> None:
    """Memory and rate while the replay turns over."""
    results.add("soak", words=words, **reliability.soak(results.new_run("soak"), capacity, turnovers, words))


@cli.command("fan-in")
@click.option("--actors", "counts", type=int, multiple=True, default=(8, 64, 360), show_default=True)
@click.option("--seconds", default=12.0, show_default=True)
@click.pass_obj
def many_actors(results: Results, counts: Sequence[int], seconds: float) -> None:
    """The replay server and the driver under many actors' chunks."""
    from benchmarks import fan_in, replay

    for count in counts:
        results.add(
            "fan_in", actors=count, **alone(fan_in.inserts, results.new_run("fan-in"), count, seconds)
        )
    results.add("decode", transitions_per_second=alone(replay.decode_rate))


@cli.command()
@click.pass_obj
def broadcast(results: Results) -> None:
    """What a version of the weights costs the learner, a node and an actor."""
    from benchmarks import fan_in

    for preset in ("fast", "apex"):
        results.add("broadcast", preset=preset, **alone(fan_in.broadcast, preset))


@cli.command("gpu-check")
@click.option("--seconds", default=520.0, show_default=True, help="For all steps together.")
@click.pass_obj
def check_gpu(results: Results, seconds: float) -> None:
    """The GPU tests and the main GPU figures. Without a GPU it is a rehearsal, and says so."""
    machine = this_machine()
    results.add("machine", rehearsal=not machine.gpu_bytes, **asdict(machine))
    if not gpu_check.check(results, machine.device, seconds):
        raise SystemExit(1)


@cli.command("all")
@click.pass_context
def everything(context: click.Context) -> None:
    """Every speed table that this machine can fill: about 3 hours on two cores; half an hour with a GPU."""
    if this_machine().gpu_bytes:
        context.invoke(learner)
        context.invoke(system)
        context.invoke(pong)
        context.invoke(pong, seeds=(101,), minutes=8, words=("--preset", "apex"))
        context.invoke(games, games=("ALE/Breakout-v5", "ALE/Phoenix-v5"), minutes=8, peer=False)
    else:
        for part in (
            commands,
            parts,
            delivery,
            checkpoints,
            many_actors,
            broadcast,
            throughput,
            ppo,
            pong,
            games,
        ):
            context.invoke(part)
        context.invoke(pong, game="ALE/Pong-v5")


@cli.command()
@click.argument("picture", type=Path)
@click.option(
    "--of", "part", type=click.Choice(["pong", "learning", "yardstick"]), default="pong", show_default=True
)
@click.option("--agent", "agents", multiple=True, help="Of the yardstick's, only these.")
@click.pass_obj
def curves(results: Results, picture: Path, part: str, agents: Sequence[str]) -> None:
    """Draw that part's runs in OUT/results.jsonl, or the yardstick's table."""
    from apexq.experiments.published import iqm_figure
    from benchmarks import pictures

    if part == "yardstick":
        rows = yardstick.read(yardstick.DATA / "yardstick.csv")
        iqm_figure([row for row in rows if not agents or row["agent"] in agents]).savefig(picture, dpi=110)
        return
    draw = pictures.pong if part == "pong" else pictures.learning
    draw(results.of(part)).savefig(picture, dpi=110)


if __name__ == "__main__":
    cli()
