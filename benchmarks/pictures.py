"""The manual's learning curves."""

from matplotlib.figure import Figure

from benchmarks.runs import Result


def pong(results: list[Result]) -> Figure:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for each in results:
        seconds, _, scores = zip(*each["curve"], strict=True)
        axes.plot(seconds, scores, marker=".", label=f"seed {each['seed']}")
    axes.axhline(18, color="grey", linestyle=":")
    axes.set(xlabel="seconds from the command to the weights", ylabel="Pong score", xlim=0, ylim=(-22, 22))
    axes.legend(frameon=False, loc="lower right")
    return figure


def learning(results: list[Result]) -> Figure:
    """Lines are the actors' games, and dots are evaluations."""
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for each in results:
        (line,) = axes.plot(*zip(*each["training"], strict=True), label=f"{each['preset']}, {each['game']}")
        _, frames, scores = zip(*each["curve"], strict=True)
        axes.plot(frames, scores, ".", color=line.get_color(), alpha=0.5)
    axes.xaxis.set_major_formatter(lambda frames, _: f"{frames / 1e6:g}M")
    axes.set(xlabel="frames", ylabel="score", xlim=0)
    axes.legend(frameon=False, loc="upper left")
    return figure
