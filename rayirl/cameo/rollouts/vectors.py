"""A numba type for a vector of LANES float32 values, and arithmetic on it as LLVM intrinsics.

Compiled code keeps such a vector in SIMD registers. A plain loop over lanes would check its arrays
for aliasing, and write each partial sum back to memory.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 64
_IR = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _IR)


VECTOR, _FIELDS = _Vector("lanes"), types.float32[:, ::1]


def _compiled(returns: Any, *takes: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns `emit(builder, *values)`, which builds LLVM IR, into a function
    that compiled code can call. An array argument reaches `emit` as a pointer to its data.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            given = [
                context.make_array(kind)(context, builder, value).data if kind == _FIELDS else value
                for kind, value in zip(takes, values, strict=True)
            ]
            return emit(builder, *given)

        # numba reads the number of arguments from the signature, so *args would not do.
        typers = {
            1: lambda context, a: (returns(*takes), generate),
            2: lambda context, a, b: (returns(*takes), generate),
            3: lambda context, a, b, c: (returns(*takes), generate),
            4: lambda context, a, b, c, d: (returns(*takes), generate),
        }
        return intrinsic(typers[len(takes)])

    return decorate


@_compiled(VECTOR, _FIELDS, types.intp)
def load(builder: ir.IRBuilder, fields: Any, row: Any) -> Any:
    """Return `fields[row]` as a vector."""
    return builder.load(_row(builder, fields, row), align=4)


@_compiled(types.void, _FIELDS, types.intp, VECTOR)
def store(builder: ir.IRBuilder, fields: Any, row: Any, value: Any) -> None:
    """Write a vector to `fields[row]`."""
    builder.store(value, _row(builder, fields, row), align=4)


@_compiled(VECTOR, types.float32)
def splat(builder: ir.IRBuilder, number: Any) -> Any:
    """Return a vector with `number` in every lane."""
    first = builder.insert_element(_IR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_compiled(VECTOR, VECTOR, VECTOR)
def add(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=["contract"])


@_compiled(VECTOR, VECTOR, VECTOR)
def times(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=["contract"])


@_compiled(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_above(builder: ir.IRBuilder, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where a > b, and `otherwise` in the rest."""
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _row(builder: ir.IRBuilder, fields: Any, row: Any) -> Any:
    return builder.gep(builder.bitcast(fields, _IR.as_pointer()), [row])
