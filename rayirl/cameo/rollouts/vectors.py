"""All the lanes of one field as a single value, which compiled code keeps in SIMD registers.

A loop over lanes would check for overlap, and write each partial sum back to memory.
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
    """Turns `emit(builder, *values)`, which writes LLVM, into a function for compiled code."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = [
                context.make_array(kind)(context, builder, value).data if kind == _FIELDS else value
                for kind, value in zip(takes, values, strict=True)
            ]
            return emit(builder, *given)

        typers = {
            1: lambda context, a: (returns(*takes), generate),
            2: lambda context, a, b: (returns(*takes), generate),
            3: lambda context, a, b, c: (returns(*takes), generate),
            4: lambda context, a, b, c, d: (returns(*takes), generate),
        }
        return intrinsic(typers[len(takes)])

    return decorate


@_compiled(VECTOR, _FIELDS, types.intp)
def load(builder: Any, fields: Any, row: Any) -> Any:
    return builder.load(_row(builder, fields, row), align=4)


@_compiled(types.void, _FIELDS, types.intp, VECTOR)
def store(builder: Any, fields: Any, row: Any, value: Any) -> None:
    builder.store(value, _row(builder, fields, row), align=4)


@_compiled(VECTOR, types.float32)
def splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_IR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_compiled(VECTOR, VECTOR, VECTOR)
def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=["contract"])


@_compiled(VECTOR, VECTOR, VECTOR)
def times(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=["contract"])


@_compiled(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_above(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _row(builder: Any, fields: Any, row: Any) -> Any:
    return builder.gep(builder.bitcast(fields, _IR.as_pointer()), [row])
