"""Causal wavelet denoising: the undecimated transform as a fixed bank of filters over past samples.

Denoising a whole series, as is usual, would let each sample see the future.
"""

from collections.abc import Sequence

import numpy as np
import pywt
from numpy.typing import NDArray

from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, clip, fill, parameter, total, window

MEDIAN_OF_HALF_NORMAL = 0.6745


def detail_filters(wavelet: str, levels: int) -> NDArray[np.float64]:
    """`[levels, taps]`, newest sample first. Each is the difference of two successive smoothings."""
    low_pass = np.array(pywt.Wavelet(wavelet).rec_lo) / np.sqrt(2)
    smoothings = [np.ones(1)]
    for level in range(levels):
        dilated = np.zeros((len(low_pass) - 1) * 2**level + 1)
        dilated[:: 2**level] = low_pass
        smoothings.append(np.convolve(smoothings[-1], dilated))
    taps = len(smoothings[-1])
    return -np.diff([np.pad(smoothing, (0, taps - len(smoothing))) for smoothing in smoothings], axis=0)


def noise_level(series: Floats, wavelet: str) -> float:
    """The standard deviation of the white noise on a series, from the median size of its finest details."""
    details = np.convolve(series, pywt.Wavelet(wavelet).dec_hi, "valid")
    details = details[np.isfinite(details)]
    return float(np.median(np.abs(details))) / MEDIAN_OF_HALF_NORMAL if len(details) else 0.0


def denoise(values: Signal, noise: Sequence[float], wavelet: str, levels: int) -> Signal:
    """A vector of channels, with every detail shrunk by what white noise of these sizes would give it.

    A series is its smoothing plus its details, so soft thresholding takes off each detail up to its
    threshold, and a step much larger than the noise passes without delay.
    """
    filters = detail_filters(wavelet, levels)
    taps = filters.shape[1]
    thresholds = parameter(np.outer(np.linalg.norm(filters, axis=1), noise))
    # The filters sum to zero. Samples from before a gap count as equal to the newest, so none is waited for.
    past = fill(window(values, taps) - values, 0.0)
    details = total(past.reshape(taps, 1, -1) * filters.T[::-1, :, None])
    return values - total(clip(details, -thresholds, thresholds))
