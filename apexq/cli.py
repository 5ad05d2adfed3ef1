"""The `apexq` command."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import click

from apexq import api
from apexq.console import Outlet, warn
from apexq_core import __version__
from apexq_core.errors import InputError, RunError

_preset = click.option(
    "--preset",
    default="fast",
    metavar="NAME",
    help="fast (the default), apex, dqn, rainbow, r2d2, btr, ppo or trpo.",
)
_file = click.option("--config", metavar="FILE", help="A YAML file of settings, on top of the preset.")
_address = click.option(
    "--address", metavar="RAY", help="Join this Ray cluster (HOST:PORT or auto); by default, start one."
)
_redis = click.option("--redis-url", metavar="URL", help="Ask this Redis. Default: $APEXQ_REDIS_URL.")
_checkpoint = click.option(
    "--checkpoint",
    default="best",
    show_default=True,
    metavar="best|latest|FRAMES",
    help="FRAMES names a policy that checkpoint.policy_every_frames has kept.",
)
_trust = click.option("--trust", is_flag=True, help="Allow the code that RUN names, from now on.")
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_words = click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """Train Atari agents the Ape-X way. Try: apexq train pong stop.score=18"""


@cli.command()
@click.argument("game")
@_preset
@_file
@click.option("--out", metavar="RUN", help="The new run folder. Default: runs/GAME-DATE-TIME.")
@click.option("--resume", is_flag=True, help="If RUN or its copy holds this run already, go on with it.")
@_address
@_words
def train(game: str, words: Sequence[str], **options: Any) -> None:
    """Train an agent on GAME. `apexq config` lists the keys."""
    if "=" in game:
        key = game.partition("=")[0]  # its value may be a password
        raise InputError(f"name the game before {key}, as in: apexq train pong {key}=...")
    api.train(game, _overrides(words), **options)


@cli.command()
@click.argument("run")
@click.option("--out", metavar="FOLDER", help="Where to fetch a copy to. Default for a URL: runs/NAME.")
@click.option("--undo", is_flag=True, help="First return to before the last change of settings.")
@_trust
@_address
@_words
def resume(run: str, words: Sequence[str], **options: Any) -> None:
    """Go on training RUN, a run folder or the URL of a copy, from its newest checkpoint."""
    api.resume(run, _overrides(words), **options)


@cli.command()
@_preset
@_file
@click.argument("words", nargs=-1, metavar="[GAME] [KEY=VALUE]...")
def config(words: Sequence[str], preset: str, config: str | None) -> None:
    """Print the settings that `train` would use on this machine."""
    from apexq.settings.values import to_yaml

    game, words = (words[0], words[1:]) if words and "=" not in words[0] else (None, words)
    found, fits = api.resolved(game, _overrides(words), preset, config)
    click.echo(
        to_yaml(found.config, () if fits else found.auto), nl=False
    )  # another machine sizes those itself


@cli.command("eval")
@click.argument("run")
@click.option("--episodes", type=int, default=30, show_default=True, help="Episodes to play.")
@click.option(
    "--keep/--no-keep", default=True, show_default=True, help="Keep the result in RUN, for reports."
)
@_checkpoint
@_trust
@_json
@_words
def evaluate(run: str, as_json: bool, words: Sequence[str], **options: Any) -> None:
    """Play fresh episodes with the policy of the run folder RUN."""
    result = api.evaluate(run, _overrides(words), **options)
    if as_json:
        click.echo(json.dumps(result))
        return
    scores, normalized, interval = result["scores"], result["human_normalized"], result["interval"]
    spread = "95% interval {:,.2f} to {:,.2f}; ".format(*interval) if interval else ""
    click.echo(
        f"{result['game']}: mean {result['mean']:,.2f} over {len(scores)} episodes "
        f"({spread}episodes from {min(scores):,.0f} to {max(scores):,.0f})"
        + ("" if normalized is None else f", {normalized:.0%} human-normalised")
    )
    protocol = result["protocol"].pop("name") + ": "
    protocol += ", ".join(f"{name} {value}" for name, value in result["protocol"].items())
    click.echo(f"{result['checkpoint']} checkpoint, update {result['updates']:,}; {protocol}")
    if value := result["value"]:
        click.echo("Predicted value {predicted:,.3f}; Monte-Carlo return {monte_carlo:,.3f}".format(**value))


@cli.command()
@click.argument("run")
@click.option("--out", required=True, metavar="FILE", help="An .mp4 or a .gif.")
@click.option("--seconds", type=float, help="The most to film. Default: a whole game, or 20 s of a GIF.")
@_checkpoint
@_trust
@_words
def video(run: str, out: str, words: Sequence[str], **options: Any) -> None:
    """Film a game of RUN's policy, with its action values."""
    result = api.video(run, out, _overrides(words), **options)
    click.echo(f"Wrote {out}: {result['seconds']:,.0f} s, score {result['score']:,.6g}")


@cli.command()
@click.argument("run")
@click.option("--out", required=True, metavar="FILE.onnx", help="The file to write.")
@_checkpoint
@_trust
def export(run: str, out: str, **options: Any) -> None:
    """Write RUN's policy as an ONNX model."""
    api.export(run, out, **options)
    click.echo(f"Wrote {out}")


@cli.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--out", metavar="FILE", help="An .html page or a .csv table.")
@click.option("--figures", metavar="FOLDER", help="For each figure as a file, and its curves as CSV.")
@click.option("--format", type=click.Choice(["svg", "pdf"]), help="Of those files.  [default: svg]")
@click.option("--by", multiple=True, metavar="KEY,...", help="Group by keys, preset, version, folder or run.")
@click.option("--published", multiple=True, metavar="AGENT,...", help="Whose curves to draw too; all; none.")
def report(
    runs: Sequence[str],
    out: str | None,
    figures: str | None,
    format: str | None,
    by: Sequence[str],
    published: Sequence[str],
) -> None:
    """Compare runs. A RUN may also be a folder of runs, and may be live."""
    if figures is None and (out is None or format):
        raise InputError(
            "--format needs --figures FOLDER" if format else "give --out FILE or --figures FOLDER"
        )
    api.report(runs, out, figures=figures, format=format or "svg", by=by, published=published or None)
    click.echo(f"Wrote {' and '.join(each for each in (out, figures) if each is not None)}")


@cli.command()
@click.option("--out", required=True, metavar="FOLDER", help="For the runs, report.html and results.csv.")
@click.option("--seeds", metavar="0,1,2", help="The seeds to run, as a list or a range such as 0-4.")
@click.option(
    "--vary", multiple=True, metavar="KEY=A,B", help="Values to try; KEY may be preset. Repeatable."
)
@click.option("--at-once", type=click.IntRange(1), metavar="N", help="Default: as many runs as fit.")
@click.option(
    "--spread/--no-spread",
    default=None,
    help="Place whole runs on the cluster's GPUs. Default: if it has any but one on this node.",
)
@click.option(
    "--shard", default="0/1", metavar="I/N", help="Take every Nth run from the Ith; I counts from 0."
)
@click.option("--dry-run", is_flag=True, help="Check and list the runs, and start none.")
@_preset
@_file
@_address
@click.argument("words", nargs=-1, required=True, metavar="GAME... [KEY=VALUE]...")
def sweep(words: Sequence[str], seeds: str | None, vary: Sequence[str], shard: str, **options: Any) -> None:
    """Train games × seeds × settings. GAME may be atari57. Run it again to go on."""
    from apexq.experiments.grid import parse_seeds, parse_shard, parse_varied

    games = [game for word in words if "=" not in word for game in word.split(",") if game]
    overrides = _overrides([word for word in words if "=" in word])
    options |= {"seeds": parse_seeds(seeds), "vary": parse_varied(vary), "shard": parse_shard(shard)}
    runs = api.sweep(games, overrides, **options)
    if failed := [each["run"] for each in runs if each["status"] == "failed"]:
        _fail(f"{len(failed)} of {len(runs)} runs failed; the same command tries them again", 1)


@cli.command()
@click.argument("run")
@_redis
@_json
@click.argument("words", nargs=-1, metavar="")
def status(run: str, redis_url: str | None, as_json: bool, words: Sequence[str]) -> None:
    """Show where RUN stands: a run or a sweep, by its folder or URL; or, in Redis, a run's name."""
    now = api.status(run, redis_url=_redis_url(redis_url, words))
    if as_json:
        click.echo(json.dumps(now))
        return
    if "sweep" in now:
        from apexq.experiments.progress import describe

        click.echo(describe(now))
        return
    best, ending = now["best_evaluation"], now.get("stopped_by") or now.get("error", "").partition("\n")[0]
    rows = {"run": now["run"], "status": now["status"] + (ending and f" ({ending})")} | now["shown"]
    rows |= {"best score": f"{best['mean']:,.1f}" if best else "-"}
    rows |= {name: now[name] for name in ("dashboard", "curves") if name in now}
    for name, value in rows.items():
        click.echo(f"{name:<12}{value}")


@cli.command()
@click.argument("run")
@click.argument("actors", type=int)
@_redis
@click.argument("words", nargs=-1, metavar="")
def scale(run: str, actors: int, redis_url: str | None, words: Sequence[str]) -> None:
    """Change the number of actors of the live run RUN."""
    now = api.scale(run, actors, redis_url=_redis_url(redis_url, words))
    rest = "; the rest join as soon as Ray has room for them" if now["actors"] < actors else ""
    click.echo(f"{now['actors']} of {actors} actors are playing{rest}.")
    if now["advice"]:
        click.echo(now["advice"])


@cli.command()
@click.option("--address", metavar="RAY", help="Check every node of this Ray cluster (HOST:PORT or auto).")
@_redis
@_json
@click.argument("words", nargs=-1, metavar="")
def doctor(address: str | None, redis_url: str | None, as_json: bool, words: Sequence[str]) -> None:
    """Show each node's versions and resources, and whether Redis and the GPU answer."""
    from apexq.monitoring.doctor import describe, examine

    findings = examine(address, _redis_url(redis_url, words))
    click.echo(json.dumps(findings) if as_json else describe(findings))
    sys.exit(1 if findings["problems"] else 0)


def _redis_url(option: str | None, words: Sequence[str]) -> str | None:
    """It may also be given as `train` takes it."""
    for word in words:
        key, _, option = word.partition("=")
        if key != "redis_url":
            raise InputError("the only setting that this command takes is redis_url=URL")
    return option


def _overrides(words: Sequence[str]) -> dict[str, Any]:
    from apexq.settings.values import from_arguments

    return from_arguments(words)


def main() -> None:
    sys.stderr = Outlet(sys.stderr)  # click writes there after a Ctrl-C
    try:
        cli(prog_name="apexq", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        _fail(error.format_message(), 2)
    except InputError as error:
        _fail(str(error), 2)
    except RunError as error:
        _fail(f"the run failed: {error}", 1)
    except PermissionError as error:
        _fail(f"{error.filename}: {error.strerror}", 2)
    except click.Abort:
        sys.exit(130)


def _fail(message: str, code: int) -> None:
    warn(message)
    sys.exit(code)
