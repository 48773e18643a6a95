"""Models that were fitted with scikit-learn, or saved as ONNX, and then imported."""

from typing import Any

from nephron import Foreign, Plugin
from nephron_fitted.estimator import build


def recognise(fitted: Any, _: Any) -> Foreign | None:
    """Takes a scikit-learn estimator, an ONNX model or an ONNX file's bytes."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(fitted).__mro__}
    if "sklearn" in libraries:
        from nephron_fitted.from_sklearn import SklearnModel

        return SklearnModel(fitted)
    if isinstance(fitted, bytes) or type(fitted).__name__ == "ModelProto":
        from nephron_fitted.from_onnx import OnnxModel

        return OnnxModel(fitted if isinstance(fitted, bytes) else fitted.SerializeToString())
    return None


plugin = Plugin(build, recognise=recognise)
