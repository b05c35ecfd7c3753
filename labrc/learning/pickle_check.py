"""Refusing a pickle that would exhaust the computer although it runs no code."""

from __future__ import annotations

import io
import pickletools

_MOST_NESTED = 5000  # tuples within one tuple
_NESTING = {"TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET", "REDUCE"}


def check_pickle(file: io.BytesIO) -> None:
    """Raise ValueError if the pickle that begins at the file's position would exhaust memory, time or the stack.

    Python's reader makes room for as many objects as the highest number that one is given. And as a key, a tuple that
    holds another many times over takes for ever to hash, or overflows the stack. So this follows the reader's stack,
    with the count of the tuples in each object in place of the object.
    """
    start = file.tell()
    stack: list[int] = []
    marks: list[int] = []
    memo: dict[object, int] = {}
    for count, (code, argument, _) in enumerate(pickletools.genops(file)):
        if code.name.endswith("PUT") or code.name == "MEMOIZE":
            if isinstance(argument, int) and argument > count:
                raise ValueError("it numbers an object that it does not have")
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif code.name.endswith("GET") or code.name == "DUP":
            stack.append(stack[-1] if argument is None else memo[argument])
        elif code.name == "MARK":
            marks.append(len(stack))
        else:
            before = code.stack_before
            has_mark = pickletools.markobject in before
            first = marks.pop() - before.index(pickletools.markobject) if has_mark else len(stack) - len(before)
            if first < 0 or (marks and first < marks[-1]):
                raise ValueError("it takes an object that is not there")
            nested = sum(stack[first:]) + 1 if code.name in _NESTING else max(stack[first : first + 1], default=0)
            if nested > _MOST_NESTED:
                raise ValueError("its tuples are nested too deeply")
            stack[first:] = [nested] * len(code.stack_after)
    file.seek(start)
