"""NumPy programs from many fields, as their users write them. Only the import is ours.

Each has a maker of its arguments, for a scale of 0 (a test) or 1 (a benchmark).
"""

import math
from dataclasses import dataclass

import numpy
from scipy.special import erf, gammaln

import tensorfuse.numpy as np

PROGRAMS = {}


def program(make):
    def enter(function):
        PROGRAMS[function.__name__] = function, lambda large: make(numpy.random.default_rng(0), large)
        return function

    return enter


@program(lambda r, big: (r.normal(size=(20000 if big else 60, 8)), r.normal(size=(10 if big else 3, 8)), 5))
def k_means(points, centres, iterations):
    centres = centres.copy()
    for _ in range(iterations):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        for j in range(len(centres)):
            centres[j] = points[labels == j].mean(axis=0)
    return centres, labels


@program(lambda r, big: (r.normal(size=(n := 500 if big else 9, 3)), r.normal(size=(n, 3)), r.random(n), 0.01))
def n_body(positions, velocities, masses, dt):
    for _ in range(4):
        gaps = positions[np.newaxis] - positions[:, np.newaxis]
        squared = np.sum(gaps**2, axis=-1) + 0.01
        pull = squared**-1.5
        np.fill_diagonal(pull, 0.0)
        velocities += dt * np.sum(gaps * (pull * masses)[..., None], axis=1)
        positions += dt * velocities
    return 0.5 * np.sum(masses * np.linalg.norm(velocities, axis=1) ** 2)


@program(lambda r, big: (r.random((512, 512) if big else (8, 9)), 20 if big else 3))
def heat(plate, steps):
    u = plate.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        u[0, :] = 1.0
        u[:, -1] = u[:, -2]
    return u


@program(lambda r, big: (*(r.uniform(a, b, 10**6 if big else 20) for a, b in ((5, 30), (1, 100), (0.3, 9))), 0.02, 0.3))
def black_scholes(spot, strike, years, rate, volatility):
    def cdf(x):
        return 0.5 * (1 + erf(x / math.sqrt(2)))

    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / (volatility * np.sqrt(years))
    d2 = d1 - volatility * np.sqrt(years)
    call = spot * cdf(d1) - strike * np.exp(-rate * years) * cdf(d2)
    return call, call - spot + strike * np.exp(-rate * years)


@program(lambda r, big: (r.normal(size=(100 if big else 5, 2)).cumsum(0), 0.1))
def kalman_filter(measurements, dt):
    F = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
    H, Q, R = np.eye(2, 4), 0.01 * np.eye(4), np.diag([0.5, 0.5])
    x, P = np.zeros(4), np.eye(4)
    track = np.empty((len(measurements), 4))
    for t, z in enumerate(measurements):
        x, P = F @ x, F @ P @ F.T + Q
        gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x = x + gain @ (z - H @ x)
        P = (np.eye(4) - gain @ H) @ P
        track[t] = x
    return track, P


@program(lambda r, big: (r.normal(size=(n := 600 if big else 9, 3)), r.normal(size=n), r.normal(size=(n // 2, 3))))
def gaussian_process(x, y, new):
    def kernel(a, b):
        return np.exp(-0.5 * np.sum((a[:, None] - b[None]) ** 2, -1))

    K = kernel(x, x)
    K[np.diag_indices_from(K)] += 0.1
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, y))
    v = np.linalg.solve(L, kernel(x, new))
    evidence = -0.5 * y @ alpha - np.log(np.diag(L)).sum() - len(y) / 2 * np.log(2 * np.pi)
    return kernel(new, x) @ alpha, 1 - np.sum(v**2, axis=0), evidence


@program(lambda r, big: (r.normal(size=(n := 5000 if big else 20, 50)).astype("f"), r.integers(0, 10, n), 0.5))
def softmax_regression(X, y, rate):
    W, b = np.zeros((X.shape[1], 10), dtype=np.float32), np.zeros(10, dtype=np.float32)
    for _ in range(5):
        scores = X @ W + b
        scores -= scores.max(axis=1, keepdims=True)
        p = np.exp(scores)
        p /= p.sum(axis=1, keepdims=True)
        loss = -np.log(p[np.arange(len(y)), y]).mean()
        p[np.arange(len(y)), y] -= 1
        W -= rate * X.T @ p / len(y)
        b -= rate * p.mean(0)
    return W, b, loss


@program(lambda r, big: (r.random((512, 512) if big else (8, 8)) < 0.3, 10 if big else 2))
def game_of_life(board, generations):
    for _ in range(generations):
        shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        neighbours = sum(np.roll(board, shift, (0, 1)).astype(np.uint8) for shift in shifts)
        board = (neighbours == 3) | (board & (neighbours == 2))
    return board


@program(lambda r, big: (numpy.linspace(-2, 0.6, n := 500 if big else 9), numpy.linspace(-1, 1, n), 30 if big else 5))
def mandelbrot(xs, ys, limit):
    c = xs[None, :] + 1j * ys[:, None]
    z, counts = np.zeros_like(c), np.zeros(c.shape, dtype=int)
    for _ in range(limit):
        alive = np.abs(z) <= 2
        z[alive] = z[alive] ** 2 + c[alive]
        counts += alive
    return counts


@program(lambda r, big: (r.integers(0, 256, (1000, 1000, 3) if big else (7, 8, 3)).astype("uint8"),))
def edge_detection(photo):
    grey = (photo[..., 0] * 0.299 + photo[..., 1] * 0.587 + photo[..., 2] * 0.114).astype(np.float32)
    p = np.pad(grey, 1, mode="edge")
    across = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    down = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    strength = np.hypot(across, down)
    return strength / strength.max(), np.arctan2(down, across)


@program(lambda r, big: (r.normal(size=2**18 if big else 256), 512 if big else 32))
def spectrogram(sound, width):
    frames = np.lib.stride_tricks.sliding_window_view(sound, width)[:: width // 2]
    power = np.abs(np.fft.rfft(frames * np.hanning(width), axis=1)) ** 2
    frequencies = np.fft.rfftfreq(width, 1 / 16000)
    return 10 * np.log10(power + 1e-10), (power * frequencies).sum(1) / power.sum(1)


@program(lambda r, big: (*r.integers(0, n := 10**5 if big else 9, (2, 8 * n)), n))
def page_rank(sources, targets, pages):
    degree = np.bincount(sources, minlength=pages)
    rank = np.full(pages, 1 / pages)
    for _ in range(8):
        flow = np.zeros(pages)
        np.add.at(flow, targets, rank[sources] / degree[sources])
        rank = 0.15 / pages + 0.85 * (flow + rank[degree == 0].sum() / pages)
    return rank


@program(
    lambda r, big: (numpy.log(r.dirichlet([1] * (k := 32 if big else 3), k)), r.normal(size=(150 if big else 6, k)))
)
def viterbi(transitions, emissions):
    steps, states = emissions.shape
    best, pointers = emissions[0], np.zeros((steps, states), dtype=np.int32)
    for t in range(1, steps):
        scores = best[:, None] + transitions
        pointers[t] = np.argmax(scores, axis=0)
        best = np.max(scores, axis=0) + emissions[t]
    path = np.empty(steps, dtype=int)
    path[-1] = np.argmax(best)
    for t in range(steps - 1, 0, -1):
        path[t - 1] = pointers[t, path[t]]
    return path, best.max()


@program(lambda r, big: (r.uniform(0.1, 0.5, n := 20000 if big else 5), r.uniform(0.05, 0.2, n), 15 if big else 2))
def epidemic(beta, gamma, days):
    def slope(y):
        s, i, _ = y
        return np.array([-beta * s * i, beta * s * i - gamma * i, gamma * i])

    y = np.tile([[0.99], [0.01], [0.0]], (1, beta.size))
    peak = y[1].copy()
    for _ in range(days):
        k1 = slope(y)
        k2 = slope(y + k1 / 2)
        k3 = slope(y + k2 / 2)
        y += (k1 + 2 * k2 + 2 * k3 + slope(y + k3)) / 6
        np.maximum(peak, y[1], out=peak)
    return y, peak


@program(lambda r, big: (r.normal(0, 0.01, (2500, 200) if big else (30, 4)),))
def portfolio_risk(returns):
    wealth = np.cumprod(1 + returns, axis=0)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth, axis=0)
    sharpe = np.sqrt(252) * returns.mean(axis=0) / returns.std(axis=0, ddof=1)
    weights = np.linalg.solve(np.cov(returns, rowvar=False), np.ones(returns.shape[1]))
    weights /= weights.sum()
    return drawdown.max(axis=0), sharpe, np.percentile(returns @ weights, 5)


VELOCITIES = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


@program(lambda r, big: (1 + 0.01 * r.random((9, *(s := (200, 300) if big else (5, 6)))), r.random(s) < 0.1, 0.6))
def lattice_boltzmann(f, wall, tau):
    for _ in range(3):
        density = f.sum(axis=0)
        u = np.einsum("ka,kxy->axy", VELOCITIES, f) / density
        for k, (cx, cy) in enumerate(VELOCITIES):
            along = cx * u[0] + cy * u[1]
            rest = density * WEIGHTS[k] * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u[0] ** 2 + u[1] ** 2))
            f[k] = np.roll(f[k] - (f[k] - rest) / tau, (cx, cy), axis=(0, 1))
        f[:, wall] = f[OPPOSITE][:, wall]
    return u


@program(lambda r, big: (r.choice([-1, 1], (512, 512) if big else (6, 6)).astype("int8"), 0.44, 7))
def ising(spins, beta, seed):
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(spins.shape)
    for colour in (0, 1, 0, 1):
        field = np.roll(spins, 1, 0) + np.roll(spins, -1, 0) + np.roll(spins, 1, 1) + np.roll(spins, -1, 1)
        flips = (rng.random(spins.shape) < np.exp(-2 * beta * spins * field)) & ((rows + columns) % 2 == colour)
        spins[flips] *= -1
    return spins.mean()


@program(lambda r, big: (r.uniform(-80, 80, n := 1000 if big else 7), r.uniform(-180, 180, n)))
def nearest_city(latitudes, longitudes):
    lat, lon = np.radians(latitudes), np.radians(longitudes)
    a = (
        np.sin((lat[:, None] - lat) / 2) ** 2
        + np.cos(lat[:, None]) * np.cos(lat) * np.sin((lon[:, None] - lon) / 2) ** 2
    )
    km = 2 * 6371 * np.arcsin(np.sqrt(np.clip(a, 0, 1)))
    km[np.eye(len(lat), dtype=bool)] = np.inf
    return km.argmin(1), km.min(1)


@program(lambda r, big: (r.uniform(0, 6, n := 300000 if big else 12), r.uniform(0, 0.8, n)))
def kepler_orbits(mean_anomaly, eccentricity):
    E = mean_anomaly + eccentricity * np.sin(mean_anomaly)
    for _ in range(6):
        E -= (E - eccentricity * np.sin(E) - mean_anomaly) / (1 - eccentricity * np.cos(E))
    return np.column_stack([np.cos(E) - eccentricity, np.sqrt(1 - eccentricity**2) * np.sin(E)])


@dataclass
class Box:
    positions: numpy.ndarray
    side: float


@program(lambda r, big: (Box(r.uniform(0, 20, (700 if big else 8, 3)), 20.0), 9.0))
def lennard_jones(box, cutoff):
    gaps = box.positions[:, None] - box.positions
    gaps -= box.side * np.round(gaps / box.side)
    r2 = (gaps**2).sum(-1)
    near = (r2 > 0) & (r2 < cutoff**2)
    inverse6 = np.zeros_like(r2)
    inverse6[near] = (1 / r2[near]) ** 3
    size = np.where(near, 24 * (2 * inverse6**2 - inverse6) / np.where(near, r2, 1), 0)
    return (size[:, :, None] * gaps).sum(1), 2 * np.sum(inverse6**2 - inverse6)


COMPLEMENT = np.array([3, 2, 1, 0], dtype=np.uint8)


@program(lambda r, big: (r.integers(0, 4, 2 * 10**6 if big else 50).astype("uint8"), 6 if big else 2))
def k_mers(genome, k):
    def codes(strand):
        total = np.zeros(len(strand) - k + 1, dtype=np.int64)
        for i in range(k):
            total = (total << 2) | strand[i : len(strand) - k + 1 + i]
        return total

    canonical = np.minimum(codes(genome), codes(COMPLEMENT[genome][::-1])[::-1])
    return np.bincount(canonical, minlength=4**k), np.mean((genome == 1) | (genome == 2))


@program(lambda r, big: (r.normal(1.5, 1, (5000 if big else 6, 1)) * numpy.ones(4), 40 if big else 4))
def spiking_neurons(current, steps):
    v, spikes, resting = np.zeros(current.shape), np.zeros(current.shape, int), np.zeros(current.shape, int)
    for _ in range(steps):
        awake = resting == 0
        v[awake] += 0.3 * (current[awake] - v[awake])
        fired = v > 1
        v[fired], resting[fired] = 0, 3
        spikes[fired] += 1
        resting = np.maximum(resting - 1, 0)
    return spikes, v


@program(lambda r, big: (r.normal(size=(10**5 if big else 40, 1)) + r.integers(0, 3, (10**5 if big else 40, 1)) * 3,))
def gaussian_mixture(x):
    means, variances, weights = np.array([-1.0, 2.0, 7.0]), np.ones(3), np.ones(3) / 3
    for _ in range(5):
        logs = np.log(weights) - 0.5 * (np.log(2 * np.pi * variances) + (x - means) ** 2 / variances)
        total = np.logaddexp.reduce(logs, axis=1, keepdims=True)
        shares = np.exp(logs - total)
        counts = shares.sum(0)
        means = (shares * x).sum(0) / counts
        variances, weights = (shares * (x - means) ** 2).sum(0) / counts, counts / len(x)
    return {"means": means, "variances": variances, "log_likelihood": total.sum()}


@program(lambda r, big: (600 if big else 10, r.normal(size=(6, 3)) + [0, 0, 5], r.uniform(0.4, 1, 6)))
def ray_tracer(width, centres, radii):
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, width))
    rays = np.stack([x, y, np.ones_like(x)], axis=-1)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    depth, shade = np.full(x.shape, np.inf), np.zeros(x.shape)
    for centre, radius in zip(centres, radii, strict=True):
        b = rays @ centre
        discriminant = b**2 - centre.dot(centre) + radius**2
        t = b - np.sqrt(np.maximum(discriminant, 0))
        hit = (discriminant > 0) & (t < depth)
        normals = (rays * t[..., None] - centre) / radius
        depth[hit], shade[hit] = t[hit], np.clip(-normals[..., 2], 0, 1)[hit]
    return shade


@program(lambda r, big: (numpy.linspace(0.5, 10, 800 if big else 8), 0.95, 10 if big else 3))
def optimal_growth(capital, discount, sweeps):
    consumption = capital[:, None] ** 0.36 + 0.9 * capital[:, None] - capital
    utility = np.full(consumption.shape, -1e10)
    utility[consumption > 0] = np.log(consumption[consumption > 0])
    value = np.zeros(len(capital))
    for _ in range(sweeps):
        value = np.max(utility + discount * value, axis=1)
    return value, capital[np.argmax(utility + discount * value, axis=1)]


@program(
    lambda r, big: (numpy.where(r.random(s := (3650, 300) if big else (20, 4)) < 0.1, numpy.nan, r.normal(size=s)),)
)
def climate_trends(temperature):
    anomaly = temperature - np.nanmean(temperature, axis=0)
    time = np.where(np.isnan(anomaly), np.nan, np.arange(len(anomaly))[:, None] / 365)
    time -= np.nanmean(time, axis=0)
    trend = np.nansum(time * anomaly, axis=0) / np.nansum(time**2, axis=0)
    return trend, np.count_nonzero(anomaly > 2 * np.nanstd(anomaly, axis=0), axis=0)


@program(lambda r, big: (r.poisson(3, (n := 2000 if big else 6, 200)), r.uniform(1, 5, n), r.uniform(1, 9, n)))
def negative_binomial(counts, mean, dispersion):
    r, mu = dispersion[:, None], mean[:, None]
    logs = (
        gammaln(counts + r)
        - gammaln(r)
        - gammaln(counts + 1)
        + r * np.log(r / (r + mu))
        + counts * np.log(mu / (r + mu))
    )
    return logs.sum(axis=1)


@program(lambda r, big: (r.integers(0, 2**32, 10**6 if big else 9, dtype="uint32"),))
def hash_buckets(keys):
    h = keys ^ (keys >> 16)
    h *= np.uint32(0x85EBCA6B)
    h ^= h >> 13
    h *= np.uint32(0xC2B2AE35)
    h ^= h >> 16
    return h, np.histogram(h % 1000, bins=20, range=(0, 1000))[0]


@program(lambda r, big: (r.uniform(1, 9, (150, 150) if big else (5, 5)),))
def shortest_paths(lengths):
    d = lengths.copy()
    np.fill_diagonal(d, 0)
    for k in range(len(d)):
        d = np.minimum(d, d[:, k, None] + d[k])
    return d


@program(lambda r, big: (numpy.exp(-(numpy.linspace(-9, 9, n := 4096 if big else 16) ** 2)) + 0j, r.random(n), 0.01))
def schroedinger(psi, potential, dt):
    k = 2 * np.pi * np.fft.fftfreq(len(psi), 0.1)
    kick, drift = np.exp(-0.5j * dt * potential), np.exp(-0.5j * dt * k**2)
    for _ in range(10):
        psi = kick * np.fft.ifft(drift * np.fft.fft(kick * psi))
    return psi, np.sum(np.abs(psi) ** 2)
