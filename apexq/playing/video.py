"""`apexq video`: a game as people see it, beside the values that the agent gives its actions."""

import math
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import gymnasium
import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from actors.evaluator import Step
from apexq.playing.agent import Agent
from apexq.playing.evaluation import play
from apexq_core.errors import InputError, RunError
from apexq_core.task import ILLEGAL, Task

HEIGHT, PANEL_WIDTH, ROW_HEIGHT = 420, 272, 20
MAX_ROWS = 18
GIF_SECONDS = 20
BACKGROUND, TEXT, BAR, CHOSEN = "#14181f", "#e6e9ef", "#56627a", "#f2b134"
_GIF = ["-filter_complex", "split[a][b];[a]palettegen=max_colors=128[p];[b][p]paletteuse=dither=none"]


def film(agent: Agent, path: Path, seconds: float | None) -> dict[str, Any]:
    """The game is the first that `apexq eval --episodes 1` would play."""
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Gymnasium's own tasks draw with pygame
        os.environ.setdefault(name, "dummy")
    try:
        with closing(agent.task):
            return _film(agent, path, seconds)
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"{agent.config.env.id} cannot draw itself: {error}") from None


def _film(agent: Agent, path: Path, seconds: float | None) -> dict[str, Any]:
    config, spec, gif = agent.config, agent.task.spec, path.suffix == ".gif"
    game = agent.task.film(config.eval.max_episode_frames)
    game.reset(np.zeros(1, np.int32))
    rate = game.steps_per_second
    limit = rate * (seconds or (GIF_SECONDS if gif else math.inf))
    panel, count, score = _Panel(spec.action_names, config.method.output == "log_probs"), 0, 0.0
    height, width, _ = game.picture().shape
    screen = (2 * max(1, round(HEIGHT * min(width / height, 4) / 2)), HEIGHT)
    codec = {"codec": "gif", "pix_fmt_out": "pal8", "output_params": _GIF, "quality": None} if gif else {}
    size = (screen[0] + PANEL_WIDTH, HEIGHT)
    writer = imageio_ffmpeg.write_frames(
        path, size, fps=rate, macro_block_size=2, ffmpeg_log_level="error", **codec
    )
    shown: list[np.ndarray] = []  # the screen on which the agent has chosen

    def send(actions: np.ndarray) -> None:
        shown[:] = [game.picture()]
        game.send(actions)

    def draw(step: Step) -> None:
        nonlocal count, score
        picture = Image.new("RGB", size, BACKGROUND)
        picture.paste(Image.fromarray(shown[0]).resize(screen, Image.Resampling.NEAREST))
        panel.draw(picture, screen[0], step, score)
        writer.send(picture.tobytes())
        count, score = count + 1, score + step.after.reward.item()

    watched = SimpleNamespace(reset=game.reset, send=send, recv=game.recv)
    task = cast(Task, SimpleNamespace(spec=spec, make=lambda *_: watched, reusable=True, close=lambda: None))
    one_game = config.model_copy(update={"eval": config.eval.model_copy(update={"episodes": 1})})
    with closing(writer):
        writer.send(None)
        play(replace(agent, config=one_game, task=task), draw, go_on=lambda: count < limit)
    if not path.exists() or not path.stat().st_size:
        raise RunError("ffmpeg wrote no video")
    return {"score": score, "env_steps": count, "seconds": count / rate}


class _Panel:
    """A bar is an action's value above the state's lowest, on a scale that follows the recent gaps."""

    def __init__(self, names: tuple[str, ...], log_probs: bool) -> None:
        self._log_probs = log_probs
        self._names, self._font, self._scale = names, ImageFont.load_default(13), 1e-6
        self._glyphs: dict[str, Image.Image] = {}

    def draw(self, picture: Image.Image, left: int, step: Step, score: float) -> None:
        q, right, pen = (
            np.exp(step.q) if self._log_probs else step.q,
            picture.width - 10,
            ImageDraw.Draw(picture),
        )
        legal = np.flatnonzero(step.q > ILLEGAL / 2)
        self._scale = max(0.99 * self._scale, float(np.ptp(q[legal])), 1e-6)
        self._write(picture, ["Score ", *f"{score:,.6g}"], left + 10, 8, TEXT)
        self._write(picture, ["Probabilities" if self._log_probs else "Action values"], right - 84, 8, TEXT)
        for row, action in enumerate(np.sort(legal[np.argsort(-q[legal])[:MAX_ROWS]])):
            top, colour = 40 + row * ROW_HEIGHT, CHOSEN if action == step.action else TEXT
            length = 80 * (q[action] - q[legal].min()) / self._scale
            pen.rectangle(
                (left + 128, top + 3, left + 129 + length, top + 14), BAR if colour == TEXT else CHOSEN
            )
            self._write(picture, [self._names[action][:14]], left + 10, top, colour)
            self._write(
                picture,
                [*format(q[action], ".3f" if abs(q[action]) < 100 else ".4g")],
                right - 44,
                top,
                colour,
            )

    def _write(self, picture: Image.Image, pieces: list[str], x: int, y: int, colour: str) -> None:
        """Each piece is rendered once: text would take longer than all the rest of a frame."""
        for piece in pieces:
            if piece not in self._glyphs:
                self._glyphs[piece] = Image.new("L", (math.ceil(self._font.getlength(piece)), ROW_HEIGHT))
                ImageDraw.Draw(self._glyphs[piece]).text((0, 0), piece, 255, self._font)
            picture.paste(colour, (x, y), self._glyphs[piece])
            x += self._glyphs[piece].width
