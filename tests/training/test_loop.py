import os
import signal

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, in_two_processes, run, write_pairs
from huggingface_hub import ModelCard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from eda_diffusers import EDARestorationPipeline, train
from eda_diffusers.tasks.general.recipe import RestorationRecipe
from eda_diffusers.training.checkpoints import list_checkpoints


def state_of(output):
    return torch.load(list_checkpoints(output)[-1] / "state.pt")


def scores_of(output):
    return {
        result.metric_type: result.metric_value for result in ModelCard.load(output / "README.md").data.eval_results
    }


def test_training_learns_and_logs(pairs, tmp_path):
    out = tmp_path / "out"
    run(
        RestorationRecipe,
        out,
        f"{TINY} --widths 16 16 --keep last --max_train_steps 80 --learning_rate 0.01 --train_data_dir",
        pairs,
    )
    assert scores_of(out)["PSNR"] > scores_of(out)["PSNR of the input"] + 3
    tags = EventAccumulator(str(out / "logs")).Reload().Tags()
    assert {"loss", "validation/PSNR"} <= set(tags["scalars"]) and tags["images"] == ["validation"]
    state, saved = state_of(out), EDARestorationPipeline.from_pretrained(out).unet.conv_out.weight
    average, latest = (state[part]["unet.conv_out.weight"] for part in ("average", "model"))
    assert torch.equal(saved, average) and average.any() and not torch.equal(average, latest)


def test_a_killed_run_resumes_to_the_same_weights(pairs, tmp_path):
    flags = f"{TINY} --max_train_steps 6 --checkpointing_steps 2 --gradient_accumulation_steps 2 --train_data_dir"
    run(RestorationRecipe, tmp_path / "whole", flags, pairs)

    class Killed(RestorationRecipe):
        left = 7

        def batch(self, *arguments):
            if (left := self.left) == 0:
                raise KeyboardInterrupt
            self.left = left - 1
            return super().batch(*arguments)

    broken = tmp_path / "broken"
    with pytest.raises(KeyboardInterrupt):
        run(Killed, broken, flags, pairs)
    (broken / "checkpoint-4" / ".partial-x").mkdir(parents=True)
    (broken / "checkpoint-4" / ".partial-x" / "state.pt").write_text("half")
    with pytest.raises(FileExistsError, match="resume_from_checkpoint"):
        run(RestorationRecipe, broken, flags, pairs)
    train(RestorationRecipe, ["--resume_from_checkpoint", str(broken / "checkpoint-2")])
    for part in ("model", "average"):
        torch.testing.assert_close(state_of(broken)[part], state_of(tmp_path / "whole")[part], atol=0, rtol=0)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(pairs, tmp_path):
    class Spoiled(RestorationRecipe):
        def batch(self, *arguments):
            batch = super().batch(*arguments)
            batch.clean[0, 0, 0, 0] = np.nan if list_checkpoints(self.args.output_dir) else 0
            return batch

    with pytest.raises(FloatingPointError, match="step 3: the data holds NaN"):
        run(Spoiled, tmp_path / "out", f"{TINY} --checkpointing_steps 2 --train_data_dir", pairs)
    assert all(weight.isfinite().all() for weight in state_of(tmp_path / "out")["model"].values())


def test_the_time_budget_ends_a_run(pairs, tmp_path):
    run(RestorationRecipe, tmp_path / "out", f"{TINY} --max_minutes 0.01 --train_data_dir", pairs)
    assert state_of(tmp_path / "out")["step"] < 20_000 and (tmp_path / "out" / "model_index.json").exists()


def test_the_bar_starts_at_the_time_that_loading_took(pairs, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("eda_diffusers.training.loop._Launch.minutes", lambda _: 2.0)
    run(RestorationRecipe, tmp_path / "out", f"{TINY} --max_minutes 5 --max_train_steps 1 --train_data_dir", pairs)
    first_bar = capsys.readouterr().err.partition("%|")[0]
    assert first_bar.endswith(" 40")


def test_two_processes_share_the_work(pairs, tmp_path):
    flags = f"{TINY} --keep last --max_train_steps 4 --gradient_accumulation_steps 2 --train_data_dir"
    in_two_processes(
        ROOT / "examples" / "train_restoration.py", *flags.split(), pairs, "--output_dir", tmp_path / "two"
    )
    run(RestorationRecipe, tmp_path / "one", flags, pairs)
    two, one = (state_of(tmp_path / name)["average"]["unet.conv_out.weight"] for name in ("two", "one"))
    assert two.any() and not torch.allclose(two, one, atol=1e-5)


def test_the_card_keeps_users_text_as_text_and_holds_no_path(pairs, tmp_path):
    terms = "<b>x</b>\n---\n[a](b)"
    card = run(
        RestorationRecipe,
        tmp_path / "out",
        f"{TINY} --max_train_steps 1 --train_data_dir",
        pairs,
        "--data_terms",
        terms,
        "--license",
        "a: b\nc",
    ).card
    assert r"\<b\>x\</b\> --- \[a\]\(b\)" in card and ModelCard(card).data.license == "a: b\nc"
    assert tmp_path.name not in card


def test_a_resumed_run_keeps_its_settings_and_refuses_others(pairs, tmp_path):
    out = tmp_path / "out"
    run(RestorationRecipe, out, f"{TINY} --max_train_steps 2 --basis_eta inf --license mit --train_data_dir", pairs)
    with pytest.raises(ValueError, match="--basis_eta 10.0 contradicts the run's inf"):
        run(RestorationRecipe, out, "--resume_from_checkpoint latest --basis_eta 10")
    resumed = run(RestorationRecipe, out, "--resume_from_checkpoint latest --max_train_steps 4")
    assert state_of(out)["step"] == 4 and resumed.scheduler.config.basis_eta == np.inf
    assert ModelCard(resumed.card).data.license == "mit"


def test_a_run_that_gets_worse_keeps_the_start_and_says_so(pairs, tmp_path, capsys):
    clean = write_pairs(tmp_path / "own", lambda clean, rng: clean, count=2)
    flags = f"{TINY} --max_train_steps 20 --learning_rate 0.01 --validation_data_dir {clean} --train_data_dir"
    pipeline = run(RestorationRecipe, tmp_path / "out", flags, pairs)
    assert "did not beat the starting model" in capsys.readouterr().out and "did not beat" in pipeline.card
    assert not pipeline.unet.conv_out.weight.any() and state_of(tmp_path / "out")["model"]["unet.conv_out.weight"].any()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_writes_a_checkpoint(pairs, tmp_path, number, capsys):
    class Interrupted(RestorationRecipe):
        def batch(self, *arguments):
            os.kill(os.getpid(), number)
            return super().batch(*arguments)

    with pytest.raises(SystemExit) as stop:
        run(Interrupted, tmp_path / "out", f"{TINY} --max_minutes 5 --train_data_dir", pairs)
    printed = capsys.readouterr()
    assert stop.value.code == 128 + number and "--resume_from_checkpoint" in printed.out and "left" in printed.err
    assert state_of(tmp_path / "out")["step"] == 1 and 4 < state_of(tmp_path / "out")["settings"]["max_minutes"] < 5


def test_gradient_checkpointing_changes_nothing_and_logs_can_be_off(pairs, tmp_path):
    flags = f"{TINY} --max_train_steps 3 --report_to none --train_data_dir {pairs}"
    for name, more in (("plain", ""), ("saving", "--gradient_checkpointing")):
        run(RestorationRecipe, tmp_path / name, f"{flags} {more}")
    torch.testing.assert_close(*(state_of(tmp_path / name)["model"] for name in ("plain", "saving")))
    assert not (tmp_path / "plain" / "logs").exists()
