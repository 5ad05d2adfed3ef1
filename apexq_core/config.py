"""Every setting of a run, resolved: no value here is `auto`. `keys.key` explains the declarations.

The defaults are the Ape-X paper's (Horgan et al., 2018); presets hold only their differences.
"""

import re
from operator import attrgetter, not_
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from apexq_core.keys import (
    Count,
    Factory,
    Fraction,
    Natural,
    Positive,
    Range,
    Real,
    RedisUrl,
    Resume,
    Section,
    When,
    key,
)
from apexq_core.maths.returns import anneal
from apexq_core.methods import METHODS, RECURRENT, WINDOWED, Method

FRAME_SKIP = 4  # emulator frames in one env step of Atari
OWN_ENVIRONMENT = re.compile(r":|-v\d+$")  # no ROM's name looks like this
CODE_KEYS = ("env.id", "env.shaping", "network.encoder", "learner.objective")  # may name a function
MAX_ACTORS = 10_000  # each costs the driver a Ray actor, placed or not

type Algorithm = Literal[tuple(METHODS)]  # type: ignore[valid-type]
EpisodeFrames = Annotated[Count, Field(ge=FRAME_SKIP, lt=2**31)]
Episodes = Annotated[Count, Field(le=100_000)]
Device = Literal["cpu", "cuda"]
Precision = Literal["mixed", "float32"]


def _is(switch: str, value: str) -> When:
    return When(switch, value.__eq__)


FIXED, REFILL = Resume.FIXED, Resume.REFILL
ATARI = When("env.id", lambda name: not OWN_ENVIRONMENT.search(name))
NOT_ATARI = When("env.id", lambda name: not ATARI.holds(name))
Q_LEARNING = When("algorithm", lambda name: not METHODS[name].on_policy)
ON_POLICY = When("algorithm", lambda name: METHODS[name].on_policy)
ON_RAY, PRIORITIZED = _is("runtime", "ray"), When("replay.prioritized")
BUILT_IN = When("network.encoder", not_)
SCREEN = (ATARI, When("env.ram", not_), BUILT_IN)  # the network takes Atari's frames itself
EPSILON = (Q_LEARNING, When("network.noisy", lambda noisy: noisy is not True))
ANNEALED = (*EPSILON, _is("actors.exploration", "anneal"))
SCALAR = (Q_LEARNING, When("network.atoms", not_))
OWN_LOSS = When("learner.objective", not_)
BINNED = (*SCALAR, OWN_LOSS, When("network.quantiles", not_), When("env.clip_rewards"))
DIRECT = When("network.bins", not_)
N_STEP = When("learner.td_lambda", lambda value: value is None)
SEQUENCES, MEMORYLESS = (Q_LEARNING, When("network.recurrent")), When("network.recurrent", not_)
LAMBDA = (*SCALAR, OWN_LOSS, MEMORYLESS, When("learner.td_lambda", lambda value: value is not None))
MUNCHAUSEN = (Q_LEARNING, OWN_LOSS)


class EnvConfig(Section):
    id: str = key("pong", "An Atari game, a Gymnasium id or module:factory", resume=FIXED)
    kwargs: dict[str, JsonValue] = key(
        {}, "Arguments of the factory, or of `gymnasium.make`", NOT_ATARI, resume=FIXED, neutral={}
    )
    action_masks: bool = key(
        False,
        "Take only the actions that the environment says are legal, if it says",
        NOT_ATARI,
        resume=FIXED,
    )
    log_info: tuple[str, ...] = key(
        (), "Numbers of `info` to log, as their last values in each episode", NOT_ATARI, incidental=True
    )
    full_actions: bool = key(
        False, "All 18 actions, not just those that the game uses", ATARI, resume=FIXED, neutral=False
    )
    mode: Natural | None = key(
        None, "The cartridge's game mode; null is its first", ATARI, resume=FIXED, neutral=None
    )
    difficulty: Natural | None = key(
        None,
        "The console's difficulty switches; null is the first setting",
        ATARI,
        resume=FIXED,
        neutral=None,
    )
    ram: bool = key(
        False,
        "The agent sees the console's 128 bytes of memory, not the screen",
        ATARI,
        resume=FIXED,
        neutral=False,
    )
    stack: Annotated[Count, Field(le=16)] = key(
        4, "Frames that make up a state", ATARI, When("env.ram", not_), resume=FIXED
    )
    shaping: Factory | None = key(
        None, "module:function that gives the reward to learn from; scores stay true", resume=REFILL
    )
    sticky_actions: Annotated[Fraction, Field(lt=1)] = key(
        0.0, "Chance that the emulator repeats the last action, each frame", ATARI, resume=FIXED, neutral=0
    )
    max_noops: Annotated[Natural, Field(le=10_000)] = key(
        30, "A game starts after up to this many idle frames", ATARI, neutral=0
    )
    max_episode_frames: EpisodeFrames = key(50_000, "Training episodes are cut off here")
    life_loss_terminal: bool = key(
        False, "Returns stop at a lost life; the episode goes on", ATARI, resume=REFILL, neutral=False
    )
    clip_rewards: bool = key(True, "Learn from rewards clipped to [-1, 1]", resume=REFILL)

    @property
    def atari(self) -> bool:
        return ATARI.holds(self.id)

    @property
    def frame_skip(self) -> int:
        """Frames in one env step."""
        return FRAME_SKIP if self.atari else 1


class NetworkConfig(Section):
    encoder: Factory | None = key(None, "module:factory of your own layers, before the hidden one")
    torso: Literal["nature", "impala", "btr", "compact"] = key(
        "nature",
        "Three convolutions; three residual stages; those with spectral norm; or two blocks at half size",
        BUILT_IN,
        neutral="nature",
    )
    channels: tuple[Count, Count, Count] = key(
        (32, 64, 64), "Width of the three convolutions or stages", BUILT_IN
    )
    hidden: Count = key(512, "Units in the hidden layer of each stream")
    dueling: bool = key(True, "Separate value and advantage streams", Q_LEARNING)
    atoms: Annotated[Count, Field(ge=2, le=1001)] | None = key(
        None,
        "Learn a distribution over this many returns (C51); null learns the mean",
        Q_LEARNING,
        OWN_LOSS,
    )
    support: Range | None = key(
        (-10.0, 10.0),
        "The lowest and the highest of those returns; null is ±100, widened as they need",
        Q_LEARNING,
        When("network.atoms"),
    )
    quantiles: Annotated[Count, Field(ge=2, le=256)] | None = key(
        None, "Learn a distribution by this many drawn quantiles (IQN)", *SCALAR, OWN_LOSS
    )
    bins: Annotated[Count, Field(ge=11, le=1001)] | None = key(
        None, "Learn the mean as a histogram of this many bins (HL-Gauss); null learns it directly", *BINNED
    )
    recurrent: bool = key(False, "Add an LSTM of network.hidden units, and train on sequences", Q_LEARNING)
    noisy: bool | Literal["with_epsilon"] = key(
        False, "Explore by learned noise in the weights, in place of ε or with it", Q_LEARNING
    )
    noisy_sigma: Positive = key(0.5, "The noise's first size, σ0", Q_LEARNING, When("network.noisy"))
    shared_trunk: bool = key(
        True, "The policy and the value share all but the last layer", _is("algorithm", "ppo")
    )
    layer_norm: bool = key(False, "Normalise the hidden layer")
    centre_input: bool | Literal["unusual"] = key(
        False,
        "Centre and scale the input by the warm-up's; unusual spares a vector's features of about size 1",
        neutral=False,
    )
    small_rewards: bool = key(
        False,
        "While all rewards are under 0.01, learn values in units of the largest",
        *SCALAR,
        OWN_LOSS,
        N_STEP,
        DIRECT,
        NOT_ATARI,
    )
    input_scale: Positive = key(1.0, "Pixels are multiplied by this over 255", *SCREEN, neutral=1)
    still_scale: Fraction = key(
        1.0, "Further factor on a stack's mean frame; below 1, motion stands out", *SCREEN, neutral=1
    )
    head_init_scale: Positive = key(1.0, "Factor on the output layer's first weights")


class ActorsConfig(Section):
    count: Annotated[Count, Field(le=MAX_ACTORS)] = key(1, "Actor processes")
    envs: Count = key(8, "Environments in each actor")
    threads: Count = key(1, "Emulator threads in each actor", ATARI, neutral=1)
    device: Device = key("cpu", "Where actors and the evaluator run the network")
    exploration: Literal["ladder", "anneal"] = key(
        "ladder", "A fixed ε for each environment, or one falling ε for all", *EPSILON
    )
    epsilon: Fraction = key(0.4, "The top of the ladder, or where annealing starts", *EPSILON)
    ladder_exponent: Annotated[Real, Field(ge=0)] = key(
        7.0,
        "Environment i of N has ε^(1 + exponent × i/(N-1))",
        *EPSILON,
        _is("actors.exploration", "ladder"),
    )
    epsilon_final: Fraction = key(0.1, "Where annealing ends", *ANNEALED)
    anneal_env_steps: Count = key(1_000_000, "Env steps over which ε is annealed", *ANNEALED)
    chunk_length: Annotated[Count, Field(le=4096)] = key(
        64, "Steps of one environment sent together", resume=REFILL
    )
    target_pass: bool = key(
        True,
        "Use the target network for first priorities",
        Q_LEARNING,
        PRIORITIZED,
        MEMORYLESS,
        neutral=False,
    )


class ReplayConfig(Section):
    capacity: Count = key(2_000_000, "Transitions kept")
    max_bytes: Count | None = key(None, "Compressed frames kept; past this, the oldest go early")
    warmup: Count = key(50_000, "Transitions stored before the first update")
    ratio: Positive | None = key(None, "Samples trained per env step; null is unpaced")
    prioritized: bool = key(True, "Sample by TD error, not uniformly")
    alpha: Fraction = key(0.6, "Priority exponent", PRIORITIZED)
    beta: Fraction = key(0.4, "Importance-weight exponent at the start", PRIORITIZED)
    beta_final: Fraction = key(1.0, "Where β ends", PRIORITIZED, When("replay.beta_anneal_updates"))
    beta_anneal_updates: Count | None = key(None, "Updates over which β moves; null holds it", PRIORITIZED)


class LearnerConfig(Section):
    objective: Factory | None = key(None, "module:factory of your own loss", Q_LEARNING, resume=FIXED)
    batch_size: Count = key(
        512, "Samples in one update; with network.recurrent, the steps of all its sequences"
    )
    lr: Positive = key(6.25e-5, "Learning rate")
    lr_decay: bool = key(False, "The learning rate falls linearly, to 0 at stop.frames")
    lr_settle_updates: Count | None = key(
        None, "The rate is divided by √(1 + updates/this), which needs no budget; null holds it"
    )
    optimizer: Literal["adam", "rmsprop", "soap"] = key(
        "rmsprop", "RMSprop is centred, decay 0.95; SOAP is Adam in each layer's eigenbasis", resume=FIXED
    )
    optimizer_eps: Positive = key(1.5e-7, "Damps steps; under the root in RMSprop, outside it in the others")
    gamma: Fraction = key(0.99, "Discount for each env step", resume=REFILL)
    n_step: Annotated[Count, Field(le=100)] = key(
        3, "Rewards summed before bootstrapping", Q_LEARNING, N_STEP, resume=REFILL
    )
    td_lambda: Fraction | None = key(
        None,
        "Train on λ-returns over windows of steps, from this λ; null takes n-step returns",
        *SCALAR,
        OWN_LOSS,
        MEMORYLESS,
        resume=REFILL,
    )
    td_lambda_final: Fraction = key(0.0, "Where λ ends", *LAMBDA, When("learner.td_lambda_updates"))
    td_lambda_updates: Count | None = key(None, "Updates over which λ moves; null holds it", *LAMBDA)
    window: Annotated[Count, Field(le=4096)] = key(16, "Steps that are drawn together", *LAMBDA)
    sequence: Annotated[Count, Field(ge=2, le=4096)] = key(
        16,
        "Steps of a sequence that are trained on; one starts every half of this",
        *SEQUENCES,
        resume=REFILL,
    )
    burn_in: Annotated[Natural, Field(le=4096)] = key(
        8, "Steps before those, which only renew the stored memory", *SEQUENCES, resume=REFILL
    )
    peak_share: Fraction = key(
        0.9,
        "Share of a sequence's largest error in its priority; the rest is the mean's",
        *SEQUENCES,
        PRIORITIZED,
    )
    munchausen: Annotated[Fraction, Field(lt=1)] = key(
        0.0,
        "Add this share of the action's scaled log-probability to the reward; 0 is off",
        *MUNCHAUSEN,
        neutral=0,
    )
    munchausen_temperature: Positive = key(
        0.03, "Of that policy, a softmax of the values", *MUNCHAUSEN, When("learner.munchausen")
    )
    shift: Annotated[Natural, Field(le=8)] = key(
        0,
        "Each sampled state is moved by up to this many of its pixels",
        Q_LEARNING,
        *SCREEN,
        neutral=0,
    )
    double: bool = key(
        True,
        "The online network picks the bootstrap action",
        Q_LEARNING,
        When("learner.munchausen", not_),
        neutral=False,
    )
    rescale: bool = key(
        False,
        "Learn about the square root of each value, so that rewards need no clipping",
        *SCALAR,
        OWN_LOSS,
        DIRECT,
        resume=FIXED,
        neutral=False,
    )
    loss: Literal["huber", "squared"] = key("huber", "huber clips the error's gradient", *SCALAR, DIRECT)
    huber_delta: Positive = key(
        1.0, "TD error at which the loss turns linear", *SCALAR, DIRECT, _is("learner.loss", "huber")
    )
    max_grad_norm: Positive | None = key(40.0, "Gradient norm limit; null for none")
    target_period: Count = key(
        2500, "Updates between copies to the target network", Q_LEARNING, When("learner.target_tau", not_)
    )
    target_tau: Annotated[Fraction, Field(gt=0)] | None = key(
        None, "In place of copies, the target moves by this share at each update", Q_LEARNING
    )
    average_updates: Count | None = key(
        None, "Evaluate and ship an average of the weights over about this many updates"
    )
    follow_average: bool = key(
        False,
        "Actors play that average too, and the target network is copied from it",
        Q_LEARNING,
        When("learner.average_updates"),
        neutral=False,
    )
    device: Device = key("cpu", "Where the learner runs")
    threads: Count = key(1, "CPU threads of the learner")
    spare_threads: Natural = key(
        0,
        "Further threads that it takes while cores are idle",
        ON_RAY,
        _is("learner.device", "cpu"),
        neutral=0,
    )
    precision: Precision = key(
        "mixed", "mixed uses bfloat16 where the hardware has it", *SCREEN, neutral="float32"
    )
    cuda_graph: bool = key(True, "On CUDA, replay the update and the actors' pass as captured graphs")
    decode: Literal["arrival", "sampling"] = key(
        "arrival", "Keep all frames decoded (7 kB each), or decode those of each batch", Q_LEARNING
    )
    prefetch_samples: Annotated[Count, Field(le=2**20)] = key(
        1024, "Samples fetched from the replay in one call", Q_LEARNING
    )
    publish_seconds: Positive = key(1.0, "Time between broadcasts of the weights", Q_LEARNING, ON_RAY)

    def lambda_at(self, updates: int) -> float:
        assert self.td_lambda is not None
        progress = updates / self.td_lambda_updates if self.td_lambda_updates else 0.0
        return anneal(self.td_lambda, self.td_lambda_final, progress)


class RolloutConfig(Section):
    env_steps: Count = key(1024, "Trained on together; rounded up to actors.envs × actors.chunk_length")
    epochs: Annotated[Count, Field(le=1000)] = key(4, "Passes over a rollout; in TRPO, of the critic alone")
    gae_lambda: Fraction = key(0.95, "Advantages from TD errors (0) to whole returns (1)")
    max_lag: Annotated[Natural, Field(le=100)] = key(
        1, "Rollouts by which the actors' weights may trail; at 0 the sides take turns", ON_RAY, neutral=0
    )


class PPOConfig(Section):
    objective: Literal["clip", "kl_penalty"] = key(
        "clip", "Clip the ratio, or subtract an adaptive multiple of the KL divergence"
    )
    clip: Annotated[Fraction, Field(gt=0)] = key(
        0.1, "Ratios count from 1 - clip to 1 + clip", _is("ppo.objective", "clip")
    )
    kl_target: Positive = key(
        0.01, "The KL divergence that the penalty adapts to", _is("ppo.objective", "kl_penalty")
    )
    entropy_weight: Annotated[Real, Field(ge=0)] = key(0.01, "Factor on the entropy bonus")
    value_weight: Positive = key(0.5, "Factor on the value's squared error")


class TRPOConfig(Section):
    max_kl: Positive = key(0.01, "Limit on a step's mean KL divergence")
    cg_iterations: Annotated[Count, Field(le=1000)] = key(10, "Of conjugate gradients")
    damping: Positive = key(0.1, "Added to the Fisher matrix's diagonal")
    fisher_samples: Count = key(512, "States that the Fisher matrix is taken over")


class EvalConfig(Section):
    episodes: Episodes = key(10, "Episodes in each evaluation during and after training", incidental=True)
    confirm_episodes: Episodes = key(
        30,
        "Fresh episodes that must confirm stop.score",
        When("stop.score", lambda goal: goal is not None),
        incidental=True,
    )
    greedy: bool = key(False, "Take the policy's likeliest action, not a drawn one", ON_POLICY)
    epsilon: Fraction = key(0.001, "Chance of a random action", When("eval.greedy"))
    max_episode_frames: EpisodeFrames = key(108_000, "Evaluation episodes are cut off here")
    every_frames: Count | None = key(
        None, "Evaluate at each multiple of this, not by the clock", incidental=True
    )
    time_share: Fraction = key(
        0.1,
        "Share of the cores' time; 0 evaluates only at the end",
        When("eval.every_frames", not_),
        neutral=0,
        incidental=True,
    )
    threads: Count = key(1, "Environments emulated at once", ATARI, neutral=1, incidental=True)


class StopConfig(Section):
    frames: Count | None = key(200_000_000, "Stop after this many emulator frames")
    minutes: Positive | None = key(None, "Stop after this much time")
    score: Real | None = key(None, "Stop once the evaluator confirms this mean score")

    def spent(self, frames: int, seconds: float) -> str | None:
        """The key whose budget is used up, if any."""
        if self.frames is not None and frames >= self.frames:
            return "frames"
        if self.minutes is not None and seconds >= self.minutes * 60:
            return "minutes"
        return None


class CheckpointConfig(Section):
    every_seconds: Positive = key(60.0, "Time between checkpoints")
    keep: Count = key(3, "Checkpoints kept, beside the best policy")
    policy_every_frames: Count | None = key(None, "Also keep the policy at each multiple of this many frames")
    copy_to: Annotated[str, Field(min_length=1)] | None = key(
        None, "A folder or a bucket's URL that is kept as a copy of the run, ready to resume"
    )
    replay: bool = key(True, "Save the replay and its priorities too", Q_LEARNING)


class RecoveryConfig(Section):
    hang_seconds: Positive = key(15.0, "A role that is stuck for this long is restarted", ON_RAY)
    retries: Natural = key(4, "Restarts of a role or an environment that keeps failing")
    stall_seconds: Positive = key(300.0, "The run fails after this long without progress")


class Config(Section):
    algorithm: Algorithm = key("dqn", "dqn is the whole family, Ape-X and Rainbow included", resume=FIXED)
    seed: Natural = key(0, "Seeds the environments, the network and sampling")
    init_from: Annotated[str, Field(min_length=1)] | None = key(
        None, "A run folder whose best policy gives the first weights, where they fit", resume=FIXED
    )
    runtime: Literal["ray", "serial"] = key("ray", "serial runs every role in one process")
    dashboard: bool = key(
        False,
        "Start Ray's dashboard, with the run's curves, for a local run",
        ON_RAY,
        neutral=False,
        incidental=True,
    )
    redis_url: RedisUrl | None = key(
        None, "Also serve `status` and `scale` here; its password is never saved", incidental=True, repr=False
    )
    wandb_project: Annotated[str, Field(min_length=1)] | None = key(
        None, "Also log to this Weights & Biases project", incidental=True
    )
    log_seconds: Positive = key(5.0, "Time between lines of metrics", incidental=True)
    objective: dict[str, JsonValue] = key(
        {}, "Your objective's own settings", Q_LEARNING, When("learner.objective")
    )
    env: EnvConfig = key(EnvConfig(), "The game")
    network: NetworkConfig = key(NetworkConfig(), "The network", resume=FIXED)
    actors: ActorsConfig = key(ActorsConfig(), "Playing")
    replay: ReplayConfig = key(ReplayConfig(), "The replay", Q_LEARNING)
    learner: LearnerConfig = key(LearnerConfig(), "Learning")
    rollout: RolloutConfig = key(RolloutConfig(), "Rollouts", ON_POLICY)
    ppo: PPOConfig = key(PPOConfig(), "PPO", _is("algorithm", "ppo"))
    trpo: TRPOConfig = key(TRPOConfig(), "TRPO", _is("algorithm", "trpo"))
    eval: EvalConfig = key(EvalConfig(), "Evaluation")
    stop: StopConfig = key(StopConfig(), "When to stop", incidental=True)
    checkpoint: CheckpointConfig = key(CheckpointConfig(), "Checkpoints", incidental=True)
    recovery: RecoveryConfig = key(RecoveryConfig(), "Failures", incidental=True)

    def with_actors(self, count: int) -> "Config":
        return self.model_copy(update={"actors": self.actors.model_copy(update={"count": count})})

    @property
    def method(self) -> Method:
        return WINDOWED if self.windowed else RECURRENT if self.recurrent else METHODS[self.algorithm]

    @property
    def recurrent(self) -> bool:
        return self._meets(*SEQUENCES)

    @property
    def quantiles(self) -> int | None:
        return self.network.quantiles if self._meets(*SCALAR, OWN_LOSS) else None

    @property
    def windowed(self) -> bool:
        """Whether it trains on λ-returns over windows of the replay."""
        return self._meets(*LAMBDA)

    @property
    def binned(self) -> bool:
        return self._meets(*BINNED, When("network.bins"))

    @property
    def halved(self) -> bool:
        """Whether Atari's frames are kept at half their size."""
        return self._meets(*SCREEN, _is("network.torso", "compact"))

    @property
    def shift(self) -> int:
        return self.learner.shift if self._meets(*SCREEN) else 0

    def _meets(self, *conditions: When) -> bool:
        return all(holds(attrgetter(switch)(self)) for switch, holds in conditions)

    @property
    def window(self) -> int:
        """None is longer than a chunk."""
        return min(self.learner.window, self.actors.chunk_length)

    @property
    def draws_actions(self) -> bool:
        """Whether an evaluation samples the policy."""
        return self.method.on_policy and not self.eval.greedy

    @property
    def paced(self) -> bool:
        """Whether the actors and the learner wait for each other."""
        return self.method.on_policy or self.replay.ratio is not None

    @property
    def rollout_calls(self) -> int:
        """A rollout is made of this many calls, each with a chunk for each of an actor's environments."""
        return -(-self.rollout.env_steps // (self.actors.envs * self.actors.chunk_length))

    @property
    def chunk_slots(self) -> int:
        """Chunks that the learner holds at once: a rollout's, or its mirror of the replay."""
        if self.method.on_policy:
            return self.rollout_calls * self.actors.envs
        return self.replay.capacity // self.actors.chunk_length

    @property
    def lookahead(self) -> int:
        """Steps from a state to the one that it bootstraps from, at most."""
        return 1 if self.method.on_policy or self.windowed or self.recurrent else self.learner.n_step

    @property
    def flush_phases(self) -> int:
        """An actor sends its environments' chunks in this many turns, which evens out the flow to the replay.

        Many actors even it out by their number, and then larger calls cost the replay less.
        """
        return 1 if self.method.on_policy else max(1, min(4, 32 // self.actors.count))

    @property
    def actors_use_target(self) -> bool:
        return self._meets(Q_LEARNING, PRIORITIZED, MEMORYLESS, When("actors.target_pass"))

    @property
    def prefetch_batches(self) -> int:
        return max(1, self.learner.prefetch_samples // self.learner.batch_size)

    @property
    def own_code(self) -> dict[str, str]:
        """The keys that name a module to import, with their values."""
        names = {name: attrgetter(name)(self) for name in CODE_KEYS}
        return {name: value for name, value in names.items() if value and ":" in value}
