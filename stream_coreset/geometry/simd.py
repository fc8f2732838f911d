"""Explicit SIMD vectors for numba kernels.

Numba's auto-vectoriser keeps accumulators in memory. Explicit vectors stay in registers, so a distance
loop can match a BLAS product. LLVM lowers them to the host's instruction set. Offsets count elements
from the start of a C-contiguous array, and are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Four accumulators of this many float32 lanes use half of the vector registers. No result depends on it.
WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 16

_INT32 = ir.IntType(32)
_Operation = Callable[..., Any]


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, operand: _VectorType) -> None:
        element = manager.lookup(operand.dtype).get_value_type()
        super().__init__(manager, operand, ir.VectorType(element, operand.width))


def _define_intrinsic(definition: _Operation) -> _Operation:
    return cast(_Operation, intrinsic(prefer_literal=True)(definition))


def _emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: list[int]) -> Any:
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(_INT32, len(lane_indices)), lane_indices)
    )


def _emit_broadcast(builder: Any, value: Any, vector: Any) -> Any:
    zeros = vector(None)
    return _emit_shuffle(builder, builder.insert_element(zeros, value, _INT32(0)), zeros, [0] * vector.count)


@_define_intrinsic
def count_register_lanes(_: Any, array: Any) -> Any:
    """Return, as a constant, how many elements of `array` have the size of `WIDTH` float32 lanes."""
    count = WIDTH * 32 // array.dtype.bitwidth
    return types.literal(count)(array), lambda context, *_: context.get_constant(types.intp, count)


@_define_intrinsic
def load_vector(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Load `width` elements of `array` from `offset`. `width` must be a constant."""
    result = _VectorType(array.dtype, width.literal_value)

    def emit_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = context.get_value_type(result)
        return builder.load(_emit_pointer(context, builder, array, values[0], values[1], vector), align=1)

    return result(array, types.intp, width), emit_code


@_define_intrinsic
def store_vector(_: Any, array: Any, offset: Any, operand: Any) -> Any:
    """Store `operand` in `array` at `offset`, converted to the array's element type."""
    stored = _VectorType(array.dtype, operand.width)

    def emit_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = _emit_conversion(context, builder, values[2], operand, stored)
        builder.store(
            vector, _emit_pointer(context, builder, array, values[0], values[1], vector.type), align=1
        )

    return types.none(array, types.intp, operand), emit_code


def _emit_masked_access(builder: Any, name: str, vector: Any, count: Any, *operands: Any) -> Any:
    """Emit LLVM's masked `load` or `store` of the first `count` lanes."""
    indices = ir.Constant(ir.VectorType(count.type, vector.count), list(range(vector.count)))
    mask = builder.icmp_signed("<", indices, _emit_broadcast(builder, count, indices.type))
    is_load = name == "load"
    arguments = [*operands, _INT32(1), mask, *[vector(None)] * is_load]
    signature = ir.FunctionType(vector if is_load else ir.VoidType(), [value.type for value in arguments])
    full_name = f"llvm.masked.{name}.v{vector.count}{vector.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), arguments)


@_define_intrinsic
def load_padded_vector(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Like `load_vector`, but lanes past the end of `array` are not read, and are 0."""
    result = _VectorType(array.dtype, width.literal_value)

    def emit_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = context.get_value_type(result)
        pointer = _emit_pointer(context, builder, array, values[0], values[1], vector)
        count = builder.sub(context.make_array(array)(context, builder, values[0]).nitems, values[1])
        loaded, is_inside = cgutils.alloca_once(builder, vector), builder.icmp_signed(">=", count, values[2])
        with builder.if_else(is_inside, likely=True) as (inside, at_end):
            with inside:
                builder.store(builder.load(pointer, align=1), loaded)
            with at_end:
                builder.store(_emit_masked_access(builder, "load", vector, count, pointer), loaded)
        return builder.load(loaded)

    return result(array, types.intp, width), emit_code


@_define_intrinsic
def store_first_lanes(_: Any, array: Any, offset: Any, operand: Any, count: Any) -> Any:
    """Like `store_vector`, but write only the first `count` lanes. This is slower."""
    stored = _VectorType(array.dtype, operand.width)

    def emit_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = _emit_conversion(context, builder, values[2], operand, stored)
        pointer = _emit_pointer(context, builder, array, values[0], values[1], vector.type)
        _emit_masked_access(builder, "store", vector.type, values[3], vector, pointer)

    return types.none(array, types.intp, operand, types.intp), emit_code


def _emit_conversion(context: Any, builder: Any, value: Any, source: _VectorType, target: _VectorType) -> Any:
    if source == target:
        return value
    if isinstance(source.dtype, types.Integer):
        return builder.sitofp(value, context.get_value_type(target))
    if isinstance(target.dtype, types.Integer):
        return builder.fptosi(value, context.get_value_type(target))
    resize = builder.fpext if target.dtype.bitwidth > source.dtype.bitwidth else builder.fptrunc
    return resize(value, context.get_value_type(target))


@_define_intrinsic
def cast_like(_: Any, operand: Any, array: Any) -> Any:
    """Convert `operand` to the element type of `array`."""
    result = _VectorType(array.dtype, operand.width)
    return result(operand, array), lambda context, builder, _, v: _emit_conversion(
        context, builder, v[0], operand, result
    )


def _define_conversion(dtype: Any) -> _Operation:
    @_define_intrinsic
    def convert_vector(_: Any, operand: Any) -> Any:
        result = _VectorType(dtype, operand.width)
        return result(operand), lambda context, builder, _, values: _emit_conversion(
            context, builder, values[0], operand, result
        )

    return convert_vector


to_float32, to_float64 = _define_conversion(types.float32), _define_conversion(types.float64)


@_define_intrinsic
def broadcast_scalar(_: Any, value: Any, template: Any) -> Any:
    """Return a vector of the type of `template` with `value` in every lane."""

    def emit_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _emit_broadcast(builder, values[0], context.get_value_type(template))

    return template(template.dtype, template), emit_code


@_define_intrinsic
def transpose_vectors(_: Any, rows: Any) -> Any:
    """Transpose a tuple of n vectors of n lanes, where n is a power of two."""

    def emit_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors, count, half = cgutils.unpack_tuple(builder, values[0]), rows.count, rows.count // 2
        interleavings = [[start + i // 2 + i % 2 * count for i in range(count)] for start in (0, half)]
        for _ in range(half.bit_length()):
            vectors = [
                _emit_shuffle(builder, vectors[i], vectors[i + half], z)
                for i in range(half)
                for z in interleavings
            ]
        return context.make_tuple(builder, rows, vectors)

    return rows(rows), emit_code


def _define_reduction(emit_step: _Operation) -> _Operation:
    @_define_intrinsic
    def reduce_lanes(_: Any, operand: Any) -> Any:
        def emit_code(_context: Any, builder: Any, _: Any, values: Any) -> Any:
            vector, width = values[0], operand.width
            while width := width // 2:
                halves = (
                    _emit_shuffle(builder, vector, vector, list(range(s, s + width))) for s in (0, width)
                )
                vector = emit_step(builder, *halves)
            return builder.extract_element(vector, _INT32(0))

        return operand.dtype(operand), emit_code

    return reduce_lanes


# Both combine the lanes pairwise.
sum_lanes = _define_reduction(lambda builder, low, high: builder.fadd(low, high))
min_lanes = _define_reduction(
    lambda builder, low, high: builder.select(builder.fcmp_ordered("<", low, high), low, high)
)


@_define_intrinsic
def select_if_less(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Select, in each lane, `if_true` where `left < right` and `if_false` elsewhere."""

    def emit_code(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", values[0], values[1]), values[2], values[3])

    return if_true(left, right, if_true, if_false), emit_code


@_define_intrinsic
def multiply_unfused(_: Any, left: Any, right: Any) -> Any:
    """Multiply and round. Unlike `*`, this is never fused with a following addition."""
    return left(left, right), lambda _context, builder, _, values: builder.fmul(*values)


@_define_intrinsic
def add_pair_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add to each int32 lane of `sums` the dot product of two int16 pairs, packed in int32 lanes.

    This is one multiply instruction for twice as many values as in float32.
    """

    def emit_code(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        count = 2 * sums.width
        halves, widened = ir.VectorType(ir.IntType(16), count), ir.VectorType(_INT32, count)
        products = builder.mul(
            *(builder.sext(builder.bitcast(pairs, halves), widened) for pairs in values[1:])
        )
        even, odd = (_emit_shuffle(builder, products, products, list(range(i, count, 2))) for i in (0, 1))
        return builder.add(values[0], builder.add(even, odd))

    return sums(sums, left, right), emit_code


def _define_unary_intrinsic(instruction: str) -> _Operation:
    @_define_intrinsic
    def apply_instruction(_: Any, operand: Any) -> Any:
        def emit_code(_context: Any, builder: Any, _: Any, values: Any) -> Any:
            name = f"llvm.{instruction}.v{operand.width}f{operand.dtype.bitwidth}"
            signature = ir.FunctionType(values[0].type, [values[0].type])
            return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)

        return operand(operand), emit_code

    return apply_instruction


compute_abs, compute_sqrt = _define_unary_intrinsic("fabs"), _define_unary_intrinsic("sqrt")
round_to_nearest = _define_unary_intrinsic("rint")


@_define_intrinsic
def prefetch_address(_: Any, address: Any) -> Any:
    """Start loading the cache line at `address`. Any address is safe."""

    def emit_code(_context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        read, second_level, data = _INT32(0), _INT32(2), _INT32(1)
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [pointer, read, second_level, data])

    return types.none(types.intp), emit_code


def _define_binary_operator(symbol: Any, instruction: str) -> None:
    # Unlike `overload`, this emits the instruction without compiling a function for each vector type.
    def infer_result_type(left: Any, right: Any) -> Any:
        return left if isinstance(left, _VectorType) and left == right else None

    def emit_code(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=["contract"])

    type_callable(symbol)(lambda _context: infer_result_type)
    lower_builtin(symbol, _VectorType, _VectorType)(emit_code)


_define_binary_operator(operator.add, "fadd")
_define_binary_operator(operator.sub, "fsub")
_define_binary_operator(operator.mul, "fmul")
