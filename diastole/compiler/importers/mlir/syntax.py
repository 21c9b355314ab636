"""Parse MLIR with xDSL, and say what the named linalg operations compute."""

from pathlib import Path
from typing import Any, Self

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, linalg, ml_program, tensor
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError

from diastole.compiler.importers import limits
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_text

WINDOWS = {"H": ("p", "r"), "W": ("q", "s"), "D": ("o", "t")}
"""A capital stands for a place times its stride, plus a tap times its dilation."""
_PRODUCTS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_matmul_transpose_a": "bkm,bkn,bmn",
    "batch_matmul_transpose_b": "bmk,bnk,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "mmt4d": "mkac,nkbc,mnab",
    "conv_1d": "H,r,p",
    "conv_2d": "HW,rs,pq",
    "conv_3d": "DHW,trs,opq",
    "conv_1d_nwc_wcf": "nHc,rcf,npf",
    "conv_1d_ncw_fcw": "ncH,fcr,nfp",
    "conv_2d_nhwc_hwcf": "nHWc,rscf,npqf",
    "conv_2d_nhwc_fhwc": "nHWc,frsc,npqf",
    "conv_2d_nchw_fchw": "ncHW,fcrs,nfpq",
    "conv_2d_nhwgc_gfhwc": "nHWgc,gfrsc,npqgf",
    "conv_2d_ngchw_gfchw": "ngcHW,gfcrs,ngfpq",
    "conv_2d_ngchw_fgchw": "ngcHW,fgcrs,ngfpq",
    "conv_3d_ndhwc_dhwcf": "nDHWc,trscf,nopqf",
    "conv_3d_ncdhw_fcdhw": "ncDHW,fctrs,nfopq",
    "depthwise_conv_1d_nwc_wc": "nHc,rc,npc",
    "depthwise_conv_1d_ncw_cw": "ncH,cr,ncp",
    "depthwise_conv_1d_nwc_wcm": "nHc,rcm,npcm",
    "depthwise_conv_2d_nhwc_hwc": "nHWc,rsc,npqc",
    "depthwise_conv_2d_nchw_chw": "ncHW,crs,ncpq",
    "depthwise_conv_2d_nhwc_hwcm": "nHWc,rscm,npqcm",
}
_WITH_ZERO_POINTS = {
    **{f"quantized_{name}": _PRODUCTS[name] for name in ("matmul", "batch_matmul")},
    **{f"{name}_q": indices for name, indices in _PRODUCTS.items() if "conv_2d_" in name},
}
_POOLS = {
    **{f"pooling_nhwc_{how}": "nHWc,rs,npqc" for how in ("sum", "max", "min")},
    **{f"pooling_nchw_{how}": "ncHW,rs,ncpq" for how in ("sum", "max")},
}
INDEXED = {
    f"linalg.{name}": tuple(indices.split(","))
    for name, indices in (_PRODUCTS | _WITH_ZERO_POINTS | _POOLS).items()
}
"""The indices of the two operands and of the result."""
ELEMENTWISE = {
    "linalg.add": "arith.addi",
    "linalg.sub": "arith.subi",
    "linalg.mul": "arith.muli",
    "linalg.max": "arith.maxsi",
    "linalg.min": "arith.minsi",
}
_NAMED = (*INDEXED, *ELEMENTWISE, "linalg.fill", "linalg.copy")
_FROM_XDSL = ("generic", "yield", "index", "transpose", "broadcast", "reduce")


class _Named(Operation):
    """A named linalg operation, whose last operand is its `outs`.

    xDSL has classes for only a few of them, and those demand attributes that MLIR lets default.
    """

    traits = traits_def()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        if parser.parse_optional_keyword("indexing_maps"):
            parser.parse_punctuation("=")
            attributes["indexing_maps"] = parser.parse_attribute()
        attributes |= parser.parse_optional_attr_dict()
        operands = [*_operands(parser, "ins"), *_operands(parser, "outs")]
        attributes |= parser.parse_optional_attr_dict()
        results = [parser.parse_type()] if parser.parse_optional_punctuation("->") else []
        return cls.create(operands=operands, result_types=results, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_op_with_default_format(self)


class _Parser(Parser):
    """Remembers where each operation starts, and takes attributes by an alias, as MLIR does."""

    starts: dict[Operation, int]

    def parse_operation(self) -> Operation:
        start = self.pos
        operation = super().parse_operation()
        self.starts[operation] = start
        return operation

    def parse_optional_attr_dict(self) -> dict[str, Attribute]:
        aliased = self.attribute_aliases.get(self._current_token.text)
        if not isinstance(aliased, builtin.DictionaryAttr):
            return super().parse_optional_attr_dict()
        self.parse_attribute()
        return dict(aliased.data)


class Source:
    """A parsed function, and the lines that its operations stand on."""

    def __init__(self, function: Any, text: str, starts: dict[Operation, int]) -> None:
        self.function = function
        self._text, self._starts = text, starts

    def line(self, operation: Operation) -> int:
        return self._text.count("\n", 0, self._starts.get(operation, 0)) + 1


def parse_function(path: Path) -> Source:
    """The file's only public function, or the one called `main`."""
    text = read_text(path, limits.MAX_TEXT_BYTES)
    if not text.strip():
        raise UserError(f"{path}: the file is empty. It must define a function.")
    if "\0" in text:
        raise UserError(f"{path}: not MLIR text. If it is bytecode, print it with mlir-opt.")
    try:
        parser = _Parser(_context(), text, str(path))
        parser.starts = {}
        module = parser.parse_module()
    except ParseError as error:
        line = text.count("\n", 0, error.span.start) + 1
        cause = " ".join(error.msg.split()).rstrip(".")
        if "builtin.unregistered" in cause:
            statement = " ".join(text.split("\n")[line - 1].split())[:80]
            cause = f"the operation in {statement!r} is not known"
        raise UserError(
            f"{path}:{line}: cannot read the MLIR: {cause}. "
            "The dialects func, arith, tensor and linalg are read."
        ) from error
    except Exception as error:
        # xDSL lets assertions and lookups fail on malformed text; none of our logic runs in it.
        cause = f"{type(error).__name__} {' '.join(str(error).split())[:200]}"
        raise UserError(
            f"{path}: cannot read the MLIR: {cause}. Check it with mlir-opt."
        ) from error
    limits.check_node_count(str(path), len(parser.starts))
    functions = [op for op in module.walk() if isinstance(op, func.FuncOp) and op.body.blocks]
    public = [f for f in functions if getattr(f.sym_visibility, "data", "public") == "public"]
    chosen = [f for f in functions if f.sym_name.data == "main"] or public or functions
    if len(chosen) != 1:
        raise UserError(
            f"{path}: the file defines {len(chosen)} functions. Give one, or call one @main."
        )
    return Source(chosen[0], text, parser.starts)


def _context() -> Context:
    kept = [op for op in linalg.Linalg.operations if op.name.removeprefix("linalg.") in _FROM_XDSL]
    named = [type("Named", (_Named,), {"name": name}) for name in _NAMED]
    context = Context(allow_unregistered=True)
    # torch-mlir puts a global of ml_program beside every function.
    for dialect in (builtin.Builtin, func.Func, arith.Arith, tensor.Tensor, ml_program.MLProgram):
        context.load_dialect(dialect)
    context.load_dialect(Dialect("linalg", [*kept, *named], list(linalg.Linalg.attributes)))
    return context


def _operands(parser: Parser, keyword: str) -> list[SSAValue]:
    parser.parse_keyword(keyword)
    start = parser.pos
    parser.parse_punctuation("(")
    names = parser.parse_comma_separated_list(
        Parser.Delimiter.NONE, parser.parse_unresolved_operand
    )
    parser.parse_punctuation(":")
    types = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_type)
    parser.parse_punctuation(")")
    return list(parser.resolve_operands(names, types, start))
