"""What may be shown of a user's cells and commands, since outputs get saved and published.

No pattern can find every secret. So this keeps only what cannot be one: names, numbers and existing paths.
"""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accel_widget.system import processes
from accel_widget.text.outside import printable

LEFT_OUT = "…"

# Not tokenizer, max_tokens or keyframe; but apiKey and tokenValue.
_SECRET_NAME = (
    r"(?i:token|(?:api|hf|access)[_-]?tokens|keys?|secrets?|pass(?:word|wd|phrase|code)?s?|pwd|auth"
    r"|authorization|bearer|cred(?:ential)?s?|cookies?|webhook|login|(?<![a-z])(?:pw|pat|pin|otp|jwt|sas))"
    r"(?:str|string|value|code)?(?![a-z])|^-p$"
)
# More digits than a size or a seed has could be a key or a card's number.
_NUMBER = r"[-+]?(?:\d{1,12}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,3})?"


def _is_named_like_a_secret(name: str) -> bool:
    return re.search(_SECRET_NAME, name) is not None


def _is_numbers(text: str) -> bool:
    return re.fullmatch(rf"{_NUMBER}(?:,{_NUMBER})*", text) is not None


def _without_keys(names: str) -> str:
    """A key that was pasted without quotes passes for a name. Wav2Vec2ForCTC has words in it."""

    def unless_random(found: re.Match[str]) -> str:
        word = found[0]
        letters_in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{3,}", word)))
        if re.fullmatch(r"[0-9a-f]+", word) or letters_in_words < 0.6 * len(word):
            return LEFT_OUT
        return word

    return re.sub(r"[A-Za-z][A-Za-z0-9]{19,}", unless_random, names)


def shown_code(statement: ast.AST) -> str:
    """Its names and numbers. This changes the tree."""
    text = ast.unparse(_WithoutLiterals().visit(statement))
    return _without_keys(re.sub(rf"{LEFT_OUT}(?:, {LEFT_OUT})+", LEFT_OUT, text))


class _WithoutLiterals(ast.NodeTransformer):
    def __init__(self) -> None:
        self._is_in_secret = False

    def visit(self, node: ast.AST) -> ast.AST:
        if self._could_be_secret(node):
            return ast.Name(LEFT_OUT)
        was_in_secret = self._is_in_secret
        is_for_a_secret = _is_named_like_a_secret(_receiver(node))
        if is_for_a_secret and isinstance(node, (ast.Assign, ast.keyword)) and not _has_call(node.value):
            node.value = ast.Name(LEFT_OUT)  # Pasted without its quotes, a password passes for a name.
        self._is_in_secret = was_in_secret or is_for_a_secret
        self.generic_visit(node)
        self._is_in_secret = was_in_secret
        return node

    def _could_be_secret(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Constant):
            return type(node).__name__ in ("JoinedStr", "TemplateStr")  # The second came with Python 3.14.
        if node.value is None or node.value is Ellipsis or isinstance(node.value, bool):
            return False
        is_number = isinstance(node.value, (int, float)) and abs(node.value) < 10**12
        return self._is_in_secret or not is_number


def _has_call(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Call) for part in ast.walk(node))


def _receiver(node: ast.AST) -> str:
    """The name that this node gives its values to, as in `pin = 1234` and `login(user, 1234)`."""
    match node:
        case ast.keyword(arg=str(name)):
            return name
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return ast.unparse(target)
        case ast.Call(func=ast.Name(id="login") | ast.Attribute(attr="login")):
            return "login"
        case ast.Dict(keys=keys):
            return " ".join(str(key.value) for key in keys if isinstance(key, ast.Constant))
    return ""


def shown_shell_line(line: str) -> str:
    """The program alone, as in `curl …`. Where a quoted variable before it ends would be a guess."""
    preparations = r"\s*(?:cd [\w./~-]+ *&& *)?(?:\w+=[\w,.:/-]*\s+)*"
    found = re.match(preparations + r"([\w./~+-]+|\{[\w.]+\})(\s+\S|\s*$)", line)
    if found is None:
        return LEFT_OUT
    program = _without_keys(os.path.basename(found[1]))
    return f"{program} {LEFT_OUT}" if found[2].strip() else program


class Argument(NamedTuple):
    shown: str
    left_out: str = ""


_MOST_ARGUMENTS = 500
# In characters. Past the first, a command keeps only what tells it from others.
_LONG_COMMAND, _LONGEST_COMMAND = 300, 500
# As in --lr=0.1, and Hydra's +model.depth=4 or a shell's SEED=4. A mix of cases could be part of a password.
_NAME = r"--[A-Za-z][\w.-]{0,80}|-[A-Za-z]|[+~]{0,2}(?:[a-z][a-z\d_.]{0,80}|[A-Z][A-Z\d_.]{0,80})(?==[^=])"


def split_command(arguments: Sequence[str], folder: str) -> list[Argument]:
    """The program, and what may be shown of each argument. Relative paths count from `folder`."""
    words = [word for word in arguments[:_MOST_ARGUMENTS] if word]
    if words and not os.path.exists(os.path.join(folder, words[0])):
        # A process that has written over its arguments leaves them all in the first.
        words[:1] = words[0].split()[:_MOST_ARGUMENTS]
    if not words:
        return []
    program = re.match(r"[\w.:+-]{0,80}", os.path.basename(words[0]))
    first = Argument(program[0] if program and "://" not in words[0] else LEFT_OUT)
    return [first, *_split_arguments(words[1:], folder, processes.script(words))]


def _split_arguments(words: Sequence[str], folder: str, script: str | None) -> Iterator[Argument]:
    # An option can have several values, as vLLM's --api-key has. They end at the next option.
    is_in_secret = False
    for word in words:
        name, value = _name_and_value(word, is_in_secret)
        is_secret = _is_named_like_a_secret(name.rstrip("="))
        if name.startswith("-"):
            is_in_secret = is_secret and not value
        is_script = os.path.basename(word) == script and not name
        is_harmless = is_script or _is_numbers(value) or os.path.exists(os.path.join(folder, value))
        if not value or (is_harmless and not is_secret and not is_in_secret):
            yield Argument(_without_keys(name) + value)
        else:
            yield Argument(_without_keys(name), value)
            # As in `HUB.TOKEN 1234` and `-password 1234`.
            is_in_secret = is_in_secret or ("=" not in word and _is_named_like_a_secret(word[:100]))


def _name_and_value(word: str, is_in_secret: bool) -> tuple[str, str]:
    if is_in_secret and not re.fullmatch(r"--[A-Za-z].*|-[A-Za-z]", word, re.S):
        return "", word
    if found := re.fullmatch(rf"((?:{_NAME})(?:=|$))(.*)", word, re.S):
        return found[1], found[2]
    if re.match(r"-[A-Za-z]", word):  # A value can follow a short option directly, as in -pPASSWORD.
        return word[:2], word[2:]
    return ("--", "") if word == "--" else ("", word)


def shown_commands(commands: Sequence[Sequence[Argument]]) -> list[str]:
    """A line for each, in which the runs of a sweep can be told apart."""
    return [printable(line) for line in _shortened(_numbered(commands))]


def _numbered(commands: Sequence[Sequence[Argument]]) -> list[list[str]]:
    """Commands that would look alike get a number for each value in which they differ, as in `--optim …2`.

    A hash of the value would let a password be guessed.
    """
    looks = [tuple(a.shown + (LEFT_OUT if a.left_out else "") for a in command) for command in commands]
    values: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for command, look in zip(commands, looks, strict=True):
        values[look].append([argument.left_out for argument in command])
    numbered = []
    for command, look in zip(commands, looks, strict=True):
        words = list(look)
        for place, argument in enumerate(command):
            different = list(dict.fromkeys(alike[place] for alike in values[look]))
            if len(different) > 1:
                words[place] += str(different.index(argument.left_out) + 1)
        numbered.append(words)
    return numbered


def _shortened(commands: Sequence[Sequence[str]]) -> Iterator[str]:
    for words in commands:
        line = " ".join(words)
        if len(line) > _LONGEST_COMMAND:
            start = line[:_LONG_COMMAND]
            alike = [other for other in commands if " ".join(other).startswith(start)]
            # Each with the option before it.
            differences = [
                " ".join(words[place - 1 : place + 1])
                for place in range(start.count(" ") or 1, len(words))
                if any(other[place : place + 1] != words[place : place + 1] for other in alike)
            ]
            line = " ".join([start + LEFT_OUT, *differences])[:_LONGEST_COMMAND]
        yield line
