"""The instructions of sm_80 that TVM does not print: asynchronous copies, and tensor cores.

Each is a device function. They take arrays by their bare address, so TVM adds no barrier for one,
and does not shrink it to the elements that it sees.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..builder.nest import Array
from ..compat import Expr, tir
from ..scalar import Bool, Int, as_expr
from ..vectors import bitcast, bits_of, constant, convert, is_float
from .grid import VECTOR_BYTES, Grid

#: What tensor cores multiply, by PTX's names.
FACTORS = {"float16": "f16", "bfloat16": "bf16", "int8": "s8", "uint8": "u8"}
#: A fragment has so many lines, of two vectors each.
LINES = 16

_ADDRESS = "unsigned address = __cvta_generic_to_shared(shared) + at;"
_COPY = """void {name}(
    void* shared, int at, const void* tensor, long long position, int size, bool inside) {{
  {address}
  const char* from = (const char*)tensor + position * size;
  int read = inside ? {bytes} : 0;
  asm volatile("cp.async.{cache}.shared.global [%0], [%1], {bytes}, %2;"
               :: "r"(address), "l"(from), "r"(read) : "memory");
}}"""
_WAIT = """void {name}() {{
  asm volatile("cp.async.commit_group;" ::: "memory");
  asm volatile("cp.async.wait_group {pending};" ::: "memory");
}}"""
_PUT = """void {name}(void* shared, int at, unsigned x, unsigned y, unsigned z, unsigned w) {{
  *(uint4*)((char*)shared + at) = make_uint4(x, y, z, w);
}}"""
_WORD = """unsigned {name}(const void* tensor, long long at) {{
  return ((const unsigned*)tensor)[at];
}}"""
_PAIR = """unsigned {name}(float low, float high) {{
  unsigned pair;
  asm volatile("cvt.rn.{kind}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}}"""
_FRAGMENT = """void {name}(unsigned* r, const void* shared, int at) {{
  {address}
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{turn}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}}"""
_MULTIPLY = """void {name}({sum}* c, const unsigned* a, unsigned b0, unsigned b1) {{
  asm volatile("mma.sync.aligned.{shape}.row.col.{types} "
               "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : "+{r}"(c[0]), "+{r}"(c[1]), "+{r}"(c[2]), "+{r}"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}}"""


def _defined(grid: Grid, name: str, text: str, **fields: object) -> str:
    name = f"tvm_ext_{name}"
    source = text.format(name=name, address=_ADDRESS, **fields)
    grid.define(name, f"__device__ __forceinline__ {source}")
    return name


def _run(grid: Grid, name: str, *arguments: Expr) -> None:
    grid.emit(tir.Evaluate(tir.call_extern("int32", name, *arguments)))


def word(grid: Grid, tensor: Array, at: Int) -> Expr:
    """Word number `at` of a tensor of narrower elements."""
    name = _defined(grid, "word", _WORD)
    return grid.keep(tir.call_extern("uint32", name, tensor.buffer.data, as_expr(at)))


def packed(grid: Grid, values: Sequence[Expr], dtype: str) -> list[Expr]:
    """The words that hold `values` as `dtype`."""
    bits = bits_of(dtype)
    if bits == 64:
        whole = [grid.keep(bitcast(convert(each, dtype), "uint64")) for each in values]
        return [convert(x >> constant(at, "uint64"), "uint32") for x in whole for at in (0, 32)]
    if bits == 32:
        return [bitcast(convert(each, dtype), "uint32") for each in values]
    groups = [values[at : at + 32 // bits] for at in range(0, len(values), 32 // bits)]
    if is_float(dtype):
        name = _defined(grid, f"pair_{dtype}", _PAIR, kind=FACTORS[dtype])
        pairs = ([convert(x, "float32") for x in each] for each in groups)
        return [tir.call_pure_extern("uint32", name, *each) for each in pairs]
    byte, place = constant(255, "uint32"), [constant(8 * at, "uint32") for at in range(4)]
    parts = ([(convert(x, "uint32") & byte) << place[i] for i, x in enumerate(g)] for g in groups)
    return [a | b | c | d for a, b, c, d in parts]


def wait(grid: Grid, pending: int) -> None:
    """End a group of copies, and let the block wait for all groups but the last `pending`."""
    _run(grid, _defined(grid, f"wait_{pending}", _WAIT, pending=pending))
    grid.barrier()


def multiply(grid: Grid, dtypes: Sequence[str], sums: Array, a: Array, *b: Expr) -> None:
    """Add to four `sums` a fragment times half of another, which is its words 0 and 2, or 1 and 3.

    Lane 4g + t has the columns 2t and 2t + 1 of row g, and then those of row g + 8.
    """
    floats, (left, right) = is_float(dtypes[0]), (FACTORS[each] for each in dtypes)
    kind, total, r, depth = ("f32", "float", "f", 16) if floats else ("s32", "int", "r", 32)
    fields = {"shape": f"m16n8k{depth}", "types": f"{kind}.{left}.{right}.{kind}", "r": r}
    name = _defined(grid, f"mma_{left}_{right}", _MULTIPLY, sum=total, **fields)
    _run(grid, name, sums.buffer.data, a.buffer.data, *b)


def registers(grid: Grid, values: Sequence[Expr], dtype: str) -> Array:
    """Four of them, that hold `values`."""
    array = grid.scratch(4, dtype, "fragment")
    for at, value in enumerate(values):
        grid.store(array, at, value)
    return array


@dataclass(frozen=True)
class Table:
    """Rows of `width` vectors in shared memory, a power of two, from vector `start` on.

    A row's vectors are permuted, so that those of a column lie in different banks for 8 rows.
    """

    grid: Grid
    array: Array
    start: Int
    width: int
    permuted: bool = True

    def at(self, row: Int, vector: Int, down: Int = 0) -> Int:
        """Which vector of the array that is. The row is `down` further, a multiple of 8."""
        if self.permuted and self.width > 1:
            turn = row // max(8 // self.width, 1) % min(self.width, 8)
            vector = as_expr(vector, "int32") ^ as_expr(turn, "int32")
        return self.start + (row + down) * self.width + vector

    def _byte(self, row: Int, vector: Int, down: Int = 0, more: Int = 0) -> tuple[Expr, Expr]:
        at = self.at(row, vector, down) * VECTOR_BYTES + more
        return self.array.buffer.data, as_expr(at, "int32")

    def copy(
        self, row: Int, column: Int, tensor: Array, position: Int, lanes: int, inside: Bool
    ) -> None:
        """Start to copy 4, 8 or 16 bytes, or zeros if not `inside`. `column` counts elements."""
        size = bits_of(tensor.dtype) // 8
        count, each = lanes * size, VECTOR_BYTES // size
        cache = "cg" if count == VECTOR_BYTES else "ca"
        name = _defined(self.grid, f"copy_{count}", _COPY, bytes=count, cache=cache)
        source = tensor.buffer.data, as_expr(position), constant(size, "int32")
        place = self._byte(row, column // each, more=column % each * size)
        _run(self.grid, name, *place, *source, as_expr(inside, "bool"))

    def put(self, row: Int, vector: Int, values: Sequence[Expr], dtype: str) -> None:
        """Store one vector."""
        words = packed(self.grid, values, dtype)
        _run(self.grid, _defined(self.grid, "put", _PUT), *self._byte(row, vector), *words)

    def fragment(self, lane: Int, line: Int, step: Int, turned: bool = False) -> Array:
        """A warp's fragment from `line` on, and `step` fragments deep.

        Lines are rows, or if `turned`, columns of 16 bits.
        """
        if turned:
            place = self._byte(lane // 16 * 8 + lane % 8, line // 8 + lane // 8 % 2, step * LINES)
        else:
            place = self._byte(lane % 16, 2 * step + lane // 16, line)
        name = "turned_fragment" if turned else "fragment"
        name = _defined(self.grid, name, _FRAGMENT, turn=".trans" * turned)
        words = registers(self.grid, [], "uint32")
        _run(self.grid, name, words.buffer.data, *place)
        return words
