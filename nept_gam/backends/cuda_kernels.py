"""The row loops of the GPU, as CUDA source. Nothing here imports CuPy.

Arrays are flat and in C order, and a null `start`, `weights` or `order` means none. Every kernel
strides over its work, so any grid gives the same result. They use no warp-level instruction, which
lets the tests run the same source on the CPU.
"""

_COMMON = """
typedef long long integer;

#define EACH(item, count) \\
    for (integer item = (integer)blockIdx.x * blockDim.x + threadIdx.x; item < (count); \\
         item += (integer)gridDim.x * blockDim.x)

// Where row i's products begin in a flat matrix.
__device__ inline integer corner_of(
    integer i, const integer* a_start, const integer* b_start, integer stride
) {
    return (a_start ? a_start[i] * stride : 0) + (b_start ? b_start[i] : 0);
}
"""

_PIECEWISE = """
extern "C" __global__ void piecewise(
    integer count, const double* x, const double* breaks, integer pieces,
    const double* coefficients, integer terms, integer width, const integer* starts,
    double* values, integer* start
) {
    EACH(item, count * width) {
        const integer i = item / width, j = item - i * width;
        const double point = x[i];
        integer piece = 0, last = pieces - 1;
        while (piece < last) {
            const integer middle = (piece + last + 1) >> 1;
            if (point >= breaks[middle]) piece = middle;
            else last = middle - 1;
        }
        const double t = (point - breaks[piece]) / (breaks[piece + 1] - breaks[piece]);
        const double* own = coefficients + piece * terms * width + j;
        double value = own[(terms - 1) * width];
        for (integer d = terms - 2; d >= 0; --d) value = value * t + own[d * width];
        values[item] = value;
        if (j == 0) start[i] = starts[piece];
    }
}
"""

_OUTER = """
extern "C" __global__ void outer(
    integer count, const double* a, integer a_width, const double* b, integer b_width, double* out
) {
    EACH(item, count * a_width * b_width) {
        const integer left = item / b_width;
        out[item] = a[left] * b[left / a_width * b_width + item - left * b_width];
    }
}
"""

_MULTIPLY = """
extern "C" __global__ void multiply(
    integer count, const double* values, const integer* start, const integer* offsets,
    integer width, const double* right, integer columns, double* out
) {
    EACH(item, count * columns) {
        const integer i = item / columns;
        const double* column = right + start[i] * columns + (item - i * columns);
        double total = 0;
        for (integer j = 0; j < width; ++j)
            total += values[i * width + j] * column[offsets[j] * columns];
        out[item] = total;
    }
}
"""

_ADD_LISTED = """
extern "C" __global__ void add_listed(
    integer count, const double* values, const integer* rows, const integer* places,
    const double* right, integer columns, double* out
) {
    EACH(item, count * columns) {
        const integer entry = item / columns, k = item - entry * columns;
        const double term = values[entry] * right[places[entry] * columns + k];
        atomicAdd(&out[rows[entry] * columns + k], term);
    }
}
"""

# A thread follows one pair of values through a segment of rows, and sums in a register until the
# rows move to other columns. Sorted data, the worst case for atomics, therefore needs the fewest.
# With a `private_length`, each block sums into its own copy of `out` in shared memory.
_ADD_CROSS = """
extern "C" __global__ void add_cross(
    integer count,
    const double* a, const integer* a_start, const integer* a_offsets, integer a_width,
    const double* b, const integer* b_start, const integer* b_offsets, integer b_width,
    const double* weights, const integer* order, integer segment,
    double* out, integer stride, integer private_length
) {
    extern __shared__ double shared[];
    for (integer at = threadIdx.x; at < private_length; at += blockDim.x) shared[at] = 0;
    __syncthreads();

    const integer entries = a_width * b_width;
    EACH(item, (count + segment - 1) / segment * entries) {
        const integer part = item / entries, entry = item - part * entries;
        const integer j = entry / b_width, k = entry - j * b_width;
        const integer place = a_offsets[j] * stride + b_offsets[k];
        const integer end = (part + 1) * segment < count ? (part + 1) * segment : count;
        integer position = part * segment, i = order ? order[position] : position;
        integer corner = corner_of(i, a_start, b_start, stride);
        double total = 0;
        while (corner >= 0) {
            total += a[i * a_width + j] * (weights ? weights[i] : 1.0) * b[i * b_width + k];
            integer next = -1;
            if (++position < end) {
                i = order ? order[position] : position;
                next = corner_of(i, a_start, b_start, stride);
            }
            if (next != corner) {
                if (private_length) atomicAdd(&shared[corner + place], total);
                else atomicAdd(&out[corner + place], total);
                total = 0;
                corner = next;
            }
        }
    }

    __syncthreads();
    for (integer at = threadIdx.x; at < private_length; at += blockDim.x)
        if (shared[at] != 0) atomicAdd(&out[at], shared[at]);
}
"""

# `team` neighbouring threads share a row, so that they read neighbouring entries of the matrix.
_ADD_QUADRATIC = """
extern "C" __global__ void add_quadratic(
    integer count,
    const double* a, const integer* a_start, const integer* a_offsets, integer a_width,
    const double* b, const integer* b_start, const integer* b_offsets, integer b_width,
    const double* matrix, integer stride, integer team, double* out
) {
    extern __shared__ double shared[];
    const integer teams = blockDim.x / team, member = threadIdx.x % team;
    for (integer first = blockIdx.x * teams; first < count; first += gridDim.x * teams) {
        const integer i = first + threadIdx.x / team;
        double total = 0;
        if (i < count) {
            const double* corner = matrix + corner_of(i, a_start, b_start, stride);
            for (integer k = member; k < b_width; k += team) {
                const double* column = corner + b_offsets[k];
                double image = 0;
                for (integer j = 0; j < a_width; ++j)
                    image += a[i * a_width + j] * column[a_offsets[j] * stride];
                total += image * b[i * b_width + k];
            }
        }
        shared[threadIdx.x] = total;
        __syncthreads();
        if (i < count && member == 0) {
            for (integer other = 1; other < team; ++other) total += shared[threadIdx.x + other];
            out[i] += total;
        }
        __syncthreads();
    }
}
"""

SOURCE = _COMMON + _PIECEWISE + _OUTER + _MULTIPLY + _ADD_LISTED + _ADD_CROSS + _ADD_QUADRATIC
NAMES = ("piecewise", "outer", "multiply", "add_listed", "add_cross", "add_quadratic")
