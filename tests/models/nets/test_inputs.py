import numpy as np
import pytest

from edgethermo.models.nets.inputs import daily_shape, usable_channels
from edgethermo.models.nets.wavelet import denoise, detail_filters, noise_level
from edgethermo_export.signals import channel, concat
from edgethermo_runtime.errors import BadInput
from tests.models.nets.rig import hourly, on_reference, task_of

NOISE = np.random.default_rng(0).normal(size=1000)


def denoised(series, noise, wavelet="db2"):
    return on_reference(denoise(concat([channel("y")]), [noise], wavelet, 2), series)[:, 0]


def test_haar_details_are_differences_of_running_means():
    np.testing.assert_allclose(detail_filters("haar", 2), [[0.5, -0.5, 0, 0], [0.25, 0.25, -0.25, -0.25]])


@pytest.mark.parametrize("wavelet", ["haar", "db2", "db4"])
def test_denoising_finds_the_noise_and_lowers_it(wavelet):
    clean = 50 + 3 * np.sin(np.arange(1000) / 150)
    noisy = (clean + 0.5 * NOISE).astype(np.float32)
    noise = noise_level(noisy, wavelet)
    assert noise == pytest.approx(0.5, rel=0.1)
    assert np.std(denoised(noisy, noise, wavelet) - clean) < 0.8 * 0.5


def test_denoising_is_causal_and_passes_a_step_at_once():
    step = denoised(NOISE[:60] + 100 * (np.arange(60) >= 40), 1.0)
    np.testing.assert_array_equal(step[:40], denoised(NOISE[:60], 1.0)[:40])
    assert step[40] > 95


def test_denoising_loses_no_sample_but_the_missing_one():
    series = np.where(np.arange(30) == 12, np.nan, NOISE[:30])
    np.testing.assert_array_equal(np.isnan(denoised(series, 1.0)), np.isnan(series))


@pytest.mark.parametrize("ticks", [1, 6, 30])
def test_the_daily_shape_foresees_a_day_that_repeats_despite_gaps(ticks):
    days = np.tile(NOISE[:24], 40)
    task = task_of(hourly(y=np.where(np.arange(960) // 30 == 25, np.nan, days)), [ticks])
    (shape,) = daily_shape(task, task.goals[0])
    np.testing.assert_allclose(
        task.history.trace(shape.signal)[72:], (np.roll(days, -ticks) - days)[72:], atol=1e-5
    )


def test_a_channel_that_is_mostly_missing_is_left_out_and_named(capsys):
    frame = hourly(y=NOISE, load=NOISE, dead=np.where(np.arange(1000) < 100, NOISE, np.nan))
    assert [*usable_channels(task_of(frame))] == ["y", "load"]
    assert "leaves out dead" in capsys.readouterr().err


def test_too_many_channels_are_refused():
    frame = hourly(y=NOISE, **{f"x{i}": NOISE for i in range(64)})
    with pytest.raises(BadInput, match="at most 64 channels, not 65"):
        usable_channels(task_of(frame))
