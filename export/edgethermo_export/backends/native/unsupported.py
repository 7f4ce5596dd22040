from edgethermo_runtime.errors import BadInput


class Unsupported(BadInput):
    """The program is legal, but this back end cannot compile it."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The native back end cannot compile {what}. Export with --backend onnx.")
