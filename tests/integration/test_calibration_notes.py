"""A missed tail is shown wherever results are."""

from commands import in_process

PLANT = "rayirl/Plant-v0"


def test_a_sweep_shows_a_missed_tail_everywhere(without_tune, home, tmp_path):
    (tmp_path / "plant.yaml").write_text(
        f"env: {PLANT}\nenv_config: {{steps: 1, chance: 0.05}}\nalgorithm: qr_dqn\n"
        "params: {quantiles: 2, hidden: [16], warmup_steps: 200, lr: 3e-3}\n"
        "stop: {env_steps: 3000}\nevaluation: {episodes: 1000}\n"
    )
    run = in_process("run", tmp_path / "plant.yaml")
    assert "eval/predicted_cvar" in run.stdout and "CVaR is too high" in run.stderr
    report = in_process("report", "plant", "--out", tmp_path)
    assert "predicted CVaR" in report.stdout and "CVaR is too high" in report.stderr
    page = (tmp_path / "report.html").read_text()
    assert "predicted CVaR" in page and "CVaR is too high" in page
    (group,) = in_process("report", "plant", "--out", tmp_path, "--json").json["groups"]
    assert group["cvar"] < -30 and group["predicted_cvar"] > 0
