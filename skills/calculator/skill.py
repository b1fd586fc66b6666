"""Exact decimal arithmetic. The expression is parsed and walked, and never run."""

import ast
import decimal
import operator
from collections.abc import Callable
from decimal import Decimal

from pi_agent import AgentError, tool

MAX_LENGTH = 1_000
DIGITS = 50
# Bounded digits and exponents make every step quick, so 9**9**9 is refused at once.
LIMITS = decimal.Context(prec=1_000, Emax=9_999, Emin=-9_999, rounding=decimal.ROUND_HALF_UP)


def floor_divide(left: Decimal, right: Decimal) -> Decimal:
    """Decimal's own // rounds towards zero, and Python's rounds down."""
    quotient, remainder = divmod(left, right)
    if remainder * right < 0:
        return quotient - 1
    return quotient


OPERATORS: dict[type, Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: floor_divide,
    ast.Mod: lambda left, right: left - right * floor_divide(left, right),
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "sqrt": Decimal.sqrt,
    "round": lambda number, places=0: round(number, int(places)),
}


@tool(read_only=True)
def calculator(expression: str) -> str:
    """Work out arithmetic: whole numbers exactly, up to 1,000 digits, and others to 50 digits.

    Args:
        expression: Numbers, parentheses, + - * / // % **, abs(x), sqrt(x) and round(x, places).
    """
    source = " ".join(expression.split())
    if len(source) > MAX_LENGTH:
        raise AgentError(f"An expression may have up to {MAX_LENGTH:,} characters.")
    try:
        with decimal.localcontext(LIMITS) as context:
            exact = evaluate(ast.parse(source, mode="eval").body, source)
            if exact != exact.to_integral() or context.flags[decimal.Inexact]:
                context.prec = DIGITS
            result = (exact + 0).normalize()  # adding 0 turns -0 into 0
    except decimal.Overflow:
        raise AgentError(f"The result is too large: the limit is 10**{LIMITS.Emax + 1}.") from None
    except ArithmeticError:
        raise AgentError(
            "It has no value: look for a division by zero, the root of a negative, or over 1,000 digits."
        ) from None
    except (SyntaxError, TypeError, ValueError, RecursionError) as error:
        raise AgentError(f"That is not arithmetic that this tool can read: {error}") from None
    if result.is_infinite():
        raise AgentError("It has no value, as it divides by zero.")
    needs_exponent = abs(result.adjusted()) >= max(DIGITS, len(result.as_tuple().digits))
    return format(result, "e" if needs_exponent else "f")


def evaluate(node: ast.expr, source: str) -> Decimal:
    """The value of a node of the parsed `source`. Anything but a number, an operator or a known function is refused."""
    match node:
        case ast.Constant(value) if type(value) is int:
            return +Decimal(value)
        case ast.Constant(float()):
            return +Decimal(ast.get_source_segment(source, node) or "")  # as typed: a float has already lost digits
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](evaluate(operand, source))
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](evaluate(left, source), evaluate(right, source))
        case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
            return FUNCTIONS[name](*(evaluate(argument, source) for argument in arguments))
    raise AgentError(f"`{ast.unparse(node)}` is not arithmetic. Use numbers, + - * / // % **, {', '.join(FUNCTIONS)}.")
