import pytest
from skill import calculator

from pi_agent import AgentError


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("3*4.50 + 2*5.25 + 24*0.85 + 32 + 4*3.99", "92.36"),
        ("0.1 + 0.2", "0.3"),
        ("1_000.5 * 2\n - 1", "2000"),
        ("2**100", "1267650600228229401496703205376"),
        ("10**60", "1e+60"),
        ("2**200 + 1 - 2**200", "1"),
        ("7**100 % 13", str(7**100 % 13)),
        ("2**200", str(2**200)),
        ("1 / 3 * 3", "1"),
        ("-7 // 2", "-4"),
        ("-7 % 2", "1"),
        ("0 * -1", "0"),
        ("round(2.665, 2) + sqrt(abs(-16))", "6.67"),
    ],
)
def test_arithmetic(expression, expected):
    assert calculator(expression) == expected


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("9**9**9", "too large"),
        ("(10**9000) * (10**9000)", "too large"),
        ("1 / 0", "zero"),
        ("0 ** -1", "zero"),
        ("sqrt(-1)", "negative"),
        ("open('x')", "not arithmetic"),
        ("'a' * 3", "not arithmetic"),
        ("True + 1", "not arithmetic"),
        ("2 ^ 3", "not arithmetic"),
        ("2 +", "not arithmetic"),
        ("1+" * 600 + "1", "1,000 characters"),
    ],
)
def test_refusals(expression, reason):
    with pytest.raises(AgentError, match=reason):
        calculator(expression)
