"""Explicit vectors of float64 for kernels.

A kernel that holds its sums in vector registers runs several times faster than what the
auto-vectoriser makes of plain loops. These are LLVM's portable vectors, which it splits to fit any
processor. They support + - * /, with a number on either side.

An index is a tuple; axes that it leaves off are 0. Arrays must be C-contiguous.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

PANEL = 32  # rows in a panel
OCTET = 8  # the side of a square, and the lanes in a lane-major block


def _register_width() -> int:
    """Of the processor that Numba compiles for. Its cache is keyed by the same features."""
    chosen = config.CPU_FEATURES
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    return 8 if "+avx512f" in features else 4 if {"+avx", "+neon"} & {*features} else 2


# NEON's 32 registers of two numbers count as 16 of four. No layout of the data depends on these.
REGISTER = _register_width()
WIDE = 4 * REGISTER  # rows at a time: enough to hide latency, and few enough not to spill
HALF = WIDE // 2

type Vector = Any
type _Typed = tuple[Any, Callable[..., Any]] | None

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_FUSABLE = ("contract",)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Vector{width}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(_DOUBLE, vector.width))


def _primitive(typer: Callable[..., _Typed]) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def _shuffle(builder: Any, left: Any, right: Any, picks: Any) -> Any:
    order = list(picks)
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(order))(order))


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        picks = range(2 * parts[0].type.count)
        parts = [_shuffle(builder, parts[i], parts[i + 1], picks) for i in range(0, len(parts), 2)]
    return parts[0]


def _lines(builder: Any, vector: Any, width: int) -> list[Any]:
    firsts = range(0, vector.type.count, width)
    return [_shuffle(builder, vector, vector, range(first, first + width)) for first in firsts]


def _folded(builder: Any, vector: Any, width: int) -> Any:
    while vector.type.count > width:
        vector = builder.fadd(*_lines(builder, vector, vector.type.count // 2))
    return vector


def _spread(context: Any, builder: Any, kind: Any, value: Any, width: int) -> Any:
    if isinstance(kind, _VectorType):
        return value
    number = context.cast(builder, value, kind, types.float64)
    single = builder.insert_element(ir.VectorType(_DOUBLE, 1)(ir.Undefined), number, _INT32(0))
    return _shuffle(builder, single, single, [0] * width)


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    width = signature.return_type.width
    pairs = zip(signature.args, args, strict=True)
    return [_spread(context, builder, kind, value, width) for kind, value in pairs]


def _widest(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, _VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _define_operator(instruction: str, *functions: Any) -> None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _operands(context, builder, signature, args)
        return getattr(builder, instruction)(*operands, flags=_FUSABLE)

    for function in functions:
        type_callable(function)(lambda context: lambda left, right: _widest(left, right))
        lower_builtin(function, _VectorType, _VectorType)(emit)
        lower_builtin(function, _VectorType, types.Number)(emit)
        lower_builtin(function, types.Number, _VectorType)(emit)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


class _Cursor:
    """A position in an array, from the (array, index) arguments of a primitive."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        if kinds[0].layout != "C":
            raise TypeError("vector kernels need C-contiguous arrays")
        array = context.make_array(kinds[0])(context, builder, values[0])
        given = zip(kinds[1], cgutils.unpack_tuple(builder, values[1]), strict=True)
        index = [context.cast(builder, value, kind, types.intp) for kind, value in given]
        index += [_INT64(0)] * (kinds[0].ndim - len(index))
        self.builder = builder
        self.pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
        self.line_length = cgutils.unpack_tuple(builder, array.shape)[-1]

    def _address(self, width: int, line: Any) -> Any:
        pointer = self.builder.gep(self.pointer, [self.builder.mul(line, self.line_length)])
        return self.builder.bitcast(pointer, ir.VectorType(_DOUBLE, width).as_pointer())

    def load(self, width: int, line: Any = None) -> Any:
        return self.builder.load(self._address(width, line or _INT64(0)), align=8)

    def store(self, vector: Any, line: Any = None) -> None:
        self.builder.store(vector, self._address(vector.type.count, line or _INT64(0)), align=8)

    def add(self, vector: Any, line: Any = None) -> None:
        held = self.load(vector.type.count, line)
        self.store(self.builder.fadd(held, vector, flags=_FUSABLE), line)

    def codes(self) -> list[Any]:
        cells = (self.builder.gep(self.pointer, [_INT64(i)]) for i in range(OCTET))
        return [self.builder.zext(self.builder.load(cell), _INT64) for cell in cells]


@_primitive
def full(typing: Any, value: Any, width: Any) -> _Typed:
    """A vector of `width` copies of a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, value, args[0], width.literal_value)

    return _VectorType(width.literal_value)(value, width), emit


@_primitive
def load(typing: Any, array: Any, index: Any, width: Any) -> _Typed:
    """The `width` numbers that begin at an index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _Cursor(context, builder, signature.args, args).load(width.literal_value)

    return _VectorType(width.literal_value)(array, index, width), emit


@_primitive
def store(typing: Any, array: Any, index: Any, vector: Any) -> _Typed:
    """Write a vector at an index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _Cursor(context, builder, signature.args, args).store(args[2])

    return types.void(array, index, vector), emit


@_primitive
def add_to(typing: Any, array: Any, index: Any, vector: Any) -> _Typed:
    """Add a vector to the numbers at an index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _Cursor(context, builder, signature.args, args).add(args[2])

    return types.void(array, index, vector), emit


@_primitive
def load_lines(
    typing: Any, array: Any, index: Any, lines: Any, available: Any, width: Any
) -> _Typed:
    """`width` numbers from each of successive lines; those past `available` repeat the last."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cursor = _Cursor(context, builder, signature.args, args)
        last = builder.sub(args[3], _INT64(1))
        wanted = (_INT64(line) for line in range(lines.literal_value))
        reached = (builder.select(builder.icmp_signed("<", i, last), i, last) for i in wanted)
        return _joined(builder, [cursor.load(width.literal_value, line) for line in reached])

    loaded = _VectorType(width.literal_value * lines.literal_value)
    return loaded(array, index, lines, types.int64, width), emit


@_primitive
def add_to_lines(
    typing: Any, array: Any, index: Any, vector: Any, available: Any, width: Any
) -> _Typed:
    """Add each `width` numbers of a vector to successive lines, as far as lines are `available`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cursor = _Cursor(context, builder, signature.args, args)
        for line, part in enumerate(_lines(builder, args[2], width.literal_value)):
            with builder.if_then(builder.icmp_signed("<", _INT64(line), args[3])):
                cursor.add(part, _INT64(line))

    return types.void(array, index, vector, types.int64, width), emit


@_primitive
def load_coded(typing: Any, table: Any, index: Any, codes: Any, first: Any) -> _Typed:
    """A square of the table's lines named by the eight codes that begin at `first`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cursor = _Cursor(context, builder, signature.args, args)
        cursor.line_length = _INT64(OCTET)
        lines = _Cursor(context, builder, signature.args[2:], args[2:]).codes()
        return _joined(builder, [cursor.load(OCTET, line) for line in lines])

    return _VectorType(OCTET * OCTET)(table, index, codes, first), emit


@_primitive
def add_to_coded(
    typing: Any, table: Any, index: Any, codes: Any, first: Any, square: Any
) -> _Typed:
    """Add a square's lines to the table's lines named by eight codes, which may repeat."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cursor = _Cursor(context, builder, signature.args, args)
        cursor.line_length = _INT64(OCTET)
        lines = _Cursor(context, builder, signature.args[2:], args[2:]).codes()
        for line, octet in zip(lines, _lines(builder, args[4], OCTET), strict=True):
            cursor.add(octet, line)

    return types.void(table, index, codes, first, square), emit


@_primitive
def transposed(typing: Any, square: Any) -> _Typed:
    """An 8 × 8 square with its lines and columns exchanged."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lines = _lines(builder, args[0], OCTET)
        for bit in (1, 2, 4):
            low = [OCTET + i - bit if i & bit else i for i in range(OCTET)]
            for i in (i for i in range(OCTET) if not i & bit):
                pair = lines[i], lines[i + bit]
                lines[i] = _shuffle(builder, *pair, low)
                lines[i + bit] = _shuffle(builder, *pair, [pick + bit for pick in low])
        return _joined(builder, lines)

    return square(square), emit


@_primitive
def repeated(typing: Any, vector: Any, times: Any) -> _Typed:
    """Copies of a vector, end to end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _joined(builder, [args[0]] * times.literal_value)

    return _VectorType(vector.width * times.literal_value)(vector, times), emit


@_primitive
def joined(typing: Any, left: Any, right: Any) -> _Typed:
    """Two vectors of one width, end to end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _joined(builder, list(args))

    return _VectorType(2 * left.width)(left, left), emit


@_primitive
def line_sums(typing: Any, vector: Any, lines: Any) -> _Typed:
    """The sum of each of the `lines` that make up a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = _lines(builder, args[0], vector.width // lines.literal_value)
        sums = _joined(builder, [_folded(builder, part, REGISTER) for part in parts])
        while sums.type.count > lines.literal_value:
            halves = (_shuffle(builder, sums, sums, range(i, sums.type.count, 2)) for i in (0, 1))
            sums = builder.fadd(*halves)
        return sums

    return _VectorType(lines.literal_value)(vector, lines), emit


@_primitive
def total(typing: Any, vector: Any) -> _Typed:
    """The sum of a vector, added in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_folded(builder, args[0], 1), _INT32(0))

    return types.float64(vector), emit


def _chooser(comparison: str) -> Any:
    def choose(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> _Typed:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = _operands(context, builder, signature, args)
            return builder.select(builder.fcmp_ordered(comparison, *operands[:2]), *operands[2:])

        return _widest(left, right, then, otherwise)(left, right, then, otherwise), emit

    return _primitive(choose)


# if_less(a, b, then, otherwise), cell by cell. A comparison with NaN is false.
if_less = _chooser("<")
if_equal = _chooser("==")


def _on_bits(instruction: str) -> Any:
    def apply(typing: Any, vector: Any, constant: Any) -> _Typed:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            integers = ir.VectorType(_INT64, vector.width)
            operand = integers([constant.literal_value] * vector.width)
            bits = getattr(builder, instruction)(builder.bitcast(args[0], integers), operand)
            return builder.bitcast(bits, args[0].type)

        return vector(vector, constant), emit

    return _primitive(apply)


# bits_add(vector, constant) and the others treat each cell's 64 bits as an integer.
bits_add = _on_bits("add")
bits_and = _on_bits("and_")
bits_left = _on_bits("shl")
bits_right = _on_bits("lshr")
