"""Prints each public name of the stand-in, and fails at the first that the real bindings do not match."""

import inspect
import re

import tensorrt as stand_in
import tensorrt_bindings as real

assert real.__version__.startswith(stand_in.__version__)
for name, fake in vars(stand_in).items():
    if name.startswith("_"):
        continue
    genuine = getattr(real, name)
    members = getattr(fake, "__members__", vars(fake))
    for member, value in members.items():
        constructed = member == "__init__" and not name.startswith("I")
        if member.startswith("_") and not constructed:
            continue
        counterpart = getattr(genuine, member)
        if inspect.isfunction(value):
            # pybind11 writes each overload's signature into the docstring.
            ours = list(inspect.signature(value).parameters)
            overloads = re.findall(rf"{member}\((self: .*)\) ->", counterpart.__doc__)
            parameters = [re.findall(r"(?:^|, )(\w+): [^=,]*(= )?", overload) for overload in overloads]
            assert any(
                [parameter for parameter, _ in theirs[: len(ours)]] == ours
                and all(default for _, default in theirs[len(ours) :])
                for theirs in parameters
            ), (name, member, ours, overloads)
        else:
            assert not callable(counterpart), (name, member)
        print(f"{name}.{member}")
flags = stand_in.NetworkDefinitionCreationFlag, real.NetworkDefinitionCreationFlag
assert len({int(getattr(kinds, "EXPLICIT_BATCH", -1)) for kinds in flags}) == 1
