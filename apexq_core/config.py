"""Every setting of a run, resolved: no value here is `auto`.

The defaults are the Ape-X paper's (Horgan et al., 2018); presets hold only their differences.
"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

FRAME_SKIP = 4  # emulator frames in one env step of Atari
OWN_ENVIRONMENT = re.compile(r":|-v\d+$")  # no ROM's name looks like this


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _redis_url(url: str) -> str:
    if not re.match(r"(rediss?|unix)://.", url):
        raise ValueError("should look like redis://HOST:PORT")
    return url


def without_password(url: str) -> str:
    url = re.sub(r"(?s)://([^:/@]*):.*@", lambda match: f"://{match[1]}@" if match[1] else "://", url)
    return re.sub(r"(?<=[?&])password=[^&]*&?", "", url).rstrip("?&")


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[1] - ends[0] >= 1e-6 or max(map(abs, ends)) > 1e3 * (ends[1] - ends[0]):
        raise ValueError("should be [lowest, highest], well apart")
    return ends


_number = BeforeValidator(_not_bool)
Count = Annotated[int, Field(ge=1, lt=2**62), _number]
Natural = Annotated[int, Field(ge=0, lt=2**62), _number]
Real = Annotated[float, _number]
Positive = Annotated[float, Field(gt=0), _number]
Fraction = Annotated[float, Field(ge=0, le=1), _number]
EpisodeFrames = Annotated[int, Field(ge=FRAME_SKIP, lt=2**31), _number]
RedisUrl = Annotated[str, AfterValidator(_redis_url), PlainSerializer(without_password)]
Device = Literal["cpu", "cuda"]
Precision = Literal["mixed", "float32"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class EnvConfig(Section):
    id: str = Field(default="pong", description="An Atari game, a Gymnasium id or module:factory")
    sticky_actions: Annotated[Fraction, Field(lt=1)] = Field(
        default=0.0, description="Chance that the emulator repeats the last action, each frame"
    )
    max_noops: Annotated[Natural, Field(le=10_000)] = Field(
        default=30, description="A game starts after up to this many idle frames"
    )
    max_episode_frames: EpisodeFrames = Field(default=50_000, description="Training games are cut off here")
    life_loss_terminal: bool = Field(
        default=False, description="Returns stop at a lost life; the game goes on"
    )
    clip_rewards: bool = Field(default=True, description="Learn from rewards clipped to [-1, 1]")

    @property
    def atari(self) -> bool:
        return not OWN_ENVIRONMENT.search(self.id)

    @property
    def frame_skip(self) -> int:
        """Frames in one env step."""
        return FRAME_SKIP if self.atari else 1


class NetworkConfig(Section):
    encoder: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = Field(
        default=None, description="module:factory of your own layers, in place of those before the hidden one"
    )
    torso: Literal["nature", "impala"] = Field(
        default="nature", description="Three convolutions, or three residual stages of five each"
    )
    channels: tuple[Count, Count, Count] = Field(
        default=(32, 64, 64), description="Width of the three convolutions or stages"
    )
    hidden: Count = Field(default=512, description="Units in the hidden layer of each stream")
    dueling: bool = Field(default=True, description="Separate value and advantage streams")
    atoms: Annotated[Count, Field(ge=2, le=1001)] | None = Field(
        default=None, description="Learn a distribution over this many returns (C51); null learns the mean"
    )
    support: Annotated[tuple[Real, Real], AfterValidator(_rising)] = Field(
        default=(-10.0, 10.0), description="The lowest and the highest of those returns"
    )
    noisy: bool = Field(default=False, description="Explore by learned noise in the weights, in place of ε")
    noisy_sigma: Positive = Field(default=0.5, description="The noise's first size, σ0")
    shared_trunk: bool = Field(
        default=True, description="The policy and the value share all but the last layer"
    )
    layer_norm: bool = Field(default=False, description="Normalise the hidden layer")
    centre_input: bool = Field(
        default=False, description="Subtract the warm-up's mean input; vectors are also scaled"
    )
    input_scale: Positive = Field(default=1.0, description="Pixels are multiplied by this over 255")
    still_scale: Fraction = Field(
        default=1.0, description="Further factor on a stack's mean frame; below 1, motion stands out"
    )
    head_init_scale: Positive = Field(default=1.0, description="Factor on the output layer's first weights")


class ActorsConfig(Section):
    count: Count = Field(default=1, description="Actor processes")
    envs: Count = Field(default=8, description="Games in each actor")
    threads: Count = Field(default=1, description="Emulator threads in each actor")
    device: Device = Field(default="cpu", description="Where actors and the evaluator run the network")
    exploration: Literal["ladder", "anneal"] = Field(
        default="ladder", description="A fixed ε for each game, or one falling ε for all"
    )
    epsilon: Fraction = Field(default=0.4, description="The top of the ladder, or where annealing starts")
    ladder_exponent: Annotated[Real, Field(ge=0)] = Field(
        default=7.0, description="Game i of N has ε^(1 + exponent × i/(N-1))"
    )
    epsilon_final: Fraction = Field(default=0.1, description="Where annealing ends")
    anneal_env_steps: Count = Field(default=1_000_000, description="Env steps over which ε is annealed")
    chunk_length: Annotated[Count, Field(le=4096)] = Field(
        default=64, description="Steps of one game sent together"
    )
    target_pass: bool = Field(default=True, description="Use the target network for first priorities")


class ReplayConfig(Section):
    capacity: Count = Field(default=2_000_000, description="Transitions kept")
    max_bytes: Count | None = Field(
        default=None, description="Compressed frames kept; past this, the oldest go early"
    )
    warmup: Count = Field(default=50_000, description="Transitions stored before the first update")
    ratio: Positive | None = Field(default=None, description="Samples trained per env step; null is unpaced")
    prioritized: bool = Field(default=True, description="Sample by TD error, not uniformly")
    alpha: Fraction = Field(default=0.6, description="Priority exponent")
    beta: Fraction = Field(default=0.4, description="Importance-weight exponent at the start")
    beta_final: Fraction = Field(default=1.0, description="Where β ends, if it is annealed")
    beta_anneal_updates: Count | None = Field(
        default=None, description="Updates over which β moves; null holds it"
    )


class LearnerConfig(Section):
    batch_size: Count = Field(default=512, description="Samples in one update")
    lr: Positive = Field(default=6.25e-5, description="Learning rate")
    lr_decay: bool = Field(default=False, description="The learning rate falls linearly, to 0 at stop.frames")
    optimizer: Literal["adam", "rmsprop"] = Field(
        default="rmsprop", description="RMSprop is centred, decay 0.95"
    )
    optimizer_eps: Positive = Field(
        default=1.5e-7, description="Damps steps; under the root in RMSprop, outside it in Adam"
    )
    gamma: Fraction = Field(default=0.99, description="Discount for each env step")
    n_step: Annotated[Count, Field(le=100)] = Field(
        default=3, description="Rewards summed before bootstrapping"
    )
    double: bool = Field(default=True, description="The online network picks the bootstrap action")
    loss: Literal["huber", "squared"] = Field(default="huber", description="huber clips the error's gradient")
    huber_delta: Positive = Field(default=1.0, description="TD error at which the loss turns linear")
    max_grad_norm: Positive | None = Field(default=40.0, description="Gradient norm limit; null for none")
    target_period: Count = Field(default=2500, description="Updates between copies to the target network")
    target_tau: Annotated[Fraction, Field(gt=0)] | None = Field(
        default=None, description="In place of copies, the target moves by this share at each update"
    )
    average_updates: Count | None = Field(
        default=None, description="Evaluate and ship an average of the weights over about this many updates"
    )
    device: Device = Field(default="cpu", description="Where the learner runs")
    threads: Count = Field(default=1, description="CPU threads of the learner")
    precision: Precision = Field(default="mixed", description="mixed uses bfloat16 where the hardware has it")
    cuda_graph: bool = Field(default=True, description="On CUDA, replay the update as one captured graph")
    decode: Literal["arrival", "sampling"] = Field(
        default="arrival", description="Keep all frames decoded (7 kB each), or decode those of each batch"
    )
    prefetch_samples: Count = Field(default=1024, description="Samples fetched from the replay in one call")
    publish_seconds: Positive = Field(default=1.0, description="Time between broadcasts of the weights")


class RolloutConfig(Section):
    env_steps: Count = Field(
        default=1024, description="Trained on together; rounded up to actors.envs × actors.chunk_length"
    )
    epochs: Count = Field(default=4, description="Passes over a rollout; in TRPO, of the critic alone")
    gae_lambda: Fraction = Field(
        default=0.95, description="Advantages from TD errors (0) to whole returns (1)"
    )
    max_lag: Annotated[Natural, Field(le=100)] = Field(
        default=1, description="Rollouts by which the actors' weights may trail; at 0 the sides take turns"
    )


class PPOConfig(Section):
    objective: Literal["clip", "kl_penalty"] = Field(
        default="clip", description="Clip the ratio, or subtract an adaptive multiple of the KL divergence"
    )
    clip: Annotated[Fraction, Field(gt=0)] = Field(
        default=0.1, description="Ratios count from 1 - clip to 1 + clip"
    )
    kl_target: Positive = Field(default=0.01, description="The KL divergence that the penalty adapts to")
    entropy_weight: Annotated[Real, Field(ge=0)] = Field(
        default=0.01, description="Factor on the entropy bonus"
    )
    value_weight: Positive = Field(default=0.5, description="Factor on the value's squared error")


class TRPOConfig(Section):
    max_kl: Positive = Field(default=0.01, description="Limit on a step's mean KL divergence")
    cg_iterations: Count = Field(default=10, description="Of conjugate gradients")
    damping: Positive = Field(default=0.1, description="Added to the Fisher matrix's diagonal")
    fisher_samples: Count = Field(default=512, description="States that the Fisher matrix is taken over")


class EvalConfig(Section):
    episodes: Count = Field(default=10, description="Games in each evaluation during and after training")
    confirm_episodes: Count = Field(default=30, description="Fresh games that must confirm stop.score")
    greedy: bool = Field(default=False, description="Take the policy's likeliest action, not a drawn one")
    epsilon: Fraction = Field(default=0.001, description="Chance of a random action")
    max_episode_frames: EpisodeFrames = Field(
        default=108_000, description="Evaluation games are cut off here"
    )
    time_share: Fraction = Field(
        default=0.1, description="Share of the cores' time; 0 evaluates only at the end"
    )
    threads: Count = Field(default=1, description="Games emulated at once")


class StopConfig(Section):
    frames: Count | None = Field(default=200_000_000, description="Stop after this many emulator frames")
    minutes: Positive | None = Field(default=None, description="Stop after this much time")
    score: Real | None = Field(default=None, description="Stop once the evaluator confirms this mean score")

    def spent(self, frames: int, seconds: float) -> str | None:
        """The key whose budget is used up, if any."""
        if self.frames is not None and frames >= self.frames:
            return "frames"
        if self.minutes is not None and seconds >= self.minutes * 60:
            return "minutes"
        return None


class CheckpointConfig(Section):
    every_seconds: Positive = Field(default=60.0, description="Time between checkpoints")
    keep: Count = Field(default=3, description="Checkpoints kept, beside the best policy")
    replay: bool = Field(default=True, description="Save the replay and its priorities too")


class RecoveryConfig(Section):
    hang_seconds: Positive = Field(
        default=15.0, description="A role that is stuck for this long is restarted"
    )
    retries: Natural = Field(default=4, description="Restarts of a role that keeps failing")
    stall_seconds: Positive = Field(
        default=300.0, description="The run fails after this long without progress"
    )


class Config(Section):
    algorithm: Literal["dqn", "ppo", "trpo"] = Field(
        default="dqn", description="dqn is the whole family, Ape-X and Rainbow included"
    )
    seed: Natural = Field(default=0, description="Seeds the games, the network and sampling")
    runtime: Literal["ray", "serial"] = Field(
        default="ray", description="serial runs every role in one process"
    )
    dashboard: bool = Field(default=False, description="Start Ray's dashboard with a local run")
    redis_url: RedisUrl | None = Field(
        default=None,
        repr=False,
        description="Also serve `status` and `scale` here; its password is never saved",
    )
    wandb_project: Annotated[str, Field(min_length=1)] | None = Field(
        default=None, description="Also log to this Weights & Biases project"
    )
    log_seconds: Positive = Field(default=5.0, description="Time between lines of metrics")
    env: EnvConfig = EnvConfig()
    network: NetworkConfig = NetworkConfig()
    actors: ActorsConfig = ActorsConfig()
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    rollout: RolloutConfig = RolloutConfig()
    ppo: PPOConfig = PPOConfig()
    trpo: TRPOConfig = TRPOConfig()
    eval: EvalConfig = EvalConfig()
    stop: StopConfig = StopConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    recovery: RecoveryConfig = RecoveryConfig()

    def with_actors(self, count: int) -> "Config":
        return self.model_copy(update={"actors": self.actors.model_copy(update={"count": count})})

    def completed(self) -> "Config":
        """With the values that an on-policy method implies for the parts that it shares with DQN."""
        if not self.on_policy:
            return self
        steps = self.rollout_calls * self.actors.envs * self.actors.chunk_length
        implied: dict[str, dict[str, object]] = {
            "network": {
                "dueling": False,
                "shared_trunk": self.network.shared_trunk and self.algorithm == "ppo",
            },
            "replay": {"capacity": steps, "warmup": steps, "prioritized": False},
            "learner": {"n_step": 1, "decode": "arrival"},
            "checkpoint": {"replay": False},
        }
        return self.model_copy(
            update={name: getattr(self, name).model_copy(update=each) for name, each in implied.items()}
        )

    @property
    def on_policy(self) -> bool:
        return self.algorithm != "dqn"

    @property
    def draws_actions(self) -> bool:
        """Whether an evaluation samples the policy."""
        return self.on_policy and not self.eval.greedy

    @property
    def paced(self) -> bool:
        """Whether the actors and the learner wait for each other."""
        return self.on_policy or self.replay.ratio is not None

    @property
    def rollout_calls(self) -> int:
        """A rollout is made of this many calls, in each of which an actor sends a chunk for each game."""
        return -(-self.rollout.env_steps // (self.actors.envs * self.actors.chunk_length))

    @property
    def own_code(self) -> bool:
        """Whether the environment or the network is not apexq's."""
        return not self.env.atari or self.network.encoder is not None

    @property
    def chunk_slots(self) -> int:
        """Chunks that the replay, and the learner's mirror of it, can hold."""
        return self.replay.capacity // self.actors.chunk_length

    @property
    def flush_phases(self) -> int:
        """An actor sends its games' chunks in this many turns, which evens out the flow to the replay.

        Many actors even it out by their number, and then larger calls cost the replay less.
        """
        return 1 if self.on_policy else max(1, min(4, 32 // self.actors.count))

    @property
    def prefetch_batches(self) -> int:
        return max(1, self.learner.prefetch_samples // self.learner.batch_size)
