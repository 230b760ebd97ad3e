"""A vector of `LANES` fp32 numbers, as a value that kernels keep in registers, with `+`, `-`, `*` and `/`.

LLVM vectorises plain loops by itself, but not short ones, and it never keeps a product's sums in registers.
Matrices may have any strides, but a row that is loaded or stored must be contiguous. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

FEATURES = numba.config.CPU_FEATURES
FEATURES = llvmlite.binding.get_host_cpu_features().flatten() if FEATURES is None else FEATURES
LANES = 16
# Whether a vector is one register. Else LLVM spreads it over several.
IN_ONE_REGISTER = "+avx512bw" in FEATURES

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("seqrec_dist.Vector")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


VECTOR = _Vector()
Vector = Any  # for annotations


def _instruction(returns: Any) -> Callable[[Callable[..., Any]], Any]:
    """Lets kernels call a function that takes an LLVM builder and vectors. A number stands for a vector full of it."""

    def define(build: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            typed = zip(cgutils.unpack_tuple(builder, values[0]), signature.args[0], strict=True)
            return build(builder, *(_as_vector(context, builder, *pair) for pair in typed))

        return intrinsic(lambda _, *kinds: (returns(types.StarArgTuple.from_types(kinds)), generate))

    return define


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == VECTOR else repeat(builder, context.cast(builder, value, kind, types.float32))


def repeat(builder: Any, number: Any, lanes: int = LANES) -> Any:
    empty, zeros = ir.VectorType(number.type, lanes)(ir.Undefined), ir.VectorType(_INT, lanes)(None)
    return builder.shuffle_vector(builder.insert_element(empty, number, _INT(0)), empty, zeros)


def call_llvm(builder: Any, name: str, returns: Any, *values: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), values, **flags)


def _define_operator(name: str, *operators: Any) -> None:
    # `contract` lets a product and a sum become one instruction.
    apply = _instruction(VECTOR)(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))
    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: apply(a, b)) if VECTOR in (a, b) else None)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


@_instruction(VECTOR)
def full(builder: Any, number: Any) -> Any:
    """A vector with this number in each lane."""
    return number


@intrinsic
def lane_numbers(_: Any) -> Any:
    """The vector 0, 1, 2 and so on."""
    return VECTOR(), lambda *_: _FLOATS(list(map(float, range(LANES))))


@_instruction(VECTOR)
def sqrt(builder: Any, x: Any) -> Any:
    return call_llvm(builder, f"sqrt.v{LANES}f32", _FLOATS, x)


@_instruction(VECTOR)
def where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a < b, then, otherwise)`"""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_instruction(types.uint64)
def lanes_less(builder: Any, a: Any, b: Any) -> Any:
    """An integer with a bit for each lane in which `a < b`."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES)), ir.IntType(64))


@_instruction(types.float32)
def total(builder: Any, x: Any) -> Any:
    """The sum of the lanes."""
    zero = ir.FloatType()(-0.0)
    return call_llvm(builder, f"vector.reduce.fadd.v{LANES}f32", zero.type, zero, x, fastmath=["reassoc"])


@_instruction(types.float32)
def largest(builder: Any, x: Any) -> Any:
    """The largest of the lanes."""
    return call_llvm(builder, f"vector.reduce.fmax.v{LANES}f32", ir.FloatType(), x, fastmath=["nnan"])


@_instruction(VECTOR)
def exp2(builder: Any, x: Any) -> Any:
    """`2 ** x` for x up to 127, to about 2e-7 of it, and 0 below -126.5."""
    x = builder.select(builder.fcmp_ordered("<", x, _FLOATS(-127.0)), _FLOATS(-127.0), x)
    # Adding this number rounds x, and leaves an exponent's bits for it at the low end.
    shift = _FLOATS(1.5 * 2**23 + 127)
    shifted = builder.fadd(x, shift)
    rest, power = builder.fsub(x, builder.fsub(shifted, shift)), _FLOATS(1.3264727e-3)
    for factor in (9.6715129e-3, 5.5507336e-2, 0.24022242, 0.69314698, 1.0):
        power = call_llvm(builder, f"fmuladd.v{LANES}f32", _FLOATS, power, rest, _FLOATS(factor))
    return builder.fmul(power, builder.bitcast(builder.shl(builder.bitcast(shifted, _INTS), _INTS(23)), _FLOATS))


@_instruction(VECTOR)
def rough_exp2(builder: Any, x: Any) -> Any:
    """`2 ** x` for x from -126 to 127, with straight lines between the whole powers: up to 6% too large."""
    bits = call_llvm(builder, f"fmuladd.v{LANES}f32", _FLOATS, x, _FLOATS(2.0**23), _FLOATS(127 * 2.0**23))
    return builder.bitcast(builder.fptosi(bits, _INTS), _FLOATS)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The pointer to an entry, for a call that starts with a matrix, a row and a column."""
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, kind, matrix, list(values[1:3]))


def first_lanes(builder: Any, count: Any, lanes: int = LANES) -> Any:
    numbers = ir.VectorType(_INT, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, _INT), lanes))


@intrinsic
def broadcast(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """A vector with `matrix[row, column]` in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return repeat(builder, builder.load(_address(context, builder, signature, values)))

    return VECTOR(matrix, types.intp, types.intp), generate


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The entries of a row of fp32 or int16 from `column` on, and zeros past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, name = (ir.VectorType(ir.IntType(16), LANES), "i16") if matrix.dtype == types.int16 else (_FLOATS, "f32")
        pointer, left = _row_from(context, builder, signature, values, kind)
        loaded = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(pointer, align=2), loaded)
            with partial:
                arguments = pointer, _INT(2), first_lanes(builder, left), kind(None)
                builder.store(call_llvm(builder, f"masked.load.v{LANES}{name}.p0", kind, *arguments), loaded)
        return builder.load(loaded) if kind is _FLOATS else builder.sitofp(builder.load(loaded), _FLOATS)

    return VECTOR(matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Writes a vector into a row from `column` on, as far as the row reaches."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, left = _row_from(context, builder, signature, values, _FLOATS)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (whole, partial):
            with whole:
                builder.store(values[3], pointer, align=4)
            with partial:
                _store_first(builder, values[3], pointer, left)

    return types.void(matrix, types.intp, types.intp, VECTOR), generate


def _store_first(builder: Any, vector: Any, pointer: Any, count: Any) -> None:
    """Writes some of the lanes. AVX2's masked store is so slow on AMD's CPUs that halving the vector is faster."""
    if IN_ONE_REGISTER:
        arguments = vector, pointer, _INT(4), first_lanes(builder, count)
        call_llvm(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)
    elif half := vector.type.count // 2:
        lanes = ir.VectorType(_INT, half)
        low, high = (builder.shuffle_vector(vector, vector, lanes(list(range(at, at + half)))) for at in (0, half))
        pointer, size = builder.bitcast(pointer, low.type.as_pointer()), count.type(half)
        with builder.if_else(builder.icmp_signed(">=", count, size)) as (enough, fewer):
            with enough:
                builder.store(low, pointer, align=4)
                _store_first(builder, high, builder.gep(pointer, [_INT(1)]), builder.sub(count, size))
            with fewer:
                _store_first(builder, low, pointer, count)


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Has the CPU start to fetch an entry from memory."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(3), _INT(1))

    return types.void(matrix, types.intp, types.intp), generate


def _row_from(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> tuple[Any, Any]:
    """The pointer to the vector that starts at an entry, and the number of entries left in its row."""
    width = builder.extract_value(context.make_array(signature.args[0])(context, builder, values[0]).shape, 1)
    pointer = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
    return pointer, builder.sub(width, values[2])
