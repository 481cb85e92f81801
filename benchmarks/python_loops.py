"""Everyday loops, in plain Python that Numba also compiles. ``PROGRAMS`` has each with a maker of its arguments."""

import math

import numpy as np

PROGRAMS = {}


def program(arguments):
    """``arguments`` takes a generator and a size, of which the work is about proportional to the square."""

    def enter(function):
        PROGRAMS[function.__name__] = function, arguments
        return function

    return enter


def words(rng, n):
    return rng.integers(0, 4, n), rng.integers(0, 4, n + 1)


def signal(rng, n):
    return (rng.normal(size=n * n),)


def system(rng, n):
    a = rng.uniform(-1, 1, (n, n))
    return a + a.T + 4 * n**0.5 * np.eye(n), rng.normal(size=n)


def distances(rng, n):
    return (rng.uniform(1, 100, (n, n)),)


def graph(rng, n):
    """As the starts of each node's edges, and their ends."""
    nodes = n * n // 8
    return np.concatenate([[0], np.cumsum(counts := rng.integers(1, 6, nodes))]), rng.integers(0, nodes, counts.sum())


# Dynamic programmes.


@program(words)
def edit_distance(a, b):
    previous = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        row = np.empty(len(b) + 1, np.int64)
        row[0] = i
        for j in range(1, len(b) + 1):
            row[j] = min(previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (0 if a[i - 1] == b[j - 1] else 1))
        previous = row
    return previous[-1]


@program(words)
def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            if x == y:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


@program(lambda rng, n: (rng.normal(size=n), rng.normal(size=n)))
def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = (a[i] - b[j]) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return math.sqrt(cost[-1, -1])


@program(lambda rng, n: (rng.integers(1, 20, n), rng.uniform(size=n), np.zeros(2 * n)))
def knapsack(weights, values, empty):
    best = empty.copy()
    for weight, value in zip(weights, values):  # noqa: B905  (Numba has no strict)
        for room in range(len(best) - 1, weight - 1, -1):
            if best[room - weight] + value > best[room]:
                best[room] = best[room - weight] + value
    return best


@program(lambda rng, n: (-rng.uniform(size=(12, 12)), -rng.uniform(size=(12, 5)), rng.integers(0, 5, n * n // 50)))
def viterbi(moves, emissions, seen):
    score, back = emissions[:, seen[0]].copy(), np.zeros((len(seen), len(moves)), np.int64)
    for t in range(1, len(seen)):
        following = np.empty_like(score)
        for state in range(len(moves)):
            ways = score + moves[:, state]
            back[t, state] = np.argmax(ways)
            following[state] = ways[back[t, state]] + emissions[state, seen[t]]
        score = following
    path = np.zeros(len(seen), np.int64)
    path[-1] = np.argmax(score)
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


# Samplers, on numbers that were drawn before.


@program(lambda rng, n: (rng.normal(size=n * n // 4), rng.uniform(size=n * n // 4)))
def metropolis(steps, chances):
    chain, x = np.empty(len(steps)), 0.0
    for i in range(len(steps)):
        y = x + steps[i]
        if chances[i] < math.exp((x * x - 1) ** 2 - (y * y - 1) ** 2):
            x = y
        chain[i] = x
    return chain


@program(lambda rng, n: (rng.choice([-1, 1], (n // 4, n // 4)), rng.uniform(size=(10, n // 4, n // 4))))
def ising(start, chances):
    spins, n = start.copy(), len(start)
    for sweep in chances:
        for i in range(n):
            for j in range(n):
                field = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
                change = 2 * spins[i, j] * field
                if change <= 0 or sweep[i, j] < math.exp(-0.44 * change):
                    spins[i, j] = -spins[i, j]
    return spins


@program(lambda rng, n: (rng.uniform(size=(n * n // 4, 2)),))
def gillespie(draws):
    well, ill, t, k = len(draws) // 2, 20, 0.0, 0
    while ill > 0 and k < len(draws):
        catching, healing = 6.0 * well * ill / len(draws), 1.0 * ill
        t -= math.log(draws[k, 0]) / (catching + healing)
        if draws[k, 1] * (catching + healing) < catching:
            well, ill = well - 1, ill + 1
        else:
            ill -= 1
        k += 1
    return t, well


@program(lambda rng, n: (rng.dirichlet(np.ones(n * n)), rng.uniform()))
def resample(weights, offset):
    chosen, total, j = np.zeros(len(weights), np.int64), weights[0], 0
    for i in range(len(weights)):
        while total < (i + offset) / len(weights) and j < len(weights) - 1:
            j += 1
            total += weights[j]
        chosen[i] = j
    return chosen


@program(lambda rng, n: (np.cumsum(rng.dirichlet(np.ones(20), 20), 1), rng.uniform(size=n * n // 4)))
def markov_chain(thresholds, draws):
    visits, state = np.zeros(len(thresholds), np.int64), 0
    for u in draws:
        for k in range(len(thresholds)):
            if u < thresholds[state, k]:
                break
        state = k
        visits[state] += 1
    return visits


# Iterative solvers.


@program(system)
def gauss_seidel(a, b):
    x = np.zeros_like(b)
    while True:
        old = x.copy()
        for i in range(len(b)):
            x[i] = (b[i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
        if np.abs(x - old).max() < 1e-9:
            return x


@program(system)
def conjugate_gradients(a, b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    size = r @ r
    for _ in range(len(b)):
        q = a @ p
        step = size / (p @ q)
        x += step * p
        r -= step * q
        size, before = r @ r, size
        if math.sqrt(size) < 1e-10:
            break
        p = r + size / before * p
    return x


@program(lambda rng, n: (rng.uniform(0, 6, n * n // 16), 0.6))
def kepler(anomalies, eccentricity):
    found = np.empty_like(anomalies)
    for i, mean in enumerate(anomalies):
        e, step = mean, 1.0
        while abs(step) > 1e-12:
            step = (e - eccentricity * math.sin(e) - mean) / (1 - eccentricity * math.cos(e))
            e -= step
        found[i] = e
    return found


@program(lambda rng, n: (rng.uniform(size=(3, n * n)) + np.array([[0], [3], [0]]), rng.normal(size=n * n)))
def tridiagonal(bands, rhs):
    below, diagonal, above, x = bands[0], bands[1].copy(), bands[2], rhs.copy()
    for i in range(1, len(x)):
        factor = below[i] / diagonal[i - 1]
        diagonal[i] -= factor * above[i - 1]
        x[i] -= factor * x[i - 1]
    x[-1] /= diagonal[-1]
    for i in range(len(x) - 2, -1, -1):
        x[i] = (x[i] - above[i] * x[i + 1]) / diagonal[i]
    return x


@program(lambda rng, n: (np.linspace(-2, 0.6, n // 4), np.linspace(-1.2, 1.2, n // 4)))
def mandelbrot(xs, ys):
    counts = np.zeros((len(ys), len(xs)), np.int64)
    for i in range(len(ys)):
        for j in range(len(xs)):
            x, y, k = 0.0, 0.0, 0
            while k < 100 and x * x + y * y <= 4:
                x, y = x * x - y * y + xs[j], 2 * x * y + ys[i]
                k += 1
            counts[i, j] = k
    return counts


# Walks of graphs.


@program(graph)
def breadth_first(starts, ends):
    depth, queue = np.full(len(starts) - 1, -1), np.zeros(len(starts) - 1, np.int64)
    depth[0], head, tail = 0, 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for other in ends[starts[node] : starts[node + 1]]:
            if depth[other] < 0:
                depth[other], queue[tail] = depth[node] + 1, other
                tail += 1
    return depth


@program(distances)
def dijkstra(lengths):
    best, done = np.full(len(lengths), np.inf), np.zeros(len(lengths), np.bool_)
    best[0] = 0
    for _ in range(len(lengths)):
        node = -1
        for k in range(len(lengths)):
            if not done[k] and (node < 0 or best[k] < best[node]):
                node = k
        done[node] = True
        for k in range(len(lengths)):
            best[k] = min(best[k], best[node] + lengths[node, k])
    return best


@program(lambda rng, n: distances(rng, n // 4))
def floyd_warshall(lengths):
    d = lengths.copy()
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


@program(lambda rng, n: (rng.integers(0, n * n // 8, (n * n // 8, 2)),))
def union_find(edges):
    parent, parts = np.arange(len(edges)), len(edges)
    for k in range(len(edges)):
        a, b = edges[k, 0], edges[k, 1]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        if a != b:
            parent[a] = b
            parts -= 1
    return parts


@program(graph)
def page_rank(starts, ends):
    n = len(starts) - 1
    rank = np.full(n, 1 / n)
    for _ in range(20):
        following = np.full(n, 0.15 / n)
        for node in range(n):
            share = 0.85 * rank[node] / (starts[node + 1] - starts[node])
            for edge in range(starts[node], starts[node + 1]):
                following[ends[edge]] += share
        rank = following
    return rank


# Filters.


@program(lambda rng, n: signal(rng, n // 8))
def kalman(readings):
    move, x, p = np.array([[1.0, 0.1], [0.0, 1.0]]), np.zeros(2), np.eye(2)
    track = np.empty((len(readings), 2))
    for t, z in enumerate(readings):
        x, p = move @ x, move @ p @ move.T + 0.01 * np.eye(2)
        gain = p[:, 0] / (p[0, 0] + 0.5)
        x, p = x + gain * (z - x[0]), p - np.outer(gain, p[0])
        track[t] = x
    return track


@program(signal)
def biquad(x):
    y, s1, s2 = np.empty_like(x), 0.0, 0.0
    for i in range(len(x)):
        y[i] = 0.2 * x[i] + s1
        s1, s2 = 0.4 * x[i] + 0.37 * y[i] + s2, 0.2 * x[i] - 0.2 * y[i]
    return y


@program(lambda rng, n: (*signal(rng, n // 4), *signal(rng, n // 4)))
def least_mean_squares(x, wanted):
    taps = np.zeros(16)
    for t in range(16, len(x)):
        window = x[t - 16 : t]
        taps += 0.01 * (wanted[t] - taps @ window) * window
    return taps


@program(signal)
def change_points(x):
    alarms, high, low = np.zeros(len(x), np.int8), 0.0, 0.0
    for i, value in enumerate(x):
        high, low = max(0.0, high + value - 0.5), min(0.0, low + value + 0.5)
        if high > 4:
            alarms[i], high = 1, 0.0
        elif low < -4:
            alarms[i], low = -1, 0.0
    return alarms


@program(lambda rng, n: (rng.uniform(size=(n, n)),))
def dither(image):
    out = image.copy()
    rows, columns = out.shape
    for i in range(rows - 1):
        for j in range(1, columns - 1):
            level = 1.0 if out[i, j] > 0.5 else 0.0
            error, out[i, j] = out[i, j] - level, level
            out[i, j + 1] += error * 7 / 16
            out[i + 1, j - 1] += error * 3 / 16
            out[i + 1, j] += error * 5 / 16
            out[i + 1, j + 1] += error / 16
    return out
