"""Reading and writing YAML, within limits that are checked before anything is expanded."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from dpgjax.errors import InputError

MAX_BYTES = 2**20
MAX_VALUES = 500_000
MAX_DEPTH = 32


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path}: it is larger than {MAX_BYTES:,} bytes, the limit for a config")
    return parse_yaml(text, str(path))


def parse_yaml(text: str | bytes, source: str) -> Any:
    """YAML 1.2, in which 1e-3 is a number. A duplicate key is an error."""
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
        _check_size(root, source)
        return None if root is None else yaml.constructor.construct_document(root)
    except RecursionError:
        raise InputError(f"{source}: it is nested more than {MAX_DEPTH} deep") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        problem = " ".join(problem.partition(" with value")[0].split())
        raise InputError(f"{source}{line}: {problem}") from None


def _check_size(root: Any, source: str) -> None:
    """Counts values as aliases would expand, which also ends on an alias that holds itself."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        children = getattr(node, "value", None)
        if not isinstance(children, list):
            continue
        count += len(children)
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{source}: with its aliases expanded it passes the limit of "
                f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        for child in children:
            pending += [(part, depth + 1) for part in (child if type(child) is tuple else [child])]


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def float_with_a_point(self, value: float) -> Any:
        """1e-05 would be a string to readers of YAML 1.1, such as PyYAML."""
        node = self.represent_float(value)
        if "." not in node.value:
            node.value = node.value.replace("e", ".0e")
        return node

    def inline_list(self, value: Any) -> Any:
        return self.represent_sequence("tag:yaml.org,2002:seq", value, flow_style=True)

    def quoted_if_a_flag(self, value: str) -> Any:
        style = "'" if value.lower() in ("on", "off", "yes", "no", "y", "n") else None
        return self.represent_scalar("tag:yaml.org,2002:str", value, style=style)


_Representer.add_representer(float, _Representer.float_with_a_point)
_Representer.add_representer(str, _Representer.quoted_if_a_flag)
_Representer.add_representer(list, _Representer.inline_list)


def dump_yaml(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    stream = io.StringIO()
    yaml.dump(value, stream)
    return stream.getvalue()
