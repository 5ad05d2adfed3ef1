"""Tune with Optuna, which ends poor runs early: `pip install optuna`, then `python tune.py`."""

import optuna

import apexq


def objective(trial):
    def report(line):
        if evaluation := line.get("evaluation"):
            trial.report(evaluation["mean"], evaluation["frames"] // 5_000)
            if trial.should_prune():
                raise optuna.TrialPruned  # apexq saves the run, and then passes this on

    settings = {
        "learner.lr": trial.suggest_float("learner.lr", 1e-7, 1e-2, log=True),
        "learner.n_step": trial.suggest_int("learner.n_step", 1, 10),
        "runtime": "serial",  # one core for each trial, and no time to start Ray
        "stop.frames": 20_000,
        "eval.every_frames": 5_000,
    }
    trial.set_user_attr("run", run := f"runs/{trial.study.study_name}/{trial.number}")
    return apexq.train("CartPole-v1", settings, out=run, quiet=True, callback=report)["eval_score"]


def new_study():
    return optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=2))


if __name__ == "__main__":
    study = new_study()
    study.optimize(objective, n_trials=20)
    print(study.best_value, study.best_params)
