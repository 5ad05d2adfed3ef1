"""The order of a sweep's groups, by their scores where the report compares them."""

from collections.abc import Sequence
from statistics import fmean

from apexq.experiments.groups import Group
from apexq.monitoring.terminal import columns


def ranking(groups: Sequence[Group]) -> str:
    """Scores of different games do not add up, so a group's place is its mean rank over the games that
    all groups have a score in."""
    scores = {
        group.label: {
            game: [run.figures["compared_score"] for run in runs] for game, runs in group.counted().items()
        }
        for group in groups
    }
    left_out = [
        f"Not ranked: {group.label}, as {group.runs[0].figures['left_out']}"
        for group in groups
        if not scores[group.label]
    ]
    return "\n".join([ranked({label: games for label, games in scores.items() if games}), *left_out]).strip()


def ranked(scores: dict[str, dict[str, list[float]]]) -> str:
    """From each group's scores, by game."""
    games = sorted(set.intersection(*map(set, scores.values()))) if scores else []
    if not games:
        return ""
    means = {label: [fmean(each[game]) for game in games] for label, each in scores.items()}

    def rank(label: str) -> float:
        """A tie counts as half a defeat."""
        pairs = (pair for other in means.values() for pair in zip(means[label], other, strict=True))
        return 0.5 + sum((ours < theirs) + (ours == theirs) / 2 for ours, theirs in pairs) / len(games)

    shown = games if len(games) <= 3 else []
    rows = [
        [
            label,
            f"{rank(label):.2f}",
            str(sum(len(scores[label][game]) for game in games)),
            *(f"{mean:,.1f}" for mean in means[label][: len(shown)]),
        ]
        for label in sorted(means, key=rank)
    ]
    return columns(["group", "mean rank", "runs", *shown], *rows)
