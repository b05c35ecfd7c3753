"""The part of Lua that the emulator takes. Nothing in a message can reach Python or this computer.

Statements: `name = value`, `name[index] = value`, a call of one of the instrument's functions, and
`for name = first, last[, step] do ... end`. Values: numbers, strings with no escapes, `true`, `false`, `nil`, lists in
braces, variables, the instrument's attributes, and `+ - * /` with brackets.

A message is parsed whole before any of it runs. Whatever else it holds, an unknown name of the instrument's too, is a
syntax error.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from labrc_sim.emulators.scpi.grammar import ScpiError

Code = Callable[[], Any]
MOST_TURNS = 1_000_000  # of all the loops in a message
_TOKEN = re.compile(
    r"--[^\n]*|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|[A-Za-z_]\w*|\"[^\"\\\n]*\"|'[^'\\\n]*'|\S", re.ASCII
)
_WORDS = {"true": True, "false": False, "nil": None}
_RESERVED = re.compile("and|break|do|else|elseif|end|for|function|if|in|local|not|or|repeat|return|then|until|while")
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "/": operator.truediv}


class RunTimeError(ScpiError):
    """An error in a Lua statement.

    It ends the message. Any other error is queued, and the next statement runs.
    """

    def __init__(self, text: str) -> None:
        super().__init__(-286, f"TSP Runtime error at line 1: {text}")


@dataclass
class Names:
    """What the instrument declares, by full names such as `trigger.timer[1].delay`."""

    getters: dict[str, Code] = field(default_factory=dict)
    setters: dict[str, Callable[[Any], object]] = field(default_factory=dict)
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def constants(self, root: str, **values: Any) -> None:
        for name, value in values.items():
            self.getters[f"{root}.{name}"] = _constant(value)


class Interpreter:
    """Carries out the Lua statements of a message.

    variables: the globals, which outlive a message. A table is a list, and a function's several results a tuple.
    """

    def __init__(self, names: Names, note_error: Callable[[ScpiError], None]) -> None:
        self.names, self.variables, self._note_error = names, dict[str, Any](), note_error
        self._roots = {re.split(r"[.\[]", name)[0] for name in (*names.getters, *names.functions)} | {"smub"}
        self._tokens: list[str] = []
        self._turns = 0

    def run(self, text: str) -> None:
        self._tokens = ["", *(token for token in reversed(_TOKEN.findall(text)) if not token.startswith("--"))]
        try:
            try:
                block = self._block("")
            except RecursionError:
                raise self._syntax_error() from None
            self._turns = 0
            block()
        except ScpiError as error:
            self._note_error(error)
        except (ArithmeticError, RecursionError):
            self._note_error(RunTimeError("the result is no number"))

    def _block(self, closing: str) -> Code:
        statements = []
        while self._tokens[-1] != closing:
            if not self._take(";"):
                statements.append(self._loop() if self._take("for") else self._statement())

        def block() -> None:
            for statement in statements:
                try:
                    statement()
                except RunTimeError:
                    raise
                except ScpiError as error:
                    self._note_error(error)

        return block

    def _loop(self) -> Code:
        name = self._name()
        self._expect("=")
        if len(bounds := self._values("do")) not in (2, 3) or name in self._roots:
            raise self._syntax_error()
        body = self._block("end")
        self._expect("end")

        def loop() -> None:
            value, last, step = [*(number(bound()) for bound in bounds), 1.0][:3]
            while value <= last if step > 0 else value >= last:
                self._turns += 1
                if self._turns > MOST_TURNS:
                    raise RunTimeError("the emulator runs no loop that long")
                self.variables[name] = value
                body()
                value += step

        return loop

    def _statement(self) -> Code:
        if (name := self._name()) in self._roots:
            path = self._path(name)
            if path in self.names.functions:
                return self._call(path)
            if path not in self.names.setters:
                raise self._syntax_error(path)
            self._expect("=")
            setter, value = self.names.setters[path], self._sum()
            return lambda: setter(_first(value()))
        index = self._index()
        self._expect("=")
        value = self._sum()
        if index is None:
            return lambda: self.variables.update({name: _first(value())})

        def store() -> None:
            table, place = self._table(name), number(index())
            if not (place.is_integer() and 1 <= place <= len(table) + 1):
                raise RunTimeError("the emulator's tables have no gaps")
            table[int(place) - 1 : int(place)] = [_first(value())]

        return store

    def _sum(self) -> Code:
        return self._chain(_SUMS, lambda: self._chain(_PRODUCTS, self._factor))

    def _chain(self, operators: dict[str, Callable[[float, float], float]], operand: Callable[[], Code]) -> Code:
        code = operand()
        while self._tokens[-1] in operators:
            code = _arithmetic(operators[self._tokens.pop()], code, operand())
        return code

    def _factor(self) -> Code:
        token = self._tokens[-1]
        if re.match(r"\.?[0-9]", token):
            return _constant(float(self._tokens.pop()))
        if len(token) > 1 and token[0] in "\"'":
            return _constant(self._tokens.pop()[1:-1])
        if token in _WORDS:
            return _constant(_WORDS[self._tokens.pop()])
        if self._take("-"):
            return _arithmetic(operator.mul, _constant(-1.0), self._factor())
        if self._take("("):
            inner = self._sum()
            self._expect(")")
            return lambda: _first(inner())
        if self._take("{"):
            items = self._values("}")
            return lambda: [_first(item()) for item in items]
        if (name := self._name()) not in self._roots:
            index = self._index()
            return (lambda: self.variables.get(name)) if index is None else lambda: _item(self._table(name), index())
        if (path := self._path(name)) in self.names.functions:
            return self._call(path)
        if path not in self.names.getters:
            raise self._syntax_error(path)
        return self.names.getters[path]

    def _call(self, path: str) -> Code:
        self._expect("(")
        function, arguments = self.names.functions[path], self._values(")")

        def call() -> Any:
            values = [argument() for argument in arguments]
            last = values.pop() if values and isinstance(values[-1], tuple) else ()
            try:
                return function(*map(_first, values), *last)
            except TypeError:
                raise RunTimeError(f"bad arguments to {path}") from None

        return call

    def _values(self, closing: str) -> list[Code]:
        values: list[Code] = []
        while not self._take(closing):
            if values:
                self._expect(",")
            values.append(self._sum())
        return values

    def _path(self, path: str) -> str:
        while True:
            if self._take("."):
                path += f".{self._name()}"
            elif self._tokens[-1] == "[" and self._tokens[-2].isdigit():
                self._expect("[")
                path += f"[{self._tokens.pop()}]"
                self._expect("]")
            else:
                return path

    def _index(self) -> Code | None:
        if not self._take("["):
            return None
        index = self._sum()
        self._expect("]")
        return index

    def _table(self, name: str) -> list[Any]:
        if not isinstance(table := self.variables.get(name), list):
            raise RunTimeError(f"attempt to index global '{name}'")
        return table

    def _name(self) -> str:
        token = self._tokens[-1]
        if not (token.isidentifier() and token.isascii()) or token in _WORDS or _RESERVED.fullmatch(token):
            raise self._syntax_error()
        return self._tokens.pop()

    def _take(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise self._syntax_error()

    def _syntax_error(self, near: str = "") -> ScpiError:
        near = near or self._tokens[-1] or "<eof>"
        return ScpiError(-285, f"TSP Syntax error at line 1: the emulator does not take {near[:60]!a}")


def number(value: Any) -> float:
    if isinstance(value := _first(value), bool) or not isinstance(value, int | float):
        raise RunTimeError("a number was expected")
    return float(value)


def _first(value: Any) -> Any:
    return (value[0] if value else None) if isinstance(value, tuple) else value


def _item(table: list[Any], index: Any) -> Any:
    place = number(index)
    return table[int(place) - 1] if place.is_integer() and 1 <= place <= len(table) else None


def _constant(value: Any) -> Code:
    return lambda: value


def _arithmetic(operation: Callable[[float, float], float], left: Code, right: Code) -> Code:
    return lambda: operation(number(left()), number(right()))
