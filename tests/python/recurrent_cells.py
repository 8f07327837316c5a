"""The equations of ONNX's recurrent layers, one row and one step at a time."""

import numpy as np

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def seeded(seed, *shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def rnn_step(wx, r, rb, states, f=np.tanh):
    return [f(wx + r @ states[0] + rb)]


def gru_step(wx, r, rb, states, linear_before_reset=False):
    (h,), (xz, xr, xh), (rz, rr, rh), (bz, br, bh) = states, *(np.split(part, 3) for part in (wx, r, rb))
    z, reset = sigmoid(xz + rz @ h + bz), sigmoid(xr + rr @ h + br)
    candidate = np.tanh(xh + (reset * (rh @ h + bh) if linear_before_reset else rh @ (reset * h) + bh))
    return [(1 - z) * candidate + z * h]


def lstm_step(wx, r, rb, states, p=(0, 0, 0), f=sigmoid, g=np.tanh, h=np.tanh, input_forget=False):
    xi, xo, xf, xc = np.split(wx + r @ states[0] + rb, 4)
    i = f(xi + p[0] * states[1])
    c = (1 - i if input_forget else f(xf + p[2] * states[1])) * states[1] + i * g(xc)
    return [f(xo + p[1] * c) * h(c), c]


def run_layer(step, x, w, r, b, initial, lengths, backwards):
    """Y and the last states, in layout 0. `backwards` has a flag for each direction."""
    y = np.zeros((len(x), len(w), x.shape[1], r.shape[2]))
    last = np.array(initial, np.float64)
    for d, is_backwards in enumerate(backwards):
        wb, rb = np.split(b[d], 2)
        for row, length in enumerate(lengths):
            for t in range(length)[:: -1 if is_backwards else 1]:
                last[:, d, row] = step(w[d] @ x[t, row] + wb, r[d], rb, last[:, d, row])
                y[t, d, row] = last[0, d, row]
    return [y, *last]
