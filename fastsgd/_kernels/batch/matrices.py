"""Symmetric matrices of up to some hundred columns: flat and padded.

At this size a call into BLAS costs more than the arithmetic, and its results depend on its threads.
"""

import math

from fastsgd._kernels.batch.scans import ROWS_AT_ONCE
from fastsgd._kernels.examples import Examples, row_number
from fastsgd._kernels.rows import DenseRows, Rows, add_row, dot, extent, is_dense, padded
from fastsgd._simd.jit import inline, kernel, subroutine
from fastsgd._simd.loads import item, load, load_before, store
from fastsgd._simd.runs import collapse, column_run, wide_run
from fastsgd._simd.types import AnyFloats, Floats, Indices
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, WIDEST, rolled, width

_MOST_SWEEPS, _PATIENCE, _LONGEST_STRIDE = 128, 5, 1.6  # sweeps, and a multiple of the best step
_WORTHWHILE, _VISIT = 0.1, 8  # of a sweep's fall for each entry; a visit's own cost in entries
Pair = tuple[int, int]
Waiting = tuple[Floats, Floats]
"""Rows that wait, and the matrix that they wait for. They follow a vector that holds the count of
rows taken and the share passed over, and there is room for `ROWS_AT_ONCE`."""
_SMALLEST_PIVOT = 1e-13  # of its diagonal entry; any less is rounding, from dependent columns


@inline
def add_tile(
    left: Floats, strides: Pair, right: Floats, shape: Pair, sign: float, at: Pair, out: AnyFloats
) -> None:
    """A tile of out += sign · left · right, four lines by a wide run, which stays in registers.
    `strides` are those of `left`, and `shape` is that of `right`."""
    (down, along), (count, side), (i, j) = strides, shape, at
    a = b = c = d = wide_run(0.0)
    entry, corner = i * down, i * side + j
    for line in rolled(j, j + count * side, side):
        x = load(right, line, a)
        a += item(left, entry) * x
        b += item(left, entry + down) * x
        c += item(left, entry + 2 * down) * x
        d += item(left, entry + 3 * down) * x
        entry += along
    store(out, corner, load(out, corner, a) + sign * a)
    store(out, corner + side, load(out, corner + side, a) + sign * b)
    store(out, corner + 2 * side, load(out, corner + 2 * side, a) + sign * c)
    store(out, corner + 3 * side, load(out, corner + 3 * side, a) + sign * d)


@subroutine
def _add_outer_products(
    lines: Floats, count: int, sign: float, first: int, end: int, side: int, matrix: Floats
) -> None:
    """matrix += sign · linesᵀ · lines, on its lines from `first` to `end` up to the diagonal."""
    for i in range(first, end, 4):
        for j in range(0, i + 4, width(wide_run(0.0))):
            add_tile(lines, (1, side), lines, (count, side), sign, (i, j), matrix)


@inline
def copy_row(rows: Rows, row: int, factor: float, shift: Floats, lines: Floats, line: int) -> None:
    """One of the `lines` becomes factor · (row + shift). All are padded."""
    (first, end), run = extent(rows, row), column_run(0.0)
    for at in rolled(0, shift.size, COLUMNS_AT_ONCE):
        x = load(shift, at, run)
        if is_dense(rows) and first + at < end:
            x += load_before(rows.values, first + at, end, run)
        store(lines, line * shift.size + at, factor * x)
    if not is_dense(rows):
        add_row(rows, row, factor, lines[line * shift.size :])


@inline
def sample_rows(
    examples: Examples, first: int, shares: Floats, limit: float, shift: Floats, sums: Waiting
) -> None:
    """Add share · a aᵀ for each a = [row, 0] + shift of a block. Rows whose share is under the
    `limit` are sampled in proportion to it (Xu and others, 2016)."""
    rows, (waiting, matrix) = examples.rows, sums
    taken, passed, lines = int(item(waiting, 0)), item(waiting, 1), waiting[WIDEST:]
    for position in range(first, min(first + ROWS_AT_ONCE, examples.stop)):
        share = item(shares, position - first)
        passed += min(share, limit)
        if share != 0.0 and passed >= limit:
            root = math.sqrt(max(share, limit))
            copy_row(rows, row_number(examples, position), root, shift, lines, taken % ROWS_AT_ONCE)
            taken, passed = taken + 1, passed - limit
            if not taken % ROWS_AT_ONCE:
                size = rows.n_columns + 1
                _add_outer_products(lines, ROWS_AT_ONCE, 1.0, 0, size, shift.size, matrix)
    waiting[0], waiting[1] = taken, passed


@inline
def add_waiting_rows(waiting: Floats, size: int, matrix: Floats) -> None:
    """And copy the lower triangle, which alone was summed, to the upper."""
    size = size if item(waiting, 0) else 0  # without rows there may be no matrix
    count = int(waiting[0]) % ROWS_AT_ONCE
    _add_outer_products(waiting[WIDEST:], count, 1.0, 0, size, padded(size), matrix)
    for i in range(size):
        for j in range(i):
            store(matrix, j * padded(size) + i, item(matrix, i * padded(size) + j))


@subroutine
def _add_line(line: Floats, count: int, factor: float, sums: Floats) -> None:
    """`sums` need not be padded."""
    for at in range(count):
        store(sums, at, item(sums, at) + factor * item(line, at))


@kernel
def cholesky_solve(matrix: Floats, side: int, diagonal: Floats, vector: Floats) -> None:
    """Replace `vector` by the solution of (matrix + diagonal) · x = vector.

    The matrix is left as the lower triangle L of Lᵀ L, with the pivots inverted; `diagonal` is used
    up, and an empty one says that this is done. A variable with no curvature, or with infinite,
    gets zero. Lines are taken off those before them in blocks, which then stay in the cache.
    """
    size = diagonal.size
    for i in range(size):
        diagonal[i] = matrix[i * side + i] = matrix[i * side + i] + diagonal[i]
    for i in range(size - 1, -1, -1):
        line, block = matrix[i * side :], i - i % ROWS_AT_ONCE
        pivot = max(item(line, i), _SMALLEST_PIVOT * item(diagonal, i))
        inverse = 1.0 / math.sqrt(pivot) if pivot > 0.0 else 0.0
        for j in range(0, i, COLUMNS_AT_ONCE):
            store(line, j, inverse * load(line, j, column_run(0.0)))
        store(line, i, inverse)
        for j in range(i - i % 4, i):
            _add_line(line, j + 1, -item(line, j), matrix[j * side :])
        if not i % 4:
            first, count = (0, ROWS_AT_ONCE) if i == block else (block, 4)
            _add_outer_products(line, min(count, size - i), -1.0, first, i, side, matrix)

    for i in range(vector.size - 1, -1, -1):
        store(vector, i, item(vector, i) * item(matrix, i * side + i))
        _add_line(matrix[i * side :], i, -item(vector, i), vector)
    for i in range(vector.size):
        known = dot(DenseRows(matrix[i * side :], 1, i), 0, 0, vector, 0.0)
        store(vector, i, (item(vector, i) - known) * item(matrix, i * side + i))


@kernel
def descend_by_coordinates(
    lines: Rows, terms: Floats, rows: Floats, queue: Indices, size: int, accuracy: float
) -> tuple[float, bool]:
    """Minimise gradient · step + step · H step / 2 + l1 · |theta + step| (Friedman, Hastie and
    Tibshirani, 2010). Here H = M - c cᵀ + ridge, with the `inverse` diagonal. Dense `lines` are M,
    and sparse ones an A with M = A h Aᵀ. Later sweeps over-relax (Young, 1954), which correlated
    columns need. A few nearly dependent ones need thousands of visits, so a coordinate that gains
    enough for its cost joins the `queue` again (after Glasmachers and Dogan, 2013).

    `rows` has h, and h · linesᵀ · step. The `queue` begins with the `size` coordinates that may
    move. Returns about twice the fall, and whether a sweep's was small.
    """
    step, theta, gradient, l1, inverse = terms[0], terms[1], terms[2], terms[3], terms[4]
    ridge, c, h, products = terms[5], terms[6], rows[0], rows[1]
    total, along_c, worth = 0.0, 0.0, math.inf
    for sweep in range(_MOST_SWEEPS):
        fall, cost, stride = 0.0, 1, min(1.0 + sweep / _PATIENCE, _LONGEST_STRIDE)
        visit, end = 0, size
        while visit < end:
            j, visit = item(queue, visit), visit + 1
            slope = gradient[j] + ridge[j] * step[j] - c[j] * along_c
            slope += products[j] if is_dense(lines) else dot(lines, j, j, products, 0.0)
            rate, (first, last) = stride * inverse[j], extent(lines, j)
            aim, limit = theta[j] + step[j] - slope * rate, l1[j] * rate
            moved = aim - min(max(aim, -limit), limit) - theta[j]
            change, cost = moved - step[j], cost + (last - first + _VISIT) * (visit <= size)
            if inverse[j] and change:
                add_row(lines, j, change, products, True, h)
                step[j], along_c, gain = moved, along_c + change * c[j], change**2 / inverse[j]
                total, fall = total + gain, fall + gain * (visit <= size)
                queue[end] = j  # it stays if the end moves on
                end += gain > worth * (last - first + _VISIT) and end + 1 < queue.size
        if not fall > accuracy * accuracy * total:
            return total, True
        worth = _WORTHWHILE * fall / cost
    return total, False


@inline
def times_vector(matrix: Floats, size: int, vector: Floats, product: Floats) -> float:
    """product = matrix · vector, with both triangles filled. Returns vector · product."""
    side, total = padded(size), wide_run(0.0)
    for j in range(0, side, width(total)):
        a = b = c = d = wide_run(0.0)  # four sums, so that the additions overlap
        for i in rolled(0, size, 4):
            a += item(vector, i) * load(matrix, i * side + j, a)
            b += item(vector, i + 1) * load(matrix, (i + 1) * side + j, a)
            c += item(vector, i + 2) * load(matrix, (i + 2) * side + j, a)
            d += item(vector, i + 3) * load(matrix, (i + 3) * side + j, a)
        store(product, j, (a + b) + (c + d))
        total += load(product, j, a) * load(vector, j, a)
    return max(collapse(total, 0.0), 0.0)


@inline
def subtract_outer_product(matrix: Floats, size: int, factor: float, vector: Floats) -> None:
    """In both triangles, which stay exactly equal."""
    side, root = padded(size), math.sqrt(factor)
    for j in range(0, side, width(wide_run(0.0))):
        x = root * load(vector, j, wide_run(0.0))
        for i in rolled(0, size, 1):
            store(matrix, i * side + j, load(matrix, i * side + j, x) - root * item(vector, i) * x)


@kernel
def relax(
    matrix: Floats, vectors: Floats, is_residual: bool, rate: float, tol: float, changes: Floats
) -> int:
    """Batch gradient descent on squared error, without X. With A = [1, X], the gradient AᵀAθ - Aᵀy
    and the residual Aθ - y both follow v ← v - rate · M v, where the matrix M is AᵀA for the one
    and AAᵀ for the other. θ follows from the sum of all the v.

    It steps until `changes`, of the summed squared error, is full, or one is small or not finite.
    `vectors` holds v, the running sum, and scratch space, all padded. Returns the steps taken.
    """
    vector, total, moves = vectors[0], vectors[1], vectors[2]
    for step in range(changes.size):
        times_vector(matrix, vector.size, vector, moves)
        # The change is a product of small terms, never a difference of two large losses.
        terms = column_run(0.0)
        for at in rolled(0, vector.size, COLUMNS_AT_ONCE):
            old, move = load(vector, at, terms), rate * load(moves, at, terms)
            terms -= (move if is_residual else rate * old) * (2.0 * old - move)
            store(total, at, load(total, at, terms) + old)
            store(vector, at, old - move)
        changes[step] = change = collapse(terms, 0.0)
        if abs(change) < tol or not math.isfinite(change):
            return step + 1
    return changes.size
