"""Every threshold that decides how a program is computed, as opposed to what it computes.

A cost is roughly a count of instructions, and a size is in elements.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    vector_bytes: int
    threads: int = 1  # it bears only on choices that leave every bit as it is

    # What is stored.
    cheap: int = 2  # an expression that costs no more is computed again wherever it is read
    repeated: int = 20  # and so is one of this cost that no cache would hold
    costly: int = 120  # one that costs more, or is deeper, is stored even for one reader
    small_copy: int = 256  # a copy of this size is not worth avoiding
    large_update: int = 2**15  # for a smaller update, a new array costs less than holding the signals
    large_transpose: int = 2**14  # its copy is made in squares

    # Fusion.
    look_back: int = 12  # steps
    most_parts: int = 100  # of one nest's expressions: beyond it, code is slow to compile and runs out of registers
    small_nest: int = 256  # nests of this size are joined even if they have nothing in common, to save a call
    most_shift: int = 4  # positions between the windows whose additions are joined

    # Strips.
    large_run: int = 2**23  # the bytes that a run of steps must move more than once, for strips to pay;
    long_loop: int = 400_000  # or the cost of its loops
    look_ahead: int = 24  # steps that do not belong to a run, among those that do
    strip_bytes: int = 2**18  # what a strip may touch: a part of the second cache
    least_strip: int = 64  # elements of its largest nest,
    least_stretch: int = 1024  # bytes that lie together,
    strip_rows: int = 96  # and rows of a product, which repay a copy of the right operand
    many_strips: int = 16  # enough for threads

    # Waves.
    long_evolution: int = 400_000_000  # the cost of a loop over time whose tiling repays its code in a few calls
    few_sweeps: int = 2  # the least steps of a wave,
    deepest_wave: int = 16  # and the most
    wave_bytes: int = 2**15  # of the rows that it takes at once
    near_wave: int = 2**19  # the bytes of all its rows: a part of the second cache,
    far_wave: int = 2**22  # or of the third if rows are long

    # Vectors and reductions.
    light: int = 30  # the cost up to which two vectors at a time still fit in the registers
    longest_run: int = 1024  # float32 terms that may be added one after another
    large_reduction: int = 2**15  # one of this size is made in parts,
    reduction_parts: int = 32  # at least so many
    large_rows: int = 2**16  # from this size on, the totals of several rows are made side by side,
    many_rows: int = 32  # if there are so many
    block: int = 64  # of an axis in which the largest element is sought

    # Products.
    few_terms: int = 512  # a product with no more multiplications is a nest
    narrow: int = 4  # so is one with so few columns
    long_sum: int = 64  # and so many terms, whose vectors then run along those
    large_product: int = 256  # with more terms and columns, it repays a copy of a left operand with scattered rows
    few_rows: int = 64  # do not repay a copy of the right operand
    wide_row: int = 2048  # bytes of the result, among which a last wide tile that is moved back repeats little
    uncached: int = 2**20  # a right operand of this size comes from memory
    product_units: int = 16  # long sums are split until there are so many units of work for threads
    long_recurrence: int = 2**20  # the multiplications in a loop, from which on its steps' sums are made in groups
    least_group: int = 16  # of so many steps, or a few times as many
    few_channels: int = 8  # fewer leave most of a vector idle
    most_phases: int = 9  # of a strided convolution's gradient

    # Factorisations.
    large_matrix: int = 384  # rows, from which on most of the work is left to our products
    factor_block: int = 128  # the columns that LAPACK then takes at a time

    # Fourier transforms.
    lone_transform: int = 200  # points: with more, one by itself is folded into a matrix
    long_transform: int = 4096  # and so is a stack, since a vector of them is beyond the second cache
    longest_folded: int = 2**15  # SciPy is as fast for more,
    longest_real: int = 2**11  # or for more that are real, with which it has half the work

    # Sorting.
    short_row: int = 16  # is ordered in less time than NumPy takes to start
    sparse_best: int = 100  # the first few are picked from a row that is so many times as long

    # Threads.
    share: int = 8_000  # the least cost that is worth handing to another thread
    shared_loop: int = 100_000  # the least cost of a loop whose steps threads share,
    few_steps: int = 8  # its fewest steps,
    most_private: int = 2**18  # and the most that each thread then needs for itself

    # Loops.
    registers: int = 8  # an array of this size stays in registers, and such a length is written into the code
    few_lanes: int = 16  # the steps of a loop that are worth taking side by side
    small_step: int = 150  # a nest that costs no more is written into its loop's function
    most_inlined: int = 1500  # the code of the nests in one such function
    trivial: int = 24  # with no more than this, which is less than one exp, its own speed does not matter
    call: int = 20  # the cost of calling a kernel
    patience: int = 50_000_000  # the cost between two looks for signals, which is some tens of milliseconds
    last_loops: int = 500_000_000  # the cost of the loops that signals may be kept waiting for, to update in place
    usual_length: int = 64  # what is expected of a length that depends on data
