"""An MLflow model at its best: numpy in and out, and no signature to enforce."""

from equation import egfr
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Egfr(PythonModel):
    def predict(self, context, model_input, params=None):
        return egfr(*model_input.T)


set_model(Egfr())
