import numpy as np
import torch


def to_numpy(t):
    return t.detach().cpu().numpy()


def smooth_bands(mask, taps=3):
    window = np.hanning(taps + 2)[1:-1]
    smoothed = np.apply_along_axis(np.convolve, -1, to_numpy(mask), window / window.sum(), mode="same")
    return torch.as_tensor(smoothed, dtype=mask.dtype)


def magnitude(wave, n_fft=32):
    return torch.stft(wave, n_fft, n_fft // 2, window=torch.hann_window(n_fft), return_complex=True).abs().mT
